"""One model has three trained roles. As questioner it reads some documents and writes a question with its answer. As
responder it sees all documents and answers several times. As verifier it votes on whether each answer equals the
reference.

    responder     max(the answers are equal as text, the verifier's majority)
    verifier      1 for siding with its majority, 0 against it, -1 if malformed
    questioner    exp(-(p - 0.5)^2 / (2 / 36)); 0 if p is 0 or 1; -0.5 if no document is needed; -1 if malformed

The first two are standardised within their groups, and the questioner over the batch, with no more failed questions
than good ones. A verifier's group is trained only if it is split and its majority agrees with the comparison as text,
and then with the chance `1 / rollout.group_size`. The documents are in `document_column`, and no labels are used.

**Departures.** A run has one kind of question. The prompts are ours.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import draws, judges, proposals, rewards, roles
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Sample, grouping, hints

_ASK = "{documents}\n\n{solved}Ask one hard question on these documents, and then answer it in <answer></answer>."
_RESPOND = "{documents}\n\n{question}\n\nEnd with your answer in <answer></answer>."
_VERIFY = "{question}\n\nReference: {reference}\n\n{response}\n\nDoes that equal the reference? End with yes or no."
_SHOWN = ("question", "problem", "reference")  # The second has the documents too.


class Question(NamedTuple):
    place: int  # Of its seed in the batch.
    text: str
    answer: str
    problem: Problem  # With all the documents.


def questioner_reward(pass_rate: float) -> float:
    return proposals.near_band(pass_rate, 0.5, 0.5, 1 / 6) if 0 < pass_rate < 1 else 0.0


@dataclasses.dataclass(frozen=True)
class SPELL(judges.ShownOptions, judges.VerdictScaleOptions, proposals.ProposalOptions, Staged):
    """Asks questions about documents, answers them and verifies the answers, and trains all three roles."""

    paper = "arXiv 2509.23863"

    document_column: str = option("document", "The column with a problem's document, or a list of them.")
    document_tokens: int = option(8192, "The most that a problem's documents take together.", low=1)
    shown_documents: int = option(5, "How many of them the questioner reads.", low=1)
    remembered: int = option(3, "How many solved questions on those documents it is shown.", low=0)
    ask_prompt: str = option(_ASK, "Asks for a question on the {documents}, and may show the {solved} ones.")
    respond_prompt: str = option(_RESPOND, "Sets the {question} on the {documents}.")
    judge_prompt: str = option(_VERIFY, "Asks whether a {response} to the {question} equals the {reference}.")
    judge_votes: int = 8

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        solved = state or {}
        asks = grouping.flat(proposals.write(actor, [self._request(actor, seed, solved) for seed in problems], 1, self))
        formed = [it for place, seed in enumerate(problems) if (it := self._question(actor, place, seed, asks[place]))]
        blind = actor.sample([roles.asking(actor, self._set("", question.text)) for question in formed])
        grounded = [
            it for it, [reply] in zip(formed, blind, strict=True) if not proposals.gives(actor, reply, it.answer)
        ]
        answered, verdicts = self._respond(actor, grounded)

        paid = np.full(len(problems), -1.0)
        paid[[question.place for question in formed]] = -0.5
        for (place, text, *_), group in zip(grounded, answered, strict=True):
            paid[place] = questioner_reward(group.accuracy)
            if paid[place] and self.remembered:
                solved[problems[place].id] = [*solved.get(problems[place].id, []), text][-self.remembered :]
        actor.note("proposals/in_band", *(paid >= questioner_reward(0.25)))
        actor.note("proposals/valid", *(paid > -1))
        surplus_failures = actor.rng().permutation(np.flatnonzero(paid <= 0))[(paid > 0).sum() :]
        paid[surplus_failures] = np.nan

        credited = zip(answered, self.credit(answered), strict=True)
        rows = [row if group.is_mixed else row.untrained() for group, each in credited for row in each]
        rows = rewards.with_true_verdicts(actor, rows, [question.problem for question in grounded])
        rows += self.credit([grouping.with_scores(problems[0], asks, paid)], proposals.PROPOSAL)[0]
        return Collected([*rows, *grouping.flat(self.credit(verdicts, "verdict"))], solved)

    def _request(self, actor: Actor, seed: Problem, solved: dict[str, list[str]]) -> str:
        documents = proposals.texts_in(seed, self.document_column)
        shown = draws.shuffled(actor.rng(), documents, self.shown_documents)
        earlier = "".join(f"Already solved: {question}\n\n" for question in solved.get(seed.id, []))
        return hints.fill(self.ask_prompt, documents="\n\n".join(shown), solved=earlier)

    def _set(self, documents: str, question: str) -> str:
        return hints.fill(self.respond_prompt, documents=documents, question=question).strip()

    def _question(self, actor: Actor, place: int, seed: Problem, sample: Sample) -> Question | None:
        text, answer = proposals.question_and_answer(proposals.text_of(actor, sample)) or ("", "")
        documents = "\n\n".join(proposals.texts_in(seed, self.document_column))
        setting = hints.reworded(seed, self._set(documents, ""))
        problem = proposals.as_problem(actor, setting, sample, text and self._set(documents, text), self, answer)
        return Question(place, text, answer, problem) if problem else None

    def _respond(self, actor: Actor, questions: Sequence[Question]) -> tuple[list[Group], list[Group]]:
        """The responder's groups, and those of the verifier's that are to be trained."""
        problems, size = [question.problem for question in questions], actor.rollout.group_size
        replies = actor.sample([*map(actor.prompt, problems)], size)
        asked = [(question, sample) for question, each in zip(questions, replies, strict=True) for sample in each]

        def chat(it: Question, reply: Sample) -> Any:
            fields = {"question": it.text, "problem": it.problem.question, "reference": it.answer}
            return roles.chat_of(hints.fill(self.judge_prompt, response=judges.shown(actor, reply, self), **fields))

        ballots = judges.trained_votes(actor, [chat(*pair) for pair in asked], self.judge_votes, self)
        rng, scores, trained = actor.rng(), [], []
        for (question, reply), samples, votes in zip(asked, *ballots, strict=True):
            majority, is_equal = 2 * (votes >= 0.5).sum() > len(votes), proposals.gives(actor, reply, question.answer)
            scores.append(float(actor.is_graded(reply) and (is_equal or majority)))
            sided = np.where(np.isnan(votes), -1, (votes >= 0.5) == majority)
            if len(set(sided)) > 1 and majority == is_equal and rng.random() < 1 / size:
                trained.append(grouping.with_scores(question.problem, samples, sided))
        return [*map(grouping.with_scores, problems, replies, grouping.split(scores, replies))], trained

    def __post_init__(self) -> None:
        super().__post_init__()
        judges.check_scale(self)
        hints.check_fields("method.ask_prompt", self.ask_prompt, needed=["documents"], optional=["solved"])
        hints.check_fields("method.respond_prompt", self.respond_prompt, needed=["documents", "question"])
        hints.check_fields("method.judge_prompt", self.judge_prompt, optional=_SHOWN, needed=["response"])

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        proposals.require_text(problem, "spell")
        proposals.check_documents(actor, problem, self.document_column, self.document_tokens)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, documents, written = rollout.prompts, self.document_tokens, self.proposal_tokens
        asking = hints.size(self.ask_prompt, documents=documents, solved=self.remembered * (written + 18))
        setting = self.size(self.respond_prompt, prompt_tokens, documents=documents)
        shown = rollout.max_new_tokens + judges.FENCE_TOKENS * self.judge_fences
        sizes = written, setting + written, written
        verifying = hints.size(self.judge_prompt, response=shown, **dict(zip(_SHOWN, sizes, strict=True)))
        return [
            proposals.attempts_load(count, rollout.group_size, rollout, setting, self),
            proposals.load(count, 1, asking, self),
            Load("verdict", count * rollout.group_size, self.judge_votes, verifying, self.judge_tokens),
        ]

    @property
    def needs_verifier(self) -> bool:
        return False
