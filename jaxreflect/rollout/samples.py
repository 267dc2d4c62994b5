"""What an actor has sampled and graded, and how that becomes rows."""

import dataclasses
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.engine.replies import Completion
from jaxreflect.engine.rows import Row
from jaxreflect.losses._arrays import Numeric
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.tasks.problem import Problem, Verdict


@dataclasses.dataclass(frozen=True, eq=False)
class Sample(Completion):
    """What the model wrote after a context."""

    context: Tokens  # The token ids of the prompt.
    text: str  # The decoded completion.
    temperature: float
    number: int | None = 0  # Among the step's samples. None for a stored one.
    follows: int | None = None  # The number of the sample that this one reflects on or tries again.
    helped: bool = False  # Whether it was sampled with help that `context` lacks.
    verdict: Verdict | None = None  # An environment's.
    limit: int | None = None  # The most tokens that it was allowed.

    @property
    def replayed(self) -> bool:
        return self.number is None

    def without_help(self, context: Tokens) -> "Sample":
        """These tokens as though they had been sampled after `context`."""
        return dataclasses.replace(self, context=context, helped=self.helped or context != self.context)

    def row(self, **fields: Any) -> Row:
        """A row of these tokens, by default in the context that they were sampled in."""
        context = fields.pop("context", self.context)
        # The sampler's probabilities say nothing about another context.
        logprobs = self.logprobs if context == self.context and not self.helped else None
        links = {"sample": self.number, "follows": self.follows}
        notes = {**links, "stopped": self.stopped, "entropy": float(self.entropies.mean()), **fields.pop("notes", {})}
        known: Any = {"sampler_logprobs": logprobs, "temperature": self.temperature, "replayed": self.replayed}
        return Row(context, self.tokens, notes=notes, **known, **fields)


def joined(turns: Sequence[Sample], values: Numeric) -> np.ndarray:
    """`[T]` for a chat from its first reply on, with each turn's value or values at its tokens, and 0 between.

    Each turn has the one before in its context.
    """
    whole, start = turns[-1].context + turns[-1].tokens, len(turns[0].context)
    spread = np.zeros(len(whole), np.float32)
    for turn, value in zip(turns, values, strict=True):
        place = slice(len(turn.context), len(turn.context) + len(turn.tokens))
        # The template may close a turn with another token than the one that was sampled.
        spread[place] = np.where(np.equal(whole[place], turn.tokens), value, 0)
    return spread[start:]


class Graded(NamedTuple):
    """A sample with its problem and its verdict."""

    problem: Problem
    sample: Sample
    verdict: Verdict

    @property
    def failed(self) -> bool:
        """A sample without a score is neither right nor wrong."""
        return self.verdict.score is not None and not self.verdict.correct

    def row(self, role: str, group: Hashable, **fields: Any) -> Row:
        """A row with its verdict. Unless it is given a `mask`, it is only logged."""
        verdict = self.verdict
        correct = None if verdict.score is None else verdict.correct
        notes: dict[str, Any] = {"problem": self.problem.id, "score": verdict.score, "correct": correct}
        notes |= {"feedback": verdict.feedback, "error": verdict.error}
        notes |= {f"reward/{name}": value for name, value in verdict.rewards.items()}
        if origin := self.problem.origin:
            notes["source"] = origin.name
            notes |= {} if verdict.score is None else {f"reward/source/{origin.name}": verdict.score}
        fields = {"mask": False, "reward": verdict.score, "correct": correct, **fields}
        return self.sample.row(role=role, group=group, notes=notes, **fields)


@dataclasses.dataclass(frozen=True)
class Group:
    """Graded samples for one problem.

    Attributes:
      problem: the problem that was asked.
      samples: its `G` completions.
      verdicts: one for each of them.
      costs: `[G]`, taken from the rewards before they are compared.
      advantages: `[G]`, from a source of reward that sets them itself.
    """

    problem: Problem
    samples: Sequence[Sample]
    verdicts: Sequence[Verdict]
    costs: np.ndarray | float = 0.0
    advantages: np.ndarray | None = None

    @classmethod
    def of(cls, problem: Problem, members: Sequence[Graded]) -> "Group":
        return cls(problem, [member.sample for member in members], [member.verdict for member in members])

    @property
    def members(self) -> list[Graded]:
        """Each sample with the problem and its verdict."""
        return [Graded(self.problem, *pair) for pair in zip(self.samples, self.verdicts, strict=True)]

    @property
    def rewards(self) -> np.ndarray:
        """`[G]`, NaN where the verifier gave no score."""
        return np.array([verdict.score for verdict in self.verdicts], float)

    @property
    def accuracy(self) -> float:
        """Among the samples that have a score. NaN if none has, so that every comparison is false."""
        scored = [verdict.correct for verdict in self.verdicts if verdict.score is not None]
        return float(np.mean(scored)) if scored else np.nan

    @property
    def is_mixed(self) -> bool:
        """Whether its rewards give it anything to learn."""
        if self.advantages is not None:
            return bool(self.advantages.any())
        return len({verdict.score for verdict in self.verdicts} - {None}) > 1
