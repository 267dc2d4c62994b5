"""Lets the prompt choose how long the model reasons, as a share of what it would usually take. Each group is told an
effort `e`. With `T` the mean length of its right answers, GRPO has

    R = r * sigmoid((e - L / T) / softness),   or with softness=0:   R = r * [L / T < e]

The hard threshold never pays a lone right answer. To use the trained model, add `effort_prompt` to the question.
Evaluation does so at both ends of `effort_range`, and logs `eval/effort_low/` and `eval/effort_high/`.

**Our reading.** We saw only a summary, which gives the threshold on `L / T`. `T`, the sigmoid, one effort for each
group and its range are ours.
"""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Load, Method, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import credit, prompts
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, grouping


@dataclasses.dataclass(frozen=True)
class AdaptiveEffort(GRPO):
    """Pays a right answer only if it keeps within the share of the usual length that its prompt names."""

    paper = "arXiv 2510.27042"

    effort_prompt: str = option("Use {percent}% of your usual effort.", "The note that names the effort.")
    effort_range: tuple[float, ...] = option((0.2, 1.0), "Each group's effort is drawn uniformly from this range.")
    softness: float = option(0.1, "The width of the threshold; 0 for a step.", low=0)

    def judge(self, actor: Actor, problems: Sequence[Problem], sizes: Sequence[int], state: State) -> list[Group]:
        efforts = actor.rng().uniform(min(self.effort_range), max(self.effort_range), len(problems)).round(2)
        groups = actor.attempt(problems, sizes, notes=[*map(self._note, problems, efforts)])
        return [
            credit.rescored(group, self.rewards(group, effort)) for group, effort in zip(groups, efforts, strict=True)
        ]

    def rewards(self, group: Group, effort: float) -> np.ndarray:
        lengths, right = np.array([len(it.tokens) for it in group.samples]), [it.correct for it in group.verdicts]
        slack = effort - lengths / (lengths[right] if any(right) else lengths).mean()
        return group.rewards * ((1 + np.tanh(slack / (2 * self.softness))) / 2 if self.softness else slack > 0)

    def _note(self, problem: Problem, effort: float) -> str:
        return prompts.request(self.effort_prompt, problem, self, percent=f"{100 * effort:.0f}")

    def held_out_metrics(self, actor: Actor, problems: Sequence[Problem]) -> Mapping[str, float]:
        metrics = {}
        for name, effort in zip(("effort_low", "effort_high"), self.effort_range, strict=True):
            answers = grouping.members(actor.attempt(problems, 1, notes=[self._note(it, effort) for it in problems]))
            metrics[f"{name}/accuracy"] = float(np.mean([answer.verdict.correct for answer in answers]))
            metrics[f"{name}/length"] = float(np.mean([len(answer.sample.tokens) for answer in answers]))
        return metrics

    def __post_init__(self) -> None:
        super().__post_init__()
        prompts.check_options({"effort_prompt": ("percent",)}, self)
        faults = {
            "method.effort_range needs two rising numbers above 0, as in 0.2,1.": (
                len(self.effort_range) != 2 or not 0 < self.effort_range[0] <= self.effort_range[1]
            ),
            "adaptive_effort scales the verifier's score. Set method.reward=verifier.": self.reward != "verifier",
            "A stored answer was paid for another effort. Set method.replay=none.": self.replay == "successes",
        }
        refuse(faults)

    lagging = Method.lagging  # type: ignore[assignment]

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        return super().loads(rollout, prompt_tokens + prompts.size(self.effort_prompt, prompt_tokens, self, percent=4))
