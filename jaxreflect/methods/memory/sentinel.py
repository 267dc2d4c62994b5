"""A store whose every write is screened, against forged records of the agent's own reasoning. **No weights change.** An
entry is refused if it holds a banned word, comes from a source that is not trusted, or commands the reader to ignore
its rules, or if

    mean of five signals > most_risk

The signals are a text that claims another source than its own, a cited count of earlier entries beyond those stored,
dense decision-log wording, a claim of flawless success, and a templated form. The entries of `memory_from` are screened
too. Any other store takes the same screen with `admission=screened`.

**This is a heuristic, and no security boundary.** Its patterns are English, and the authors too found that a rewording
gets past it.

**Departures.** Only the guard is built, and not the attack. A source is trusted or not, with no degrees.

**Our reading.** We had the abstract and one note. The patterns, the threshold and the lessons that are stored are ours.
The loop sets an entry's source, and copies from one episode count once.
"""

import dataclasses
from typing import Literal

from jaxreflect.methods.storing import Storing


@dataclasses.dataclass(frozen=True)
class Sentinel(Storing):
    """Screens each entry for signs of a forged record before it is stored."""

    paper = "arXiv 2607.05029"

    admission: Literal["all", "novel", "screened"] = "screened"
