"""What is taken from a response's reward: for its length, for its second thoughts, and for its KL."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.losses import brevity_penalty, overlong_penalty
from jaxreflect.losses.kl_penalty import PenaltyEstimator, kl_penalty
from jaxreflect.methods.parts.policy_loss import LossOptions
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, grouping

_CUES = "alternative, alternatively, another thought, but, check, double-check, hmm, hold on, however, oh, \
think again, verify, wait"


@dataclasses.dataclass(frozen=True)
class BrevityOptions:
    """ARLCP's length penalty on right answers that are long or often revised."""

    brevity_weight: float = option(0.0, "The most that a right answer loses for its length and cues.", low=0, high=1)
    cues: tuple[str, ...] = option(tuple(_CUES.split(", ")), "For brevity_weight: whole words that mark a reflection.")
    cue_limits: tuple[int, ...] = option((40, 80), "Counts of cues above which the next of cue_shares applies.")
    cue_shares: tuple[float, ...] = option((0.25, 0.5, 0.75), "The cues' share of the penalty. The rest is for length.")


@dataclasses.dataclass(frozen=True)
class OverlongOptions:
    """DAPO's length penalty on replies that come near their token limit."""

    overlong_share: float = option(
        0.0, "Over this last share of a reply's token limit, its penalty rises from 0 to 1.", low=0, high=1
    )


@dataclasses.dataclass(frozen=True)
class PenaltyOptions(OverlongOptions, LossOptions):
    """The KL as a penalty on the reward, in place of a loss."""

    kl_enters: Literal["loss", "reward"] = option(
        "loss", "The KL is a loss, or its sum over the tokens is taken from the reward."
    )
    penalty_estimator: PenaltyEstimator = option(
        "k1", "For kl_enters=reward: log(p_old / p_ref), or k3 capped at 10 a token, which is verl's low_var_kl."
    )


def check_options(options: BrevityOptions) -> None:
    if len(options.cue_shares) != len(options.cue_limits) + 1 or not all(0 <= s <= 1 for s in options.cue_shares):
        raise UserError("method.cue_shares needs one more entry than method.cue_limits, each between 0 and 1.")
    if not (options.cues and all(cue.strip() for cue in options.cues)):
        raise UserError("method.cues needs a word in each entry. To charge only length, set cue_shares to zeros.")


def count_cues(text: str, options: BrevityOptions) -> int:
    return len(re.findall(rf"\b(?:{'|'.join(map(re.escape, options.cues))})\b", text, re.IGNORECASE))


def brevity(group: Group, options: BrevityOptions) -> np.ndarray:
    """`[G]`, to be taken from the rewards."""
    if not options.brevity_weight:
        return np.zeros(len(group.samples))
    return brevity_penalty(
        [verdict.correct for verdict in group.verdicts],
        [count_cues(sample.text, options) for sample in group.samples],
        [len(sample.tokens) for sample in group.samples],
        weight=options.brevity_weight,
        cue_limits=options.cue_limits,
        cue_shares=options.cue_shares,
    )


def kl_in_reward(options: PenaltyOptions) -> bool:
    return bool(options.kl_weight) and options.kl_enters == "reward"


def has_costs(options: PenaltyOptions) -> bool:
    return bool(options.overlong_share) or kl_in_reward(options)


def with_costs(actor: Actor, groups: Sequence[Group], options: PenaltyOptions) -> Sequence[Group]:
    """The groups, with the overlong penalty and the KL penalty as their `costs`."""
    if not has_costs(options):
        return groups
    samples = [sample for group in groups for sample in group.samples]
    costs, limit = np.zeros(len(samples)), actor.rollout.max_new_tokens
    if options.overlong_share:
        lengths = [len(sample.tokens) for sample in samples]
        costs += overlong_penalty(lengths, limit=limit, margin=options.overlong_share * limit)
        actor.note("charges/overlong", *costs)
    if kl_in_reward(options):
        texts = [sample.context for sample in samples], [sample.tokens for sample in samples]
        scored = zip(actor.score(*texts, POLICY), actor.score(*texts, "reference"), strict=True)
        kl = np.array([kl_penalty(old, reference, options.penalty_estimator) for old, reference in scored])
        costs += options.kl_weight * kl
        actor.note("charges/kl", *kl)
    by_group = grouping.split(costs, [group.samples for group in groups])
    return [dataclasses.replace(group, costs=np.array(part)) for group, part in zip(groups, by_group, strict=True)]
