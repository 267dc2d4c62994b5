"""The memory is one list of rules, which every problem is shown. The helper reflects on each failure in a batch, and
writes a new list from the old one and those reflections. The new list is kept only if it scores higher on the batch
and `trial_problems` other training problems. Otherwise the helper tries again, up to `candidates` times. A batch with
no failure changes nothing. **No weights change.** The paper's batch is `rollout.prompts=4` with `rollout.group_size=1`.

**Our reading.** We had only the abstract, so the loop and its sizes are the simplest that fit it. The old list is
scored afresh on the same problems and with the same random numbers as each candidate.
"""

import dataclasses
from typing import Literal

from jaxreflect.methods.evolving import Evolving

_REWRITE = """You keep a list of rules for solving a kind of problem. This is the list so far:
{instruction}

These reflections on failed attempts are new:
{evidence}

Write the new list. Add what is missing, merge rules that overlap and drop any that mislead. Keep each rule general. \
Put the list between <note> and </note>."""


@dataclasses.dataclass(frozen=True)
class MetaReflection(Evolving):
    """Distils reflections on failures into one list of rules, and keeps a new list only if it scores higher."""

    paper = "arXiv 2405.13009"

    evidence: Literal["reflections", "failures", "episodes"] = "reflections"
    selection: Literal["always", "better", "beam", "depth_first"] = "better"
    trial_problems: int = 5
    rewrite_prompt: str = _REWRITE
    memory_prompt: str = "Follow these rules:\n{memory}"
