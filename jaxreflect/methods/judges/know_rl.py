"""From examples, the model writes tasks that it believes it can do, or cannot. It then says several times whether each
is feasible, and the tokens that wrote the task are paid for the agreement of those verdicts:

    R = the share of the votes that side with their majority, and 0 for a near-copy or for wording that gives it away
    A = R standardised over the batch's tokens

A task with an agreement of `min_agreement` joins the examples. A model that always says the same earns the top reward,
so watch `feasible/said`. Where the verifier can grade a task, the model also tries it once, and `feasible/calibration`
is how often the majority was right.

**Departures.** The first examples are the step's problems, which need no label of feasible or not. The prompts are
ours.

**Our reading.** We had the abstract and the start of a note. Who is paid, and both filters, are ours.
"""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load, Snapshot
from jaxreflect.methods.parts import advantages, judges, pool, proposals
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Sample, grouping, hints
from jaxreflect.tasks import overlap

_PROPOSE = "Here is a task:\n{problem}\n\nWrite one new task that you {belief}. Reply with the task alone."
_FEASIBLE = "Task:\n{problem}\n\nCould you do this task well? Think briefly, and end with yes or no."


@dataclasses.dataclass(frozen=True)
class KnowRL(judges.JudgeOptions, pool.PoolOptions, proposals.ProposalOptions, Staged):
    """Writes tasks that it can or cannot do, and is paid when its verdicts on that agree."""

    paper = "arXiv 2510.11407"
    prompts: ClassVar = {"propose_prompt": ("belief",), "feasible_prompt": ("problem",)}

    propose_prompt: str = option(_PROPOSE, "Asks for a task, given an example as {problem} and one of the beliefs.")
    beliefs: tuple[str, ...] = option(
        ("are sure that you can do", "are sure that you cannot do"),
        "The words for a feasible task and an infeasible one.",
    )
    feasible_prompt: str = option(
        _FEASIBLE, "Asks whether a task is feasible. A score counts as yes from its middle up."
    )
    give_away_pattern: str = option(r"(?i)\b(in)?feasible\b|\bimpossible\b", "A task with such wording earns 0.")
    max_overlap: float = option(0.7, "So does one whose ROUGE-L with an example is above this.", low=0, high=1)
    min_agreement: float = option(0.875, "A task with this much joins the examples.", low=0, high=1)
    judge_votes: int = 8

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        examples = pool.mixed(actor, problems, state or [], 0.5)
        requests = [self.request(self.propose_prompt, p, belief=self.beliefs[i % 2]) for i, p in enumerate(examples)]
        written = proposals.write(actor, requests, actor.rollout.group_size, self)
        made = [self._task(actor, examples[i], s, examples) for i, samples in enumerate(written) for s in samples]
        tasks = [task for task in made if task]

        votes = judges.scores(actor, [self.request(self.feasible_prompt, task) for task in tasks], self)  # [N, M]
        yes, no = (votes >= 0.5).mean(-1), (votes < 0.5).mean(-1)
        agreement = dict(zip((task.id for task in tasks), np.maximum(yes, no), strict=True))
        paid = grouping.split([agreement[task.id] if task else 0.0 for task in made], written)
        rows = grouping.flat(self.credit([*map(grouping.with_scores, examples, written, paid)], proposals.PROPOSAL))

        actor.note("feasible/agreement", *agreement.values())
        actor.note("proposals/valid", *map(bool, made))
        self._note_calibration(actor, tasks, yes > no)
        agreed = (pool.entry(task) for task in tasks if agreement[task.id] >= self.min_agreement)
        return Collected(advantages.whitened(rows, self), pool.with_added(state or [], agreed, self))

    def _task(self, actor: Actor, seed: Problem, sample: Sample, examples: Sequence[Problem]) -> Problem | None:
        text = proposals.text_of(actor, sample)
        is_copy = overlap.is_near_copy(text, [example.question for example in examples], self.max_overlap)
        is_void = is_copy or re.search(self.give_away_pattern, text)
        return None if is_void else proposals.as_problem(actor, seed, sample, text, self)

    def _note_calibration(self, actor: Actor, tasks: Sequence[Problem], said: np.ndarray) -> None:
        actor.note("feasible/said", *said)
        known = [place for place, task in enumerate(tasks) if proposals.gradable(actor, task)]
        tried = zip(said[known], actor.attempt([tasks[place] for place in known], 1), strict=True)
        actor.note(
            "feasible/calibration", *(it == group.accuracy for it, group in tried if not np.isnan(group.accuracy))
        )

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        super().__post_init__()
        judges.check_options(self)
        hints.check_pattern("method.give_away_pattern", self.give_away_pattern)
        faults = {
            "method.beliefs needs two entries.": len(self.beliefs) != 2,
            "One vote always agrees with itself. Raise method.judge_votes.": self.judge_votes == 1,
        }
        refuse(faults)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        judges.check_endpoint(actor, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **judges.snapshots(self)}

    def other_models(self) -> Sequence[str]:
        return judges.other_models(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        task, count = max(prompt_tokens, self.proposal_tokens), rollout.prompts * rollout.group_size
        request = self.size(self.propose_prompt, task, belief=max(len(words.encode()) for words in self.beliefs))
        return [
            proposals.load(rollout.prompts, rollout.group_size, request, self),
            *judges.loads(count, self.size(self.feasible_prompt, task), self),
            proposals.attempts_load(count, 1, rollout, prompt_tokens, self)._replace(trained=False),
        ]

    @property
    def needs_verifier(self) -> bool:
        return False
