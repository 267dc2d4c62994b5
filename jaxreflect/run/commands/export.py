"""The command `export`, which writes a trained model as a Hugging Face folder, or its adapters as a PEFT folder."""

import contextlib
import dataclasses
import functools
import itertools
import json
import logging
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxreflect import files
from jaxreflect.engine.mesh import MeshConfig, make_mesh, param_shardings
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model import hub, lora, peft
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params, param_shapes
from jaxreflect.model.remote import is_remote
from jaxreflect.model.source import Source, open_model, stored_tensors
from jaxreflect.model.vision.config import FROZEN, TRAINED
from jaxreflect.model.weights import read_params, tensor_files, tensor_shapes
from jaxreflect.run import models, stored_memory
from jaxreflect.run.storage import memory_copy
from jaxreflect.run.storage.addresses import Address, find_run
from jaxreflect.run.storage.checkpoints import Checkpoints
from jaxreflect.run.storage.history import History

logger = logging.getLogger(__name__)


def export(
    workdir: str | os.PathLike[str],
    out: str | os.PathLike[str],
    dtype: str = "float32",
    *,
    adapter: bool = False,
    memory: bool = True,
) -> files.Location:
    """Writes a run's checkpoint to the new folder `out`, with any adapters merged. Either may be gs://.

    `workdir` is RUN for the newest checkpoint, RUN@STEP or RUN@best. With `:NAME` after it, another trained model
    than the policy is written. One with a scalar head becomes a sequence classifier with one label.
    `dtype` is float32, which is exact, or bfloat16, which halves the size and can round small updates away.
    With `adapter`, only a LoRA run's adapters and tokenizer are written, in PEFT's format.
    With `memory`, what the method remembers is written too. For a model behind an endpoint, that is all.
    """
    if dtype not in ("float32", "bfloat16"):
        raise UserError(f"dtype must be float32 or bfloat16, not {dtype!r}.")
    address, target = find_run(workdir), files.locate(out)
    if address is None:
        raise UserError(f"{workdir} is not a run directory: it has no config.json from jaxreflect train.")
    with files.explained("write", target):
        if files.names(target) or files.is_file(target):
            raise UserError(f"{out} already exists. Choose a new or empty folder.")
    remembered = stored_memory.of_checkpoint(address) if memory and address.model == POLICY else None
    learnt = remembered.as_files() if remembered and remembered.is_used else {}
    if learnt:
        memory_copy.warn_if_edited(address.run, f"copy it into {out} afterwards")
    if learnt and is_remote(address.stored["model"]["name"]) and not adapter:
        with files.explained("write", target):
            _write_folder(target, learnt.items())
        return target
    source = models.open_checkpoint(address)
    base = open_model(str(address.run.model)).arch
    arch = models.stored_architecture(address, base)
    small = learnt | _small_files(source, dtype)
    if adapter:
        contents = _adapter_files(address, dataclasses.replace(arch, scalar_head=base.scalar_head), small, dtype)
        with files.explained("write", target):
            _write_folder(target, contents)
        return target
    with _parameters(address, arch, base, source.arch) as params, files.explained("write", target):
        _write_folder(target, itertools.chain(tensor_files(params, source.arch, dtype), small.items()))
    return target


def _small_files(source: Source, dtype: str) -> dict[str, bytes]:
    """The model's files other than its weights. config.json comes last, since it marks the folder as a model."""
    config = json.loads(source.files["config.json"]) | {"tie_word_embeddings": source.arch.tied}
    config |= {"dtype": dtype, "torch_dtype": dtype}  # The names in transformers 5 and 4.
    generation = json.loads(source.files.get("generation_config.json", b"{}"))
    generation.pop("_from_model_config", None)  # Would let config.json override the stop tokens.
    generation["eos_token_id"] = list(source.tokenizer().stop_ids)
    changed = {"generation_config.json": generation, "config.json": config}
    kept = {name: content for name, content in source.files.items() if name not in changed}
    return kept | {name: json.dumps(value, indent=2).encode() for name, value in changed.items()}


def _adapter_files(
    address: Address, arch: Architecture, small: dict[str, bytes], dtype: str
) -> list[tuple[str, bytes]]:
    if not arch.lora:
        raise UserError(
            f"The run in {address.run.path} trained all weights (lora.rank=0), so it has no adapter. Export it "
            "without that option."
        )
    if address.gives_scores:
        raise UserError("An adapter's folder has no place for a scalar head. Export the model without that option.")
    shardings = param_shardings(make_mesh(MeshConfig(), arch), arch)
    with Checkpoints(address.run, step=address.step) as checkpoints:
        adapters = checkpoints.restore_model(
            lora.trainable(param_shapes(arch)), lora.trainable(shardings), address.model
        )
    # With a config.json, transformers would look for a whole model in the folder.
    tokenizer = [(name, content) for name, content in small.items() if name != "config.json"]
    return [*tokenizer, *peft.adapter_files(adapters, arch, _base_name(address, arch), dtype)]


def _base_name(address: Address, arch: Architecture) -> str:
    """The model that the run began from, if transformers still finds it under that name. Otherwise the run's copy."""
    name, copy = address.stored["model"]["name"], address.run.model
    if not hub.is_built_in(name) and not files.in_bucket(name):
        as_launched = Path(History.of(address.stored).folder or "", name)
        name = str(as_launched) if as_launched.is_dir() else name
        with contextlib.suppress(UserError), hub.fetch(name, ["config.json", peft.CONFIG]) as folder:
            is_same = files.read(folder / "config.json") == files.read(copy / "config.json")
            if is_same and not (folder / peft.CONFIG).exists():
                if not hub.is_folder(name):
                    return str(name)
                if _same_weights(name, str(copy), dataclasses.replace(arch, lora=None)):
                    return str(folder.resolve())
    place = str(copy if files.in_bucket(copy) else Path(str(copy)).resolve())
    logger.warning(
        "transformers cannot load this run's base as %r, so the adapter names the run's copy of it. Keep %s, or "
        "move it and change base_model_name_or_path in %s",
        *(name, place, peft.CONFIG),
    )
    return place


def _same_weights(first: str, second: str, arch: Architecture) -> bool:
    with stored_tensors(first, arch) as ours, stored_tensors(second, arch) as theirs:
        pairs = ([np.asarray(it[name][:], np.float32) for it in (ours, theirs)] for name in tensor_shapes(arch))
        return all(np.array_equal(one, other) for one, other in pairs)


@dataclasses.dataclass(frozen=True)
class _LazyParameter:
    """A parameter that is loaded when it is indexed."""

    size: int
    load: Callable[[], jax.Array]

    def __getitem__(self, index: Any) -> jax.Array:
        return self.load()[index]


@contextlib.contextmanager
def _parameters(address: Address, arch: Architecture, plain: Architecture, written: Architecture) -> Iterator[Params]:
    """The parameters of `written`, from a checkpoint of `arch` over the base `plain`, with adapters merged.

    They are loaded on demand, and only the last one used stays in memory.
    """
    shapes, shardings = param_shapes(arch), param_shardings(make_mesh(MeshConfig(), plain), arch)

    def only(tree: Params, path: tuple[str, ...]) -> Params:
        return unflatten_dict({path: flatten_dict(tree)[path]})

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(Checkpoints(address.run, step=address.step))
        has_weights = checkpoints.has_weights
        if arch.has_frozen_weights or not has_weights:
            base = stack.enter_context(stored_tensors(str(address.run.model), plain))
        if arch.lora:
            adapters = flatten_dict(
                checkpoints.restore_model(lora.trainable(shapes), lora.trainable(shardings), address.model)
            )

        @functools.lru_cache(maxsize=1)
        def load(path: tuple[str, ...]) -> jax.Array:
            if not has_weights or (path[0] == FROZEN and FROZEN in shapes):
                return flatten_dict(read_params(base, plain, only(models.with_tower_as(FROZEN, shardings), path)))[path]
            path = (TRAINED, *path[1:]) if path[0] == FROZEN else path
            if not arch.lora or path[0] == lora.SCALAR_HEAD:
                stored = checkpoints.restore_model(only(shapes, path), only(shardings, path), address.model)
                return flatten_dict(stored)[path]
            factors = {key: leaf for key, leaf in adapters.items() if (*key[:-1], "weight") == path}
            adapted = lora.combine(read_params(base, plain, only(shardings, path)), unflatten_dict(factors))
            return flatten_dict(lora.merge(adapted, arch.lora))[path]

        sizes = {path: leaf.size for path, leaf in flatten_dict(param_shapes(written)).items()}
        yield unflatten_dict(
            {path: _LazyParameter(size, functools.partial(load, path)) for path, size in sizes.items()}
        )


def _write_folder(target: files.Location, contents: Iterable[tuple[str, bytes]]) -> None:
    """On a disk the folder appears whole or not at all. In a bucket, it is a model once its last file is there."""
    if files.in_bucket(target):
        for name, content in contents:
            files.write(target / name, content)
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        for name, content in contents:
            files.write(Path(scratch, "model", name), content)
        Path(scratch, "model").replace(target)
