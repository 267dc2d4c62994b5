"""Opens a model or a run directory, and puts it on the devices."""

import dataclasses
import functools
import logging
from pathlib import Path
from typing import Any

import jax

from jaxreflect.engine.config import EngineConfig
from jaxreflect.engine.mesh import MeshConfig, make_mesh, param_shardings
from jaxreflect.engine.programs import programs
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture, read_architecture
from jaxreflect.model.decoder import Params, held_dtype, narrowed, param_shapes
from jaxreflect.model.hub import BUILT_IN
from jaxreflect.model.lora import Lora
from jaxreflect.model.source import Source, open_model
from jaxreflect.options import build
from jaxreflect.rollout.models import Model
from jaxreflect.run.settings import ModelConfig
from jaxreflect.run.storage.addresses import Address, find_run
from jaxreflect.run.xla.compile_cache import enable_compilation_cache as enable_compilation_cache

logger = logging.getLogger(__name__)

_SIZES = ("vocab_size", "width", "mlp_width", "layers", "heads", "kv_heads", "head_size", "tied")
_HARMLESS_RANK = 4096  # A rank up to this may exceed the width, since one config may serve models of many widths.


def stored_run(name: str) -> dict[str, Any] | None:
    """The stored config if the model name is a run directory or one of its checkpoints, else None."""
    return address.stored if (address := find_run(name)) else None


def open_source(name: str) -> Source:
    """Opens a hub id, a model or PEFT folder, or a checkpoint (RUN, RUN@STEP, RUN@best). Adapters are merged."""
    if not name:
        raise UserError("Set model.name to a hub id, a model folder or a run directory.")
    if name in BUILT_IN and Path(name, "config.json").exists():
        logger.warning("%s is the built-in model. For the folder of that name, give ./%s", name, name)
    address = find_run(name)
    return dataclasses.replace(open_checkpoint(address), name=name) if address else open_model(name)


def open_checkpoint(address: Address) -> Source:
    run, stored = address.run, address.stored
    if not run.has_checkpoint():
        raise UserError(f"The run in {run.path} has no checkpoint yet.")
    run.check_model()
    source = open_model(str(run.model))
    arch = adapted(source.arch, build(Lora, stored.get("lora", {})))

    def load(shardings: Params, dtype: str = "float32") -> Params:
        from jaxreflect.run.storage.checkpoints import Checkpoints  # Orbax takes seconds to import.

        places = param_shardings(jax.tree.leaves(shardings)[0].mesh, arch)
        shapes = jax.eval_shape(functools.partial(narrowed, dtype), lora.trainable(param_shapes(arch)))
        with Checkpoints(run, step=address.step) as checkpoints:
            trained = checkpoints.restore_policy(shapes, lora.trainable(places))
        if arch.lora is None:
            return trained
        merged = lora.merge(lora.combine(source.load(shardings), trained), arch.lora)
        return jax.device_put(narrowed(dtype, merged), shardings)

    return dataclasses.replace(source, load=load)


def adapted(arch: Architecture, config: Lora | None) -> Architecture:
    if config and config.rank > max(arch.width, _HARMLESS_RANK):
        raise UserError(
            f"lora.rank is {config.rank}, but the model is only {arch.width} wide, and a higher rank adds nothing. "
            "Usual ranks are 8 to 256, and 0 trains all weights."
        )
    return dataclasses.replace(arch, lora=config if config and config.rank else None)


def _compare_shape(source: Source, config: ModelConfig) -> None:
    try:
        planned = read_architecture(config.shape)
    except UserError as error:
        raise UserError(f"Cannot use model.shape: {error}") from None
    sizes = ((name, getattr(planned, name), getattr(source.arch, name)) for name in _SIZES)
    if differences := [f"{name} is {real}, not {given}" for name, given, real in sizes if given != real]:
        logger.warning(
            "model.shape does not match %s, so `plan` described another model: %s. Correct model.shape, or empty it",
            source.name,
            "; ".join(differences),
        )


def with_template(source: Source, config: ModelConfig) -> Source:
    """Puts `model.chat_template` among the model's files, where a run and its export find it."""
    if not config.chat_template:
        return source
    return dataclasses.replace(source, files={**source.files, "chat_template.jinja": config.chat_template.encode()})


def place(
    source: Source, config: ModelConfig, mesh: MeshConfig, engine: EngineConfig, adapters: Lora | None = None
) -> Model:
    """Builds the model's tokenizer and programs. Its weights are not loaded yet."""
    if config.shape:
        _compare_shape(source, config)
    tokenizer = with_template(source, config).tokenizer(chat=config.chat, template_options=config.template_options)
    tokenizer.warn_of_ignored(config.template_options)
    if (highest := tokenizer.highest_id()) >= source.arch.vocab_size:
        raise UserError(
            f"Cannot use the model {source.name!r}: its vocab_size is {source.arch.vocab_size}, but its tokenizer and "
            f"stop tokens have ids up to {highest}. Use the tokenizer that belongs to these weights."
        )
    return Model(
        tokenizer, programs(adapted(source.arch, adapters), make_mesh(mesh, source.arch), engine, mesh.sampler_tensor)
    )


def load_base(model: Model, source: Source) -> Params:
    """Loads the base weights, without LoRA adapters, onto the model's mesh."""
    return source.load(param_shardings(model.programs.mesh, source.arch), held_dtype(model.programs.arch))


def with_weights(model: Model, source: Source) -> Model:
    return dataclasses.replace(model, weights={POLICY: load_base(model, source)})
