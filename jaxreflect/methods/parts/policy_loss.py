"""The policy loss and its KL from the initial model, whatever gives the advantages."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.errors import refuse
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.losses.policy import LossEstimator
from jaxreflect.methods.base import Snapshot
from jaxreflect.methods.parts.terms import EntropicPolicy, Objective, PolicyGradient, Ratio, ReferenceKL
from jaxreflect.options import option
from jaxreflect.rollout import Rollout


@dataclasses.dataclass(frozen=True)
class LossOptions:
    """The policy loss: its objective, clipping, importance sampling, aggregation and KL penalty."""

    objective: Objective = option(
        "clipped",
        "The advantage times the clipped ratio, the unclipped ratio or log p (reinforce); or the loss of CISPO "
        "(capped), MiniRL (masked) or Discovered PO (drift).",
    )
    ratio: Ratio = option(
        "token", "One importance ratio for each token, or their geometric mean or product over each response."
    )
    clip_low: float = option(0.2, "The ratio is clipped below at 1 - clip_low.", low=0, high=1)
    clip_high: float = option(0.2, "The ratio is clipped above at 1 + clip_high.", low=0)
    dual_clip: float | None = option(None, "Caps the ratio where the advantage is negative.", low=1)
    drift_rise: float = option(2.0, "For objective=drift: its scale where the advantage is positive.", low=1e-9)
    drift_fall: float = option(0.6, "For objective=drift: its scale where the advantage is negative.", low=1e-9)
    sampler_cap: float | None = option(
        None,
        "Truncated importance sampling: weight each token by the learner's probability over the sampler's, up to "
        "this cap. None gives no weights, or a cap of 2 with rollout.lag.",
        low=1,
    )
    sampler_per_response: bool = option(False, "For sampler_cap: the policy loss uses the product over a response.")
    sampler_rejects: bool = option(False, "For sampler_cap: in the policy loss, a weight above the cap becomes 0.")
    aggregation: Aggregation = option(
        "token_mean", "How token losses become one loss: token_mean, sequence_mean, sequence_sum or fixed_length."
    )
    kl_weight: float = option(0.0, "Weight (beta) of the KL from the initial model; 0 keeps no copy of it.", low=0)
    kl_estimator: LossEstimator = option("k3", "The estimator of that KL: k2 or k3.")
    entropy_bonus_weight: float = option(0.0, "Weight of an entropy bonus on the tokens of the policy loss.", low=0)
    high_entropy_share: float = option(
        1.0, "Keep the policy loss only on this share of each response's tokens: those of most entropy.", low=0, high=1
    )


def check_options(options: LossOptions) -> None:
    objective, shapes_weight = options.objective, options.sampler_per_response or options.sampler_rejects
    faults = {
        f"method.objective={objective} has no ratio for a whole response. Set method.ratio=token.": (
            options.ratio != "token" and objective not in ("clipped", "unclipped", "drift")
        ),
        "The product of ratios stands for a whole response. Set method.aggregation=sequence_mean.": (
            options.ratio == "product" and options.aggregation != "sequence_mean"
        ),
        "method.dual_clip needs method.objective=clipped or unclipped. Set it to None.": (
            options.dual_clip is not None and objective not in ("clipped", "unclipped")
        ),
        "sampler_per_response and sampler_rejects need method.sampler_cap, and an objective but masked.": (
            shapes_weight and (options.sampler_cap is None or objective == "masked")
        ),
    }
    refuse(faults)


def needs_updates(options: LossOptions) -> bool:
    """Whether the loss is the plain policy gradient until a batch gets a second update."""
    return options.ratio == "geometric" or options.objective in ("capped", "drift")


def normaliser(rollout: Rollout, options: LossOptions) -> dict[str, Any]:
    """The arguments that make a term aggregate as the policy loss does."""
    return {"aggregation": options.aggregation, "max_length": rollout.max_new_tokens}


def policy_fields(options: LossOptions) -> dict[str, Any]:
    """The arguments that `PolicyGradient` has beyond those of every term."""
    general = {field.name for field in dataclasses.fields(Term)}
    names = (field.name for field in dataclasses.fields(PolicyGradient) if field.name not in general)
    return {name: getattr(options, name) for name in names}


def policy_term(rollout: Rollout, options: LossOptions) -> Term:
    fields = policy_fields(options) | normaliser(rollout, options)
    if options.entropy_bonus_weight or options.high_entropy_share < 1:
        return EntropicPolicy(bonus=options.entropy_bonus_weight, share=options.high_entropy_share, **fields)
    return PolicyGradient(**fields)


def kl_term(rollout: Rollout, options: LossOptions) -> Term:
    cap, shared = options.sampler_cap if rollout.lag else None, normaliser(rollout, options)
    return ReferenceKL(weight=options.kl_weight, estimator=options.kl_estimator, sampler_cap=cap, **shared)


def terms(rollout: Rollout, options: LossOptions) -> list[Term]:
    return [policy_term(rollout, options), *([kl_term(rollout, options)] if options.kl_weight else [])]


def terms_by_model(rollout: Rollout, roles: Mapping[str, tuple[str, ...]], options: LossOptions) -> list[Term]:
    """`terms` for each trained model, on the rows of its roles. All but the policy's bear their model's name."""
    return [
        dataclasses.replace(term, name=f"{model}_" * (model != POLICY) + term.name, roles=its_roles, trains=model)
        for model, its_roles in roles.items()
        for term in terms(rollout, options)
    ]


def snapshots(options: LossOptions) -> dict[str, Snapshot]:
    return {"reference": Snapshot()} if options.kl_weight else {}
