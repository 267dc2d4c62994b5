"""Writes a trained model as a Hugging Face folder."""

import json
import os
import tempfile
from pathlib import Path

from jaxreflect.engine.mesh import MeshConfig, make_mesh, param_shardings
from jaxreflect.errors import UserError
from jaxreflect.model.weights import write_tensors
from jaxreflect.run import models
from jaxreflect.run.directory import RunDirectory


def export(workdir: str | os.PathLike[str], out: str | os.PathLike[str], dtype: str = "float32") -> Path:
    """Writes the newest checkpoint of a run to the new folder `out`, with any adapters merged.

    `dtype` is float32, which is exact, or bfloat16, which halves the size and can round small updates away.
    """
    if dtype not in ("float32", "bfloat16"):
        raise UserError(f"dtype must be float32 or bfloat16, not {dtype!r}.")
    if RunDirectory(workdir).stored() is None:
        raise UserError(f"{workdir} is not a run directory: it has no config.json from jaxreflect train.")
    target = RunDirectory(out).path
    if target.exists() and (target.is_file() or any(target.iterdir())):
        raise UserError(f"{out} already exists. Choose a new or empty folder.")
    source = models.open_source(os.fspath(workdir))

    config = json.loads(source.files["config.json"]) | {"tie_word_embeddings": source.arch.tied}
    config |= {"dtype": dtype, "torch_dtype": dtype}  # The names in transformers 5 and 4.
    generation = json.loads(source.files.get("generation_config.json", b"{}"))
    generation.pop("_from_model_config", None)  # Would let config.json override the stop tokens.
    generation["eos_token_id"] = list(source.tokenizer().stop_ids)
    changed = {"config.json": config, "generation_config.json": generation}
    files = {**source.files, **{name: json.dumps(value, indent=2).encode() for name, value in changed.items()}}

    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        # The folder appears whole or not at all.
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
            folder = Path(scratch, "model")
            folder.mkdir()
            params = source.load(param_shardings(make_mesh(MeshConfig(), source.arch), source.arch))
            write_tensors(folder, params, source.arch, dtype)
            for name, content in files.items():
                (folder / name).write_bytes(content)
            folder.replace(target)
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror or error}.") from None
    return target
