"""A recipe's LoRA settings, from PEFT's LoraConfig or from the fields of TRL's ModelConfig."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, get_args

from jaxreflect.errors import UserError
from jaxreflect.model.lora import Target
from jaxreflect.run.recipes.fields import Recipe, checked, no_counterpart

# A LoraConfig's field, its name in a recipe, and PEFT's default.
_PEFT_FIELDS = {
    "r": ("lora_r", 8),
    "lora_alpha": ("lora_alpha", 8),
    "lora_dropout": ("lora_dropout", 0.0),
    "target_modules": ("lora_target_modules", None),
    "use_rslora": ("use_rslora", False),
}
_PEFT_IGNORED = """
    task_type auto_mapping peft_version base_model_name_or_path revision inference_mode megatron_core
    qalora_group_size runtime_config
"""
_PEFT_HARMLESS = {"peft_type": "LORA", "bias": "none", "init_lora_weights": True}  # Any other field must be empty.


def lora_keys(recipe: Recipe) -> dict[str, Any]:
    if recipe.peft_config is None and not recipe.use_peft:
        return {}
    lora = recipe if recipe.peft_config is None else _from_peft(recipe.peft_config)
    if lora.lora_dropout and not recipe.disable_dropout:
        raise UserError(
            f"The recipe's lora_dropout is {lora.lora_dropout}{', which is the default' * (lora.lora_dropout == 0.05)}"
            ", but adapters have no dropout here. Set lora_dropout to 0."
        )
    alpha = lora.lora_alpha * (math.sqrt(lora.lora_r) if lora.use_rslora else 1)  # rsLoRA scales by alpha / sqrt(r).
    return {"lora.rank": lora.lora_r, "lora.alpha": alpha, "lora.targets": _targets(lora.lora_target_modules)}


def _from_peft(config: Any) -> Recipe:
    if dataclasses.is_dataclass(config):
        config = {field.name: getattr(config, field.name, None) for field in dataclasses.fields(config)}
    if not isinstance(config, Mapping):
        raise UserError(f"peft_config must be a LoraConfig or a dict of its fields, not {type(config).__name__}.")
    for name, value in config.items():
        is_known = name in _PEFT_FIELDS or name in _PEFT_IGNORED.split()
        is_off = value in (None, {}, []) or value is False
        if not is_known and (value != _PEFT_HARMLESS[name] if name in _PEFT_HARMLESS else not is_off):
            raise no_counterpart({f"peft_config.{name}": (value, "")})
    return checked({field: config.get(name, default) for name, (field, default) in _PEFT_FIELDS.items()})


def _targets(modules: Any) -> tuple[str, ...]:
    if not modules:
        return "q_proj", "v_proj"  # PEFT's default for each architecture that we have.
    given = modules if isinstance(modules, list | tuple | set) else str(modules).strip("()[]").split(",")
    names, known = {str(name).strip(" '\"") for name in given}, get_args(Target)
    if names == {"all-linear"}:
        return known
    if others := names.difference(known):
        raise UserError(f"The recipe's LoRA target {min(others)!r} is not all-linear or one of {', '.join(known)}.")
    return tuple(name for name in known if name in names)  # PEFT holds a set, whose order differs between launches.
