"""After each attempt, won or lost, the helper writes one heuristic: the cause of the outcome, and a rule with a
trigger. A new task is shown the `shown` most relevant ones. **No weights change.** The paper attempts each task once,
which is `rollout.group_size=1`.

**Departures.** The store is bounded, and the helper ranks only the `ranked` entries with the most similar tasks.
Training tasks are shown heuristics too, so that each entry has a record of its use.

**Our reading.** We had the abstract and notes. That a model ranks the entries, and that the store is fixed during a
test, is inferred.
"""

import dataclasses
from typing import Literal

from jaxreflect.methods.storing import Storing


@dataclasses.dataclass(frozen=True)
class ERLHeuristics(Storing):
    """Writes a heuristic after every attempt, and shows a new task the most relevant ones."""

    paper = "arXiv 2603.24639"

    shown: int = 20
    ranking: Literal["similarity", "model", "neighbours"] = "model"
