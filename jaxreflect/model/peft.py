"""LoRA adapters in the format of the PEFT library: merging one into a base model's tensors, and writing ours."""

import dataclasses
import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from jaxreflect.errors import UserError
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params
from jaxreflect.model.vision.parameters import with_present_names
from jaxreflect.model.weights import (
    FLOATS,
    Tensors,
    decoder_root,
    on_this_host,
    open_tensors,
    tensor_names,
    text_tensors,
)

CONFIG, WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
FILES = (CONFIG, WEIGHTS, "adapter_model.bin")

_PREFIX = "base_model.model."
_FACTORS = {"lora_a": "lora_A.weight", "lora_b": "lora_B.weight"}
_VOCABULARY = (".embed_tokens.weight", "lm_head.weight")
_UNTIE = (
    "In transformers, give the base's lm_head a copy of its weight and set tie_word_embeddings=False. "
    "Then add the adapter, call merge_and_unload(), and load the result."
)
_MERGE = "Merge it into its base with PEFT's merge_and_unload(), and save that in a new folder."
# These fields are honoured, or matter only in training, or choose the modules, which the stored tensors show too.
_KNOWN = (
    "base_model_name_or_path r lora_alpha use_rslora rank_pattern alpha_pattern target_modules exclude_modules "
    "layers_to_transform layers_pattern modules_to_save bias lora_dropout inference_mode fan_in_fan_out auto_mapping "
    "peft_version megatron_core qalora_group_size eva_config ensure_weight_tying runtime_config"
)
# Any other field has to be off, or have one of these values. Initialisations such as PiSSA also change the base.
_ALLOWED: dict[str, list[Any]] = {
    "peft_type": ["LORA"],
    "task_type": ["CAUSAL_LM"],
    "revision": ["main"],
    "init_lora_weights": [True, "gaussian", "eva", "orthogonal"],
}


@dataclasses.dataclass(frozen=True)
class Adapter:
    """A folder's adapter_config.json."""

    name: str
    config: Mapping[str, Any]

    @property
    def base(self) -> str:
        return str(self.config["base_model_name_or_path"])

    def refusal(self, reason: str) -> UserError:
        return UserError(f"Cannot use the PEFT adapter ({CONFIG}) in {self.name!r}: {reason}")

    def _for_module(self, module: str, patterns: str, default: str) -> Any:
        """The first pattern that matches the end of the module's name wins."""
        matching = (
            value for key, value in (self.config.get(patterns) or {}).items() if re.match(rf"(.*\.)?({key})$", module)
        )
        return next(matching, self.config.get(default, 8))

    def rank(self, module: str) -> int:
        return int(self._for_module(module, "rank_pattern", "r"))

    def scale(self, module: str) -> float:
        alpha = self._for_module(module, "alpha_pattern", "lora_alpha")
        return float(alpha / self.rank(module) ** (0.5 if self.config.get("use_rslora") else 1))


def read_adapter(name: str, content: bytes) -> Adapter:
    """Refuses, by the field's name, whatever would make PEFT compute something other than plain LoRA."""
    try:
        adapter = Adapter(name, dict(json.loads(content)))
    except (ValueError, TypeError) as error:
        raise Adapter(name, {}).refusal(f"the file is not a JSON object ({error}). Copy it again.") from None
    config = adapter.config
    for key in sorted(config, key=lambda key: key != "peft_type"):
        if config[key] and key not in _KNOWN.split() and config[key] not in _ALLOWED.get(key, ()):
            raise adapter.refusal(f"{key}={config[key]!r:.60} is not supported. {_MERGE}")
    if not config.get("base_model_name_or_path"):
        raise adapter.refusal("it names no base model. Set base_model_name_or_path to a hub id or a model folder.")
    for key, patterns in (("r", "rank_pattern"), ("lora_alpha", "alpha_pattern")):
        try:
            values = [config.get(key, 8), *(config.get(patterns) or {}).values()]
            adapter._for_module("", patterns, key)
        except (AttributeError, re.error):
            raise adapter.refusal(f"{patterns} must map regular expressions to numbers.") from None
        if not all(isinstance(value, int | float) and value >= (key == "r") for value in values):
            raise adapter.refusal(f"{key} and the values of {patterns} must be positive numbers.")
    return adapter


@dataclasses.dataclass(frozen=True)
class _Merged:
    """`weight + scale * up @ down` in float32, computed only where it is sliced."""

    weight: Any
    down: Any
    up: Any
    scale: float

    def __getitem__(self, index: tuple[slice, slice]) -> np.ndarray:
        rows, columns = index
        parts = self.weight[index], self.up[rows, :], self.down[:, columns]
        weight, up, down = (np.asarray(part, np.float32) for part in parts)
        return weight + self.scale * (up @ down)


def merged(base: Tensors, folder: Path, adapter: Adapter, arch: Architecture, with_vision: bool) -> Tensors:
    """The checked tensors `base`, with the adapter in `folder` applied. Every tensor of the adapter must be used."""
    stored = {name.removeprefix(_PREFIX): tensor for name, tensor in open_tensors(folder, WEIGHTS).items()}
    # Patterns match the names that PEFT saw, which differ from ours under a vision tower.
    names = {name: name for name in stored}
    names = dict(text_tensors(names)) if with_vision else dict(with_present_names(arch.vision, names))
    if not names:
        raise adapter.refusal(f"{WEIGHTS} has no tensors for the language model. Save the adapter again.")
    tensors = dict(base)

    def checked(name: str, shape: tuple[int, ...]) -> Any:
        if name not in names:
            raise adapter.refusal(f"{WEIGHTS} lacks the tensor {name}. Save the adapter again.")
        tensor = stored[names[name]]
        if tensor.shape != shape or tensor.kind not in FLOATS:
            raise adapter.refusal(
                f"its tensor {name} is {tensor.kind} {tensor.shape}, where its config and its base {adapter.base!r} "
                f"call for floats {shape}. Check base_model_name_or_path. If the vocabulary was resized: {_MERGE}"
            )
        return tensor

    # Whole tensors, as of modules_to_save or trained biases, come first, since an adapter may apply on top of one.
    for name in sorted(names, key=lambda name: ".lora_" in name):
        module, _, factor = name.partition(".lora_")
        target = f"{module}.weight" if factor else name.replace(".base_layer.", ".")
        if arch.tied and target.endswith(_VOCABULARY):
            raise adapter.refusal(
                f"it holds tensors for {target}, and its base ties the embedding to the head. {_UNTIE}"
            )
        if factor and (f"lora_{factor}" not in _FACTORS.values()):
            raise adapter.refusal(f"its tensor {name} is not supported. {_MERGE}")
        if target not in base or (factor and len(base[target].shape) != 2):
            raise adapter.refusal(
                f"its base {adapter.base!r} has no place for the tensor {name}. Check base_model_name_or_path."
            )
        if not factor:
            tensors[target] = checked(name, base[target].shape)
        elif not isinstance(tensors[target], _Merged):
            (outputs, inputs), seen_as = base[target].shape, names[name].partition(".lora_")[0]
            down = checked(f"{module}.{_FACTORS['lora_a']}", (adapter.rank(seen_as), inputs))
            up = checked(f"{module}.{_FACTORS['lora_b']}", (outputs, adapter.rank(seen_as)))
            tensors[target] = _Merged(tensors[target], down, up, adapter.scale(seen_as))
    return tensors


def adapter_files(adapters: Params, arch: Architecture, base: str, dtype: str) -> Iterator[tuple[str, bytes]]:
    """The files that PEFT loads. The config comes last, since it marks the folder as an adapter."""
    assert arch.lora is not None
    tensors = {}
    for path, stack in jax.tree.leaves_with_path(adapters):
        for name, factor in zip(tensor_names(path, arch), on_this_host(stack, dtype), strict=True):
            tensors[f"{_PREFIX}{name.rpartition('.')[0]}.{_FACTORS[path[-1].key]}"] = factor
    yield WEIGHTS, safetensors.numpy.save(tensors, {"format": "pt"})
    alpha, targets = arch.lora.alpha, arch.adapted_modules
    pattern = rf"{re.escape(decoder_root(arch))}\..*\.({'|'.join(targets)})"  # A tower has modules of the same names.
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": arch.lora.rank,
        "lora_alpha": int(alpha) if alpha == int(alpha) else alpha,
        "target_modules": pattern if arch.vision else targets,
        "lora_dropout": 0.0,
        "bias": "none",
        "inference_mode": True,
    }
    yield CONFIG, json.dumps(config, indent=2).encode()
