"""Each problem comes with a rubric, and the live policy says whether its own reply meets each criterion.

    R = the points of the criteria that are met / the sum of the positive points, clipped to 0 to 1

Points may be negative. The column `rubric` holds a list of texts, or of objects with `criterion` and `points`, as
HealthBench's `rubrics` does. The grading gets no gradient.

**Departures.** The prompt is ours.

**Our reading.** We read the authors' README, and no code. One request for each criterion and HealthBench's sum are
ours.
"""

import dataclasses

from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import ratings
from jaxreflect.methods.parts.rewards import Source


@dataclasses.dataclass(frozen=True)
class RubricSelfReward(GRPO):
    """Grades its own replies against each problem's rubric."""

    paper = "arXiv 2509.25534"

    reward: Source = "judge"
    judge_prompt: str = ratings.MEETS
    rubric_column: str | None = "rubric"
