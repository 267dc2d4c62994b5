"""The command `export`, which writes a trained model as a Hugging Face folder without loading all of it at once."""

import contextlib
import dataclasses
import functools
import itertools
import json
import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxreflect import files
from jaxreflect.engine.mesh import MeshConfig, make_mesh, param_shardings
from jaxreflect.errors import UserError
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params, param_shapes
from jaxreflect.model.source import Source, stored_tensors
from jaxreflect.model.weights import read_params, tensor_files
from jaxreflect.options import build
from jaxreflect.run import models
from jaxreflect.run.storage.addresses import Address, find_run
from jaxreflect.run.storage.checkpoints import Checkpoints


def export(workdir: str | os.PathLike[str], out: str | os.PathLike[str], dtype: str = "float32") -> files.Location:
    """Writes a run's checkpoint to the new folder `out`, with any adapters merged. Either may be gs://.

    `workdir` is RUN for the newest checkpoint, RUN@STEP or RUN@best.
    `dtype` is float32, which is exact, or bfloat16, which halves the size and can round small updates away.
    """
    if dtype not in ("float32", "bfloat16"):
        raise UserError(f"dtype must be float32 or bfloat16, not {dtype!r}.")
    address, target = find_run(workdir), files.locate(out)
    if address is None:
        raise UserError(f"{workdir} is not a run directory: it has no config.json from jaxreflect train.")
    with files.explained("write", target):
        if files.names(target) or files.is_file(target):
            raise UserError(f"{out} already exists. Choose a new or empty folder.")
    source = models.open_checkpoint(address)
    arch = models.adapted(source.arch, build(lora.Lora, address.stored.get("lora", {})))
    small = _small_files(source, dtype)
    with _parameters(address, arch) as params, files.explained("write", target):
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


@dataclasses.dataclass(frozen=True)
class _LazyParameter:
    """A parameter that is loaded when it is indexed."""

    size: int
    load: Callable[[], jax.Array]

    def __getitem__(self, index: Any) -> jax.Array:
        return self.load()[index]


@contextlib.contextmanager
def _parameters(address: Address, arch: Architecture) -> Iterator[Params]:
    """The policy's parameters, with adapters merged, loaded on demand. Only the last one used stays in memory."""
    plain = dataclasses.replace(arch, lora=None)
    shapes, shardings = param_shapes(arch), param_shardings(make_mesh(MeshConfig(), plain), arch)

    def only(tree: Params, path: tuple[str, ...]) -> Params:
        return unflatten_dict({path: flatten_dict(tree)[path]})

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(Checkpoints(address.run, step=address.step))
        if arch.lora:
            base = stack.enter_context(stored_tensors(str(address.run.model), plain))
            adapters = flatten_dict(checkpoints.restore_policy(lora.trainable(shapes), lora.trainable(shardings)))

        @functools.lru_cache(maxsize=1)
        def load(path: tuple[str, ...]) -> jax.Array:
            if not arch.lora:
                return flatten_dict(checkpoints.restore_policy(only(shapes, path), only(shardings, path)))[path]
            factors = {key: leaf for key, leaf in adapters.items() if (*key[:-1], "weight") == path}
            adapted = lora.combine(read_params(base, plain, only(shardings, path)), unflatten_dict(factors))
            return flatten_dict(lora.merge(adapted, arch.lora))[path]

        sizes = {path: leaf.size for path, leaf in flatten_dict(param_shapes(plain)).items()}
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
