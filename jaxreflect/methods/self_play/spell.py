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
from typing import Any, ClassVar

import numpy as np

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import judges, proposals, rewards, roles
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, Row, Sample, grouping, hints

_ASK = "{documents}\n\n{solved}Ask one hard question on these documents, and then answer it in <answer></answer>."
_RESPOND = "{documents}\n\n{question}\n\nEnd with your answer in <answer></answer>."
_VERIFY = "{problem}\n\nReference: {reference}\n\n{response}\n\nDoes that equal the reference? End with yes or no."


def questioner_reward(pass_rate: float) -> float:
    return proposals.near_band(pass_rate, 0.5, 0.5, 1 / 6) if 0 < pass_rate < 1 else 0.0


@dataclasses.dataclass(frozen=True)
class SPELL(judges.ShownOptions, judges.VerdictScaleOptions, proposals.ProposalOptions, Staged):
    """Asks questions about documents, answers them and verifies the answers, and trains all three roles."""

    paper = "arXiv 2509.23863"
    prompts: ClassVar = {"respond_prompt": ("documents", "question")}

    document_column: str = option("document", "The column with a problem's document, or a list of them.")
    document_tokens: int = option(8192, "The most that a problem's documents take together.", low=1)
    shown_documents: int = option(5, "How many of them the questioner reads.", low=1)
    remembered: int = option(3, "How many solved questions on those documents it is shown.", low=0)
    ask_prompt: str = option(_ASK, "Asks for a question on the {documents}, and may show the {solved} ones.")
    respond_prompt: str = option(_RESPOND, "Sets the {question} on the {documents}.")
    judge_prompt: str = option(_VERIFY, "Asks whether a {response} to the {problem} equals the {reference}.")
    judge_votes: int = 8

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        solved, size = state or {}, actor.rollout.group_size
        asks = grouping.flat(proposals.write(actor, [self._request(actor, p, solved) for p in problems], 1, self))
        read = [proposals.question_and_answer(proposals.text_of(actor, sample)) for sample in asks]
        made = {i: p for i, it in enumerate(read) if it and (p := self._problem(actor, problems[i], asks[i], *it))}
        questions = {i: it[0] for i, it in enumerate(read) if it and i in made}
        blind = actor.sample([roles.asking(actor, question) for question in questions.values()])
        grounded = {
            i: p
            for (i, p), [s] in zip(made.items(), blind, strict=True)
            if not proposals.gives(actor, s, p.answer or "")
        }

        replies = actor.sample([*map(actor.prompt, grounded.values())], size)
        answered, verdicts = self._verify(actor, [*grounded.values()], replies)
        paid = np.array([-0.5 if i in made else -1.0 for i in range(len(problems))])
        for index, group in zip(grounded, answered, strict=True):
            paid[index] = questioner_reward(group.accuracy)
            if paid[index] and self.remembered:
                solved[problems[index].id] = [*solved.get(problems[index].id, []), questions[index]][-self.remembered :]
        actor.note("proposals/in_band", *(paid > 0))
        actor.note("proposals/valid", *(paid > -1))

        good, failed = np.flatnonzero(paid > 0), actor.rng().permutation(np.flatnonzero(paid <= 0))
        paid[failed[len(good) :]] = np.nan
        [questioning] = self.credit([grouping.with_scores(problems[0], asks, paid)], proposals.PROPOSAL)
        mixed = [
            rows if group.is_mixed else [*map(Row.untrained, rows)]
            for group, rows in zip(answered, self.credit(answered), strict=True)
        ]
        responding = rewards.with_true_verdicts(actor, grouping.flat(mixed), [*grounded.values()])
        return Collected([*responding, *questioning, *grouping.flat(self.credit(verdicts, "verdict"))], solved)

    def _request(self, actor: Actor, seed: Problem, solved: dict[str, list[str]]) -> str:
        documents = proposals.texts_in(seed, self.document_column)
        shown = [documents[place] for place in actor.rng().permutation(len(documents))[: self.shown_documents]]
        earlier = "".join(f"Already solved: {question}\n\n" for question in solved.get(seed.id, []))
        return hints.fill(self.ask_prompt, documents="\n\n".join(shown), solved=earlier)

    def _problem(self, actor: Actor, seed: Problem, sample: Sample, question: str, answer: str) -> Problem | None:
        documents = "\n\n".join(proposals.texts_in(seed, self.document_column))
        setting, asked = (
            self.request(self.respond_prompt, seed, documents=documents, question=q) for q in ("", question)
        )
        return proposals.as_problem(actor, hints.reworded(seed, setting), sample, asked, self, answer)

    def _verify(
        self, actor: Actor, problems: Sequence[Problem], replies: Sequence[list[Sample]]
    ) -> tuple[list[Group], list[Group]]:
        """The responder's groups, and those of the verifier's that are to be trained."""
        asked = [(problem, sample) for problem, samples in zip(problems, replies, strict=True) for sample in samples]
        fields = [
            {"problem": p.question, "reference": p.answer or "", "response": judges.shown(actor, s, self)}
            for p, s in asked
        ]
        contexts = [roles.asking(actor, hints.fill(self.judge_prompt, **each)) for each in fields]
        ballots = actor.sample(contexts, self.judge_votes, max_new_tokens=self.judge_tokens, min_new_tokens=0)
        rng, scores, trained = actor.rng(), [], []
        for (problem, sample), samples in zip(asked, ballots, strict=True):
            votes = np.array([judges.read(actor.said(vote), self) for vote in samples])
            majority, is_equal = (votes >= 0.5).mean() > 0.5, proposals.gives(actor, sample, problem.answer or "")
            scores.append(float(actor.is_graded(sample) and (is_equal or majority)))
            group = grouping.with_scores(problem, samples, np.where(np.isnan(votes), -1, (votes >= 0.5) == majority))
            if group.is_mixed and majority == is_equal and rng.random() < 1 / actor.rollout.group_size:
                trained.append(group)
        return [*map(grouping.with_scores, problems, replies, grouping.split(scores, replies))], trained

    def __post_init__(self) -> None:
        super().__post_init__()
        judges.check_scale(self)
        hints.check_fields("method.ask_prompt", self.ask_prompt, needed=["documents"], optional=["solved"])
        hints.check_fields(
            "method.judge_prompt", self.judge_prompt, needed=["response"], optional=["problem", "reference"]
        )

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        proposals.check_documents(actor, problem, self.document_column, self.document_tokens)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, documents, written = rollout.prompts, self.document_tokens, self.proposal_tokens
        asking = hints.size(self.ask_prompt, documents=documents, solved=self.remembered * (written + 18))
        setting = self.size(self.respond_prompt, prompt_tokens, documents=documents)
        shown = rollout.max_new_tokens + judges.FENCE_TOKENS * self.judge_fences
        verifying = hints.size(self.judge_prompt, problem=setting + written, reference=written, response=shown)
        return [
            proposals.attempts_load(count, rollout.group_size, rollout, setting, self),
            proposals.load(count, 1, asking, self),
            Load("verdict", count * rollout.group_size, self.judge_votes, verifying, self.judge_tokens),
        ]

    @property
    def needs_verifier(self) -> bool:
        return False
