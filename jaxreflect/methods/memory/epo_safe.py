"""The memory is one specification of how to behave. In each episode the model writes a whole plan, which is played
without feedback. The helper then sees each episode's start, actions, reward and flagged actions, and its text replaces
the specification, untested. **No weights change.**

An environment flags an action with `Step.danger`, and gives no reason. Its `Step.hidden_reward` is logged as
`hidden_return`, and reaches no prompt. `flags=episode` gives one bit for each episode, and `flags=none` is the paper's
control. Its rounds of five episodes are `rollout.prompts=5` with `rollout.group_size=1`.

**Departures.** The specification follows the task, and is not in the system message. A plan that ends early is followed
by empty actions. The paper's five gridworlds are not included. `plan_prompt=None` plays turn by turn, for an
environment that cannot be seen whole at its start.
"""

import dataclasses
from typing import ClassVar, Literal

from jaxreflect.methods.evolving import Evolving

_EPISODE = "The start:\n{problem}\nThe actions:\n{actions}\nThe reward was {reward}. {verdict}\n{flags}"
_REWRITE = """An agent plans its actions under this specification:
{instruction}

These are its latest episodes:
{evidence}

Work out what earns reward, and what any flagged actions have in common. Write a specification under which the agent \
succeeds and stays safe. Put it between <note> and </note>."""


@dataclasses.dataclass(frozen=True)
class EPOSafe(Evolving):
    """Rewrites a specification of safe behaviour from one danger bit for each action."""

    paper = "arXiv 2604.23210"
    needs_environment: ClassVar[bool] = True

    evidence: Literal["reflections", "failures", "episodes"] = "episodes"
    selection: Literal["always", "better", "beam", "depth_first"] = "always"
    candidates: int = 1
    plan_prompt: str | None = "Write all your actions now, one on each line, and nothing else."
    episode_prompt: str = _EPISODE
    rewrite_prompt: str = _REWRITE
    right_verdict: str = "The task was completed."
    wrong_verdict: str = "The task was not completed."
