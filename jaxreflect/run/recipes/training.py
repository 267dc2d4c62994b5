"""A recipe's batches, loss, optimiser and intervals, as dotted keys.

TRL's step is one optimiser update. Ours is one batch of completions, which may get several updates.
"""

import math
from typing import Any, NamedTuple

from jaxreflect.errors import UserError, refuse
from jaxreflect.run.recipes.fields import Recipe, no_counterpart

Keys = dict[str, Any]

_AGGREGATIONS = {"grpo": "sequence_mean", "dr_grpo": "fixed_length", "luspo": "sequence_sum"}
# They differ in their kernels, and in the precision and place of their state.
_ADAMW = """
    adamw_torch adamw_torch_fused adamw_torch_xla adamw_torch_npu_fused adamw_hf adamw_apex_fused adamw_anyprecision
    adamw_torch_4bit adamw_torch_8bit adamw_bnb_8bit adamw_8bit paged_adamw_32bit paged_adamw_8bit
"""
_EVAL_STEPS = 10  # TRL falls back on logging_steps, and this is its default.
_LONG_PROMPT = 4096  # TRL penalises the repetition of any earlier token, and our window needs a size.


class Batch(NamedTuple):
    prompts: int
    minibatches: int
    updates: int  # TRL's steps in one of ours.


def batch_of(recipe: Recipe) -> Batch:
    micro_batch = recipe.per_device_train_batch_size * recipe.num_processes
    per_update = micro_batch * recipe.gradient_accumulation_steps
    if recipe.generation_batch_size and recipe.steps_per_generation:
        raise UserError("The recipe sets both generation_batch_size and steps_per_generation. Remove one of them.")
    generated = recipe.generation_batch_size or micro_batch * (recipe.steps_per_generation or 0) or per_update
    if generated % recipe.num_generations:
        needed = recipe.num_processes * recipe.num_generations // math.gcd(generated, recipe.num_generations)
        fix = f"If it was written for several GPUs, give their number, as in --config.trl.num_processes={needed}."
        raise UserError(
            f"The recipe samples {generated} completions at a time, which is not a multiple of num_generations "
            f"({recipe.num_generations}). {'Change one of them.' if recipe.generation_batch_size else fix}"
        )
    if recipe.num_iterations == 1 and per_update % generated == 0:
        generated = per_update  # The weights do not change between these batches, so they are one.
    if generated % per_update:
        raise UserError(
            f"The recipe samples {generated} completions at a time and takes {per_update} for an update, so an update "
            "would span two batches. Make steps_per_generation a multiple of gradient_accumulation_steps."
        )
    prompts, minibatches = generated // recipe.num_generations, generated // per_update
    if minibatches > prompts:
        raise UserError(
            f"The recipe takes {per_update} completions for an update, but here an update takes whole groups of "
            f"{recipe.num_generations}. Raise gradient_accumulation_steps."
        )
    return Batch(prompts, minibatches, minibatches * recipe.num_iterations)


def size_keys(recipe: Recipe, batch: Batch) -> Keys:
    keys: Keys = {
        "rollout.prompts": batch.prompts,
        "rollout.group_size": recipe.num_generations,
        "optimizer.minibatches": batch.minibatches,
        "optimizer.updates_per_step": recipe.num_iterations,
    }
    if recipe.max_steps > 0:
        return keys | {"steps": math.ceil(recipe.max_steps / batch.updates)}
    refuse({"The recipe trains for no steps. Set max_steps or num_train_epochs.": not recipe.num_train_epochs})
    return keys | {"epochs": recipe.num_train_epochs}


def decoding_keys(recipe: Recipe, section: str) -> Keys:
    keys: Keys = {"temperature": recipe.temperature, "top_p": recipe.top_p, "top_k": max(recipe.top_k or 0, 0)}
    if recipe.repetition_penalty != 1:
        window = (recipe.max_prompt_length or _LONG_PROMPT) + recipe.max_completion_length
        keys |= {"repetition_penalty": recipe.repetition_penalty, "penalty_window": window}
    return {f"{section}.{key}": value for key, value in keys.items()}


def sampling_keys(recipe: Recipe) -> Keys:
    return decoding_keys(recipe, "rollout") | {
        "rollout.max_new_tokens": recipe.max_completion_length,
        "rollout.max_prompt_tokens": recipe.max_prompt_length,
        "rollout.cut_off": "mask" if recipe.mask_truncated_completions else "grade",
    }


def loss_keys(recipe: Recipe) -> Keys:
    # bnpo takes the mean over the tokens of a micro-batch.
    is_one_sequence = recipe.loss_type == "bnpo" and recipe.per_device_train_batch_size == 1
    options = {
        "advantage_scale": recipe.scale_rewards,
        "aggregation": "sequence_mean" if is_one_sequence else _AGGREGATIONS.get(recipe.loss_type, "token_mean"),
        "ratio": "geometric" if recipe.importance_sampling_level == "sequence" else "token",
        "kl_weight": recipe.beta,
        # At a ratio of 1, the ratio times k3 has the gradient of k2.
        "kl_estimator": "k2" if recipe.beta and recipe.use_bias_correction_kl else "k3",
        **(_capped(recipe) if recipe.loss_type == "cispo" else _clipped(recipe)),
    }
    return {f"method.{name}": value for name, value in options.items()}


def _clipped(recipe: Recipe) -> Keys:
    high = recipe.epsilon if recipe.epsilon_high is None else recipe.epsilon_high
    if recipe.delta is not None and recipe.delta < 1 + high:
        raise no_counterpart({"delta": (recipe.delta, f"it works from 1 + epsilon_high = {1 + high:g} up")})
    return {"clip_low": recipe.epsilon, "clip_high": high, "dual_clip": recipe.delta}


def _capped(recipe: Recipe) -> Keys:
    cap = 5.0 if recipe.epsilon_high is None else recipe.epsilon_high
    if recipe.importance_sampling_level == "sequence":
        raise no_counterpart({"importance_sampling_level": ("sequence", "with loss_type=cispo")})
    if cap < 1:
        raise no_counterpart({"epsilon_high": (cap, "for cispo it is the cap itself, and works from 1 up")})
    return {"objective": "capped", "clip_low": 1.0, "clip_high": cap - 1}


def optimizer_keys(recipe: Recipe, batch: Batch) -> Keys:
    keys: Keys = {"learning_rate": recipe.learning_rate}
    keys["max_grad_norm"] = recipe.max_grad_norm if (recipe.max_grad_norm or 0) > 0 else None
    if recipe.optim in _ADAMW.split():
        keys |= {"beta1": recipe.adam_beta1, "beta2": recipe.adam_beta2}
    elif recipe.optim == "sgd":
        keys |= {"name": "sgd", "beta1": 0.0}
    elif recipe.optim == "adafactor":
        keys |= {"name": "adafactor"}
    else:
        advice = "AdamW, sgd and adafactor work, and optimizer.name takes any optax transformation"
        raise no_counterpart({"optim": (recipe.optim, advice)})
    if recipe.weight_decay:
        has_lora = recipe.use_peft or recipe.peft_config is not None  # It trains no norms.
        keys |= {"weight_decay": recipe.weight_decay, "decay_norms": has_lora}
    keys |= _warmup(recipe, batch) | _decay(recipe)
    return {f"optimizer.{key}": value for key, value in keys.items()}


def _warmup(recipe: Recipe, batch: Batch) -> Keys:
    if recipe.lr_scheduler_type == "constant":  # In transformers it has no warmup, whatever is asked.
        return {}
    if recipe.warmup_steps >= 1:
        return {"warmup_steps": math.ceil(int(recipe.warmup_steps) / batch.updates)}
    share = recipe.warmup_steps or recipe.warmup_ratio
    return {"warmup_share": share} if share else {}


def _decay(recipe: Recipe) -> Keys:
    kind, floor = recipe.lr_scheduler_type, 0.0
    options = {key: value for key, value in (recipe.lr_scheduler_kwargs or {}).items() if value is not None}
    if kind.startswith("cosine") and options.get("num_cycles") == 0.5:
        del options["num_cycles"]
    if kind == "cosine_with_min_lr":
        given = options.keys() & {"min_lr", "min_lr_rate"}
        peak = recipe.learning_rate if "min_lr" in given else 1
        lowest = options.pop(given.pop()) if len(given) == 1 else None
        if not isinstance(lowest, int | float) or not 0 <= lowest <= peak:
            raise UserError(
                "For cosine_with_min_lr, the recipe's lr_scheduler_kwargs needs either min_lr_rate, from 0 to 1, or "
                "min_lr, up to learning_rate."
            )
        floor = lowest and lowest / peak
    if options:
        raise no_counterpart({"lr_scheduler_kwargs": (options, f"with lr_scheduler_type={kind}")})
    if kind.startswith("constant"):
        return {}
    return {"schedule": "linear" if kind == "linear" else "cosine", "decay_to_end": True, "final_fraction": floor}


def _interval(recipe: Recipe, batch: Batch, strategy: str, steps: float | None) -> int | None:
    """In our steps. None where it depends on the size of the data, which has not been read yet."""
    if strategy == "no":
        return 0
    if strategy != "steps" or not steps or (steps < 1 and recipe.max_steps <= 0):
        return None
    return math.ceil((steps if steps >= 1 else steps * recipe.max_steps) / batch.updates)


def checkpoint_keys(recipe: Recipe, batch: Batch) -> Keys:
    keys: Keys = {}
    if (every := _interval(recipe, batch, recipe.save_strategy, recipe.save_steps)) is not None:
        keys["every"] = every
    if recipe.save_total_limit:
        keys["keep"] = recipe.save_total_limit
    elif every:
        keys["keep_every"] = every
    if recipe.load_best_model_at_end or recipe.save_strategy == "best":
        if recipe.metric_for_best_model not in ("reward", "eval_reward"):
            name = "load_best_model_at_end" if recipe.load_best_model_at_end else "save_strategy"
            raise no_counterpart({name: (getattr(recipe, name), "it works with metric_for_best_model=eval_reward")})
        keys["keep_best"] = "eval/reward"
    return {f"checkpoint.{key}": value for key, value in keys.items()}


def evaluation_keys(recipe: Recipe, batch: Batch) -> Keys:
    """TRL samples as it does in training."""
    return decoding_keys(recipe, "eval") | {
        "eval.every": _interval(recipe, batch, recipe.eval_strategy, recipe.eval_steps or _EVAL_STEPS) or 0,
        "eval.samples": recipe.num_generations_eval or recipe.num_generations,
    }
