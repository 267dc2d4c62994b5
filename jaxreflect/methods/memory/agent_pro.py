"""Before each action the helper updates its beliefs about its own position and the opponent's, and the action is shown
them. After a loss it reads that game with its beliefs, and rewrites the guidelines and the model of the game in the
prompt. A rewrite must first do better in a replay of the lost game. It is then scored on fixed games, and a depth-first
search goes on from it if it beats its parent, and otherwise backtracks. **No weights change.**

The score is the mean reward on the first `trial_problems` levels. In `kuhn_poker` with `env.options.rotates=True` and
one round, twelve levels are every deal in every seat, so that luck cancels.

**Departures.** The two texts are two parts of one instruction. The opponent plays at random.

**Our reading.** The authors' code plays, but has no search. The replay, the score, the rule of acceptance and the
number of candidates are inferred from notes on the paper.
"""

import dataclasses
from typing import ClassVar, Literal

from jaxreflect.methods.evolving import Evolving

_BELIEFS = """{observation}

Your guidelines:
{instruction}

Your beliefs so far:
{beliefs}

Do not act yet. Update your beliefs in a few sentences: your own position and its risks, any opponent's position, and \
what they think of yours. Put them between <note> and </note>."""
_REWRITE = """You play under these guidelines and this model of the game:
{instruction}

You have lost this game, with the beliefs that are shown before each action:
{evidence}

Find the beliefs that were mistaken. Then write both texts anew, under the headings "Guidelines" and "The game and the \
opponent". Put them together between <note> and </note>."""


@dataclasses.dataclass(frozen=True)
class AgentPro(Evolving):
    """Acts on explicit beliefs, revises its guidelines after a loss, and searches depth first among the revisions."""

    paper = "arXiv 2402.17574"
    needs_environment: ClassVar[bool] = True

    evidence_shown: int | None = 1
    selection: Literal["always", "better", "beam", "depth_first"] = "depth_first"
    replays_loss: bool = True
    trial_problems: int = 48
    belief_prompt: str | None = _BELIEFS
    rewrite_prompt: str = _REWRITE
