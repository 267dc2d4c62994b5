"""REINFORCE++, as MAYE trains vision-language models with it. There are no groups and no critic, so one reply to each
problem is enough: set `rollout.group_size=1`. Every token holds its reply's reward, and the baseline is the batch's:

    R = r + think_reward * [exactly one think block] - chinese_penalty * the share of Chinese characters
    A = (R - mean R) / std R,   over all tokens of the batch

A reply that is cut off, and so ungraded, gets `cut_off_reward` in place of `R`. Nothing here needs images.

**Paper and code.** The authors' code adds the mean back after standardising, which raises every advantage by the mean
reward. We leave that out. Their script also sets `whiten_rewards`, which their code never uses.

**Departures.** Their script makes many updates on a batch, which is `optimizer.minibatches`. It has no discount and no
KL in the reward, so neither is built for single tokens.
"""

import dataclasses
import re
from collections.abc import Sequence

from jaxreflect.errors import UserError, refuse
from jaxreflect.losses.advantages import Scale
from jaxreflect.methods.base import Collected, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import advantages, credit
from jaxreflect.model.messages import THINK
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Group, Rollout, grouping

_THINK_BLOCK = re.compile(r"<think>.*?</think>", re.DOTALL)
_CHINESE = re.compile(r"[\u4e00-\u9fff]")


@dataclasses.dataclass(frozen=True)
class ReinforcePP(GRPO):
    """Needs no groups: rewards are standardised over all tokens of the batch."""

    paper = "arXiv 2504.02587"

    think_reward: float = option(1.0, "Added for a reply with exactly one think block.", low=0)
    chinese_penalty: float = option(0.1, "Taken off, times the share of Chinese characters in the reply.", low=0)
    cut_off_reward: float = option(-0.1, "The whole reward of a reply that is cut off and not graded.")
    advantage_scale: Scale = "batch"
    kl_weight: float = 0.001

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        rewards = [credit.shaped(group, lambda attempt: self.reward_of(actor, attempt)) for group in groups]
        rows = grouping.flat(self.credit(groups, rewards=rewards))
        return Collected(advantages.whitened(rows, self, self.advantage_ddof), state, {"flat_groups": None})

    def reward_of(self, actor: Actor, attempt: Graded) -> float:
        sample = attempt.sample
        if not actor.is_graded(sample):
            return self.cut_off_reward
        reply = THINK * actor.tokenizer.begins_in_thought(sample.context) + actor.plain_text(sample)
        thinks_once = len(_THINK_BLOCK.findall(reply)) == 1
        chinese_share = len(_CHINESE.findall(sample.text)) / max(len(sample.text), 1)
        actor.note("thinks_once", thinks_once)
        return (attempt.verdict.score or 0.0) + self.think_reward * thinks_once - self.chinese_penalty * chinese_share

    def __post_init__(self) -> None:
        super().__post_init__()
        within_groups = {
            "advantage_scale=group": self.advantage_scale == "group",
            "leave_one_out": self.leave_one_out,
            "refills": self.refills,
            "reward=soft_votes": self.reward == "soft_votes",
        }
        message = "method.{} compares the replies of a group, and reinforce_pp compares the whole batch. Unset it."
        refuse({message.format(key): is_set for key, is_set in within_groups.items()})

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        raise UserError("reinforce_pp trains on single replies, and not in an environment. Unset env.name.")
