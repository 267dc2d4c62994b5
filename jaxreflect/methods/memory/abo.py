"""A prompt is a stepwise instruction and one worked example. In each step, every surviving prompt is rewritten
`candidates` times: the helper reads two of its failed replies, splits the step that went wrong into finer ones, and
works the example again by the new instruction. The `survivors` with the best score on fixed training problems go on.
**No weights change.** The paper has ten such rounds, and GPT-4 as `helper_model`.

**Departures.** The first instruction has no example until it is rewritten. The failures come from the step's batch,
and not from the problems that score a prompt. The example's question is the first training problem.

**Our reading.** The code that we followed seems to be the first author's.
"""

import dataclasses
from typing import Literal

from jaxreflect.methods.evolving import Evolving

_REWRITE = """A model follows this instruction step by step:
{instruction}

It has failed here:
{evidence}

Find the step at which it went wrong, and split that step into finer ones that leave no room for the mistake. Put the \
whole new instruction, as numbered steps, between <note> and </note>."""
_EXAMPLE = """{problem}

Solve this by obeying the following instruction to the letter, and show every step.
{instruction}"""


@dataclasses.dataclass(frozen=True)
class ABO(Evolving):
    """Splits the failing step of an instruction into finer ones, redoes its example, and keeps a beam of the best."""

    paper = "arXiv 2402.02101"

    instruction: str = "Think step by step."
    evidence_shown: int | None = 2
    selection: Literal["always", "better", "beam", "depth_first"] = "beam"
    candidates: int = 2
    rewrite_prompt: str = _REWRITE
    example_prompt: str | None = _EXAMPLE
