"""The base of the methods that ask a judge about their replies, beside the verifier."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxreflect.methods.base import Load, Snapshot
from jaxreflect.methods.parts import judges
from jaxreflect.methods.staged import Staged
from jaxreflect.rollout import Actor, Problem, Rollout


@dataclasses.dataclass(frozen=True)
class Judged(judges.ShownOptions, judges.JudgeOptions, Staged):
    """Loads and checks the judge. A subclass writes `collect`, and `loads` with `judge_loads`."""

    judged_by: judges.Who = "reference"
    judge_sees_thinking: bool = True

    def judge_scores(self, actor: Actor, requests: Sequence[str]) -> np.ndarray:
        """`[N]`, from 0 to 1. A verdict that cannot be read counts as 0."""
        return np.nan_to_num(judges.mean_vote(judges.scores(actor, requests, self)))

    def judge_loads(self, count: int, prompt: str, rollout: Rollout, prompt_tokens: int, **fields: int) -> list[Load]:
        """For `count` requests, each of which may hold a whole {response}."""
        fields = {"response": rollout.max_new_tokens + judges.FENCE_TOKENS, **fields}
        return judges.loads(count, self.size(prompt, prompt_tokens, **fields), self) if self.asks_judge else []

    @property
    def asks_judge(self) -> bool:
        """False where an option has put a rule in the judge's place."""
        return True

    def __post_init__(self) -> None:
        super().__post_init__()
        judges.check_options(self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        judges.check_endpoint(actor, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {**super().snapshots(), **(judges.snapshots(self) if self.asks_judge else {})}

    def other_models(self) -> Sequence[str]:
        return judges.other_models(self) if self.asks_judge else []
