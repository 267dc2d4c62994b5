"""Opens a model or a run directory, and puts it on the devices."""

import dataclasses
import functools
import json
import logging
from pathlib import Path
from typing import Any

import jax
import numpy as np

from jaxreflect.engine.config import EngineConfig
from jaxreflect.engine.mesh import MeshConfig, make_mesh, param_shardings
from jaxreflect.engine.programs import programs
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.methods.parts.roles import OTHER_MODELS_OPTIONS
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture, as_scoring, read_architecture, without_output_matrix
from jaxreflect.model.decoder import Params, held_dtype, narrowed, param_shapes
from jaxreflect.model.hub import BUILT_IN
from jaxreflect.model.lora import Lora
from jaxreflect.model.remote import is_remote
from jaxreflect.model.source import Source, open_model
from jaxreflect.model.template import turn
from jaxreflect.model.vision.config import FROZEN, TOWERS, TRAINED, option_names
from jaxreflect.options import build
from jaxreflect.rollout.endpoints import Endpoints
from jaxreflect.rollout.models import Model
from jaxreflect.rollout.remote import RemoteModel
from jaxreflect.run.settings import ModelConfig, Settings
from jaxreflect.run.storage.addresses import Address, find_run
from jaxreflect.run.xla.compile_cache import enable_compilation_cache as enable_compilation_cache

logger = logging.getLogger(__name__)

_SIZES = ("vocab_size", "width", "mlp_width", "layers", "heads", "kv_heads", "head_size", "tied", "experts")
_HARMLESS_RANK = 4096  # A rank up to this may exceed the width, since one config may serve models of many widths.


def stored_run(name: str) -> dict[str, Any] | None:
    """The stored config if the model name is a run directory or one of its checkpoints, else None."""
    return address.stored if (address := find_run(name)) else None


def sees(name: str, source: Source | None = None) -> bool:
    """Whether the model takes images. `source` saves opening it again."""
    return not is_remote(name) and bool((source or open_source(name)).arch.vision)


def open_source(name: str) -> Source:
    """Opens a hub id, a model or PEFT folder, or a checkpoint (see `addresses`). Adapters are merged."""
    if not name:
        raise UserError("Set model.name to a hub id, a model folder or a run directory.")
    if is_remote(name):
        raise UserError(f"{name} is behind an endpoint, and here a local model is needed.")
    if name in BUILT_IN and Path(name, "config.json").exists():
        logger.warning("%s is the built-in model. For the folder of that name, give ./%s", name, name)
    address = find_run(name)
    return dataclasses.replace(open_checkpoint(address), name=name) if address else open_model(name)


def stored_architecture(address: Address, base: Architecture) -> Architecture:
    """That of the run's checkpoints."""
    adapters, train_tower = (
        build(Lora, address.stored.get("lora", {})),
        address.stored["model"].get("train_tower", False),
    )
    return adapted(base, adapters, any(address.scalar_heads.values()), train_tower)


def open_checkpoint(address: Address) -> Source:
    run = address.run
    if not run.has_checkpoint():
        raise UserError(f"The run in {run.path} has no checkpoint yet.")
    if is_remote(origin := address.stored["model"]["name"]):
        raise UserError(
            f"The run in {run.path} has no weights, since its model was {origin}. To go on from its memory, give "
            "that as model.name, and the run as method.memory_from."
        )
    run.check_model()
    source = open_model(str(run.model))
    arch, base = stored_architecture(address, source.arch), source
    if address.gives_scores:
        chat = source.tokenizer(chat=address.stored["model"]["chat"]).whole_chat([turn("user")], "?")
        config = as_scoring(json.loads(source.files["config.json"]), chat[-1])
        files = {**source.files, "config.json": json.dumps(config, indent=2).encode()}
        source = dataclasses.replace(source, files=files, arch=without_output_matrix(source.arch))

    def load(shardings: Params, dtype: str = "float32") -> Params:
        from jaxreflect.run.storage.checkpoints import Checkpoints  # Orbax takes seconds to import.

        def wanted(tree: Params) -> Params:
            """Without the head that this model does not use."""
            return {part: leaves for part, leaves in tree.items() if part in shardings or part == TRAINED}

        mesh = jax.tree.leaves(shardings)[0].mesh
        places = wanted(lora.trainable(param_shardings(mesh, arch)))
        shapes = jax.eval_shape(functools.partial(narrowed, dtype), wanted(lora.trainable(param_shapes(arch))))
        with Checkpoints(run, step=address.step) as checkpoints:
            if not checkpoints.has_weights:
                return base.load(shardings, dtype)
            trained = checkpoints.restore_model(shapes, places, address.model)
        if TRAINED in trained:
            return with_tower_as(FROZEN, trained)
        if arch.lora is None:
            return trained | (base.load({FROZEN: shardings[FROZEN]}) if arch.vision else {})
        merged = lora.merge(lora.combine(base.load(wanted(param_shardings(mesh, base.arch))), trained), arch.lora)
        return jax.device_put(narrowed(dtype, merged), shardings)

    return dataclasses.replace(source, load=load)


def with_tower_as(name: str, params: Params) -> Params:
    return {name if part in TOWERS else part: leaves for part, leaves in params.items()}


def adapted(
    arch: Architecture, config: Lora | None, scalar_head: bool = False, train_tower: bool = False
) -> Architecture:
    """With what a run adds to the model."""
    if train_tower:
        if not arch.vision:
            raise UserError("model.train_tower does nothing, since this model has no vision tower. Remove it.")
        if config and config.rank:
            raise UserError("model.train_tower needs lora.rank=0, since adapters leave the whole base frozen.")
        arch = dataclasses.replace(arch, vision=dataclasses.replace(arch.vision, trained=True))
    if config and config.rank > max(arch.width, _HARMLESS_RANK):
        raise UserError(
            f"lora.rank is {config.rank}, but the model is only {arch.width} wide, and a higher rank adds nothing. "
            "Usual ranks are 8 to 256, and 0 trains all weights."
        )
    return dataclasses.replace(
        arch, lora=config if config and config.rank else None, scalar_head=scalar_head or arch.scalar_head
    )


def require_writer(source: Source) -> None:
    if source.arch.scalar_head:
        raise UserError(
            f"{source.name} is a reward model or a critic, so it cannot write replies. To grade with it, set "
            "verifier=reward_model and give it as grading.reward_model."
        )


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


def configured(source: Source, config: ModelConfig) -> Source:
    """Puts `model.chat_template` and `image_options` among the model's files, where a run and its export find them."""
    source = source.with_image_options(config.image_options) if config.image_options else source
    if not config.chat_template:
        return source
    outranking = "chat_template.json" if source.arch.vision else None  # transformers' processors would prefer it.
    files = {name: content for name, content in source.files.items() if name != outranking}
    return dataclasses.replace(source, files=files | {"chat_template.jinja": config.chat_template.encode()})


def place(
    source: Source,
    config: ModelConfig,
    mesh: MeshConfig,
    engine: EngineConfig,
    adapters: Lora | None = None,
    *,
    scalar_head: bool = False,
) -> Model:
    """Builds the model's tokenizer and programs. Its weights are not loaded yet. Only training gives `adapters`."""
    if config.shape:
        _compare_shape(source, config)
    source = configured(source, config)
    tokenizer = source.tokenizer(chat=config.chat, template_options=config.template_options)
    tokenizer.warn_of_ignored(config.template_options)
    if (highest := tokenizer.highest_id()) >= source.arch.vocab_size:
        raise UserError(
            f"Cannot use the model {source.name!r}: its vocab_size is {source.arch.vocab_size}, but its tokenizer and "
            f"stop tokens have ids up to {highest}. Use the tokenizer that belongs to these weights."
        )
    arch = adapted(source.arch, adapters, scalar_head, config.train_tower and adapters is not None)
    return Model(tokenizer, programs(arch, make_mesh(mesh, source.arch), engine, mesh.sampler_tensor))


def place_helper(name: str, source: Source | None, settings: Settings, endpoints: Endpoints) -> Model:
    """One of a method's `other_models`. A model behind an endpoint has no `source`."""
    if source is None:
        return RemoteModel.at(endpoints, name)
    options = settings.model.image_options  # A teacher has to turn an image into the student's tokens.
    shared = options if source.arch.vision and options.keys() <= option_names(source.arch.vision) else {}
    config = ModelConfig(template_options=OTHER_MODELS_OPTIONS, image_options=shared)
    return place(source, config, settings.mesh, settings.engine)


def load_base(model: Model, source: Source) -> Params:
    """Loads the base weights, without LoRA adapters, onto the model's mesh."""
    arch = model.programs.arch
    params = source.load(param_shardings(model.programs.mesh, source.arch), held_dtype(arch))
    return with_tower_as(arch.vision.key, params) if arch.vision else params


def initial_params(model: Model, source: Source, seed: int) -> Params:
    """The base, with any new adapters and scalar head."""
    params, arch, shardings = load_base(model, source), model.programs.arch, model.programs.param_shardings
    if arch.scalar_head and lora.SCALAR_HEAD not in params:
        zeros = {"weight": np.zeros((1, arch.width), np.float32)}
        params |= {lora.SCALAR_HEAD: jax.device_put(zeros, shardings[lora.SCALAR_HEAD])}
    return lora.combine(params, lora.new_adapters(param_shapes(arch), shardings, seed)) if arch.lora else params


def with_weights(model: Model, source: Source) -> Model:
    return dataclasses.replace(model, weights={POLICY: load_base(model, source)})
