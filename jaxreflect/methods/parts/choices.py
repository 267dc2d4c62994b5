"""GRPO's choices of reward, penalty, budget and replay: which of them go together, and what they ask of a run."""

import dataclasses

from jaxreflect.errors import refuse
from jaxreflect.methods.base import Load
from jaxreflect.methods.parts import (
    advantages,
    budget,
    buffer,
    dynamic_sampling,
    imitation,
    penalties,
    policy_loss,
    replay,
    rewards,
)
from jaxreflect.rollout import Rollout

_LAG_CAP = 2.0  # Of the importance weight, where rollout.lag needs one and method.sampler_cap gives none.


@dataclasses.dataclass(frozen=True)
class ChoiceOptions(
    imitation.ImitationOptions,
    replay.ReplayOptions,
    budget.BudgetOptions,
    dynamic_sampling.RefillOptions,
    rewards.RewardOptions,
    penalties.PenaltyOptions,
):
    """All the groups of options that GRPO has."""


def check_options(options: ChoiceOptions) -> None:
    for part in (policy_loss, penalties, rewards, replay):
        part.check_options(options)
    source, soft = f"With method.reward={options.reward}", options.reward == "soft_votes"
    unverified, none_right = options.reward != "verifier", not rewards.tells_right(options)
    faults = {
        f"{source} no label may reach training, but method.expert_below imitates the references. Set it to 0.": (
            rewards.is_label_free(options) and options.expert_below
        ),
        f"{source} a reward holds only within its group, so no success can be stored. Try method.replay=buffer.": (
            unverified and options.replay == "successes"
        ),
        f"{source} the verifier's scores in method.replay_from would be rewards of another kind. Unset it.": (
            unverified and options.replay_from
        ),
        f"{source} no answer is right or wrong, which budget=knapsack, success_share and expert_below need.": (
            none_right and (options.budget == "knapsack" or options.success_share or options.expert_below)
        ),
        f"{source} brevity_weight would charge nothing, since no answer is right. Set it to 0.": (
            none_right and options.brevity_weight
        ),
        f"{source} the votes set the advantages, so brevity_weight, overlong_share and kl_enters=reward "
        "cannot change them.": soft and (options.brevity_weight or penalties.has_costs(options)),
        "A group of method.fewest_samples cannot reach method.min_votes, and would be penalised. Raise it.": (
            soft and options.budget == "knapsack" and options.fewest_samples < options.min_votes
        ),
        "method.refills drops the groups that all fail, which method.expert_below is for. Set one of them to 0.": (
            options.refills and options.expert_below
        ),
    }
    refuse(faults)


def check_episodes(rollout: Rollout, options: ChoiceOptions) -> None:
    advantages.check_episodes(rollout, options)
    is_set = {
        "reward": options.reward != "verifier",
        "kl_enters": penalties.kl_in_reward(options),
        **{key: getattr(options, key) for key in ("replay_from", "expert_below", "overlong_share")},
    }
    message = "method.{}={} is for single replies, and not for episodes."
    refuse({message.format(key, getattr(options, key)): holds for key, holds in is_set.items()})


def lag_cap(options: ChoiceOptions) -> float:
    """The `sampler_cap` to train with under `rollout.lag`. Raises a UserError if the choices rule a lag out."""
    faults = {
        "method.budget=knapsack sizes a group only when its step has come": options.budget == "knapsack",
        "method.reward=cross_vote samples paraphrases with the problems": options.reward == "cross_vote",
    }
    refuse(faults)
    return options.sampler_cap or _LAG_CAP


def loads(rollout: Rollout, prompt_tokens: int, options: ChoiceOptions) -> list[Load]:
    """The attempts come first."""
    attempt, *others = rewards.loads(rollout, prompt_tokens, options)
    attempt = attempt._replace(scored=penalties.kl_in_reward(options))
    if options.replay == "successes":
        others.append(attempt._replace(name=replay.REPLAY, samples=options.replayed, sampled=False))
    if options.replay == "buffer":
        count = buffer.draws(rewards.samples_per_step(rollout, options), options)
        others.append(Load(replay.REPLAY, count, 1, attempt.context_tokens, attempt.new_tokens, sampled=False))
    if options.expert_below:
        others.append(Load(imitation.EXPERT, rollout.prompts, 1, prompt_tokens, rollout.max_new_tokens, sampled=False))
    return [attempt._replace(trained=options.replay != "buffer"), *others]
