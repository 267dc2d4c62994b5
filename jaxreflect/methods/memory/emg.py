"""A failed episode is aligned with an expert's on the same task. What they share is stored as a workflow, and the rest
as edits: under this observation, add, delete or relabel that action. A new task gets one attempt, with its nearest
entry and that entry's neighbours. **No weights change,** and no model writes anything.

The expert's actions come from `expert_column`, or else from the shortest success in the task's group. Where no attempt
has failed, the expert's whole path is stored as a workflow.

**Departures.** The paper matches two graphs by fused Gromov-Wasserstein. We align the two lists of actions by their
longest common runs, and actions match only if they are equal. An expert's action that leaves the state as it was is
dropped.

**Our reading.** We had the abstract and the transcript of a talk, with no constants. That an entry's neighbours are
those with the most similar tasks is inferred.
"""

import dataclasses
from typing import ClassVar, Literal

from jaxreflect.methods.storing import Storing


@dataclasses.dataclass(frozen=True)
class EMG(Storing):
    """Stores the edits that turn a failed episode into an expert's, and shows those of similar tasks."""

    paper = "arXiv 2607.13884"
    needs_environment: ClassVar[bool] = True

    writer: Literal["lesson", "edits"] = "edits"
    ranking: Literal["similarity", "model", "neighbours"] = "neighbours"
