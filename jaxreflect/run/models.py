"""Opens a model or a run directory, and puts it on the devices."""

import dataclasses
import os
from pathlib import Path

import jax

from jaxreflect.engine.mesh import MeshConfig, make_mesh, param_shardings
from jaxreflect.engine.programs import EngineConfig, programs
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.methods.actor import Model
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params
from jaxreflect.model.lora import Lora
from jaxreflect.model.source import Source, open_model
from jaxreflect.options import build
from jaxreflect.run.directory import RunDirectory
from jaxreflect.run.settings import ModelConfig


def open_source(name: str) -> Source:
    """A hub id, a model folder, or the newest checkpoint of a run directory with any adapters merged."""
    if not name:
        raise UserError("Set model.name to a hub id, a model folder or a run directory.")
    run = RunDirectory(name)
    if (stored := run.stored()) is None:
        return open_model(name)
    if not run.has_checkpoint():
        raise UserError(f"The run in {name} has no checkpoint yet.")
    source = open_model(str(run.model))
    arch = adapted(source.arch, build(Lora, stored.get("lora", {})))

    def load(shardings: Params) -> Params:
        from jaxreflect.run.checkpoints import Checkpoints  # Orbax takes seconds to import.

        with Checkpoints(run.checkpoints) as checkpoints:
            trained = checkpoints.restore_policy(arch, param_shardings(jax.tree.leaves(shardings)[0].mesh, arch))
        if arch.lora is None:
            return trained
        return jax.device_put(lora.merge(lora.combine(source.load(shardings), trained), arch.lora), shardings)

    return dataclasses.replace(source, name=name, load=load)


def adapted(arch: Architecture, config: Lora | None) -> Architecture:
    return dataclasses.replace(arch, lora=config if config and config.rank else None)


def place(
    source: Source, config: ModelConfig, mesh: MeshConfig, engine: EngineConfig, adapters: Lora | None = None
) -> Model:
    """The model's tokenizer and programs, still without weights."""
    tokenizer = source.tokenizer(chat=config.chat, template_options=config.template_options)
    return Model(tokenizer, programs(adapted(source.arch, adapters), make_mesh(mesh, source.arch), engine))


def load_base(model: Model, source: Source) -> Params:
    """The source's own weights, without adapters, on the model's mesh."""
    return source.load(param_shardings(model.programs.mesh, source.arch))


def with_weights(model: Model, source: Source) -> Model:
    return dataclasses.replace(model, weights={POLICY: load_base(model, source)})


def enable_compilation_cache() -> None:
    """Keeps compiled programs between launches, unless the user has chosen a place of their own."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
        jax.config.update("jax_compilation_cache_dir", str(Path(home, "jaxreflect", "compiled")))
