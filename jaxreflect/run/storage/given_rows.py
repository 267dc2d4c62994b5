"""Keeps rows that were given in memory in the run directory, as `data/HASH/`. The config names them as `rows:HASH`."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from jaxreflect import files
from jaxreflect.errors import UserError
from jaxreflect.options import build
from jaxreflect.run.data_config import DataConfig
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.tasks.data import specs
from jaxreflect.tasks.data.rows import IMAGES, ROWS_NAME, Part, Rows


def _folder(run: RunDirectory, spec: str) -> files.Location:
    return run.path / "data" / spec.removeprefix("rows:")


def store(run: RunDirectory, config: DataConfig) -> None:
    """Writes the rows that `config` holds. That also mends a copy that is damaged."""

    def write(rows: Rows) -> None:
        for part in rows.parts():
            target, content = _folder(run, rows) / part.name, part.read_bytes()
            if files.read(target) != content:
                files.write(target, content)

    for spec in (config.train, *config.eval):
        for source in specs.sources_in(spec):
            if isinstance(source.source, Rows):
                run.change(functools.partial(write, source.source))


def restored(config: Mapping[str, Any], run: RunDirectory, find_verifier: Callable[[str], Any] = str) -> dict[str, Any]:
    """`config`, as nested dicts, in which each `rows:HASH` holds the rows that `run` has stored under that name.

    `find_verifier` turns the stored text of a source's verifier back into what it stands for.
    """

    def restore(source: specs.Source) -> specs.Source:
        if ROWS_NAME.fullmatch(source.source) and not isinstance(source.source, Rows):
            source = dataclasses.replace(source, source=_load(run, source.source))
        is_text = isinstance(source.verifier, str)
        return dataclasses.replace(source, verifier=find_verifier(source.verifier)) if is_text else source

    data = build(DataConfig, config.get("data", {}), "data.")
    train, *sets = (specs.with_each_source(spec, restore) for spec in (data.train, *data.eval))
    return {**config, "data": {**config.get("data", {}), "train": train, "eval": tuple(sets)}}


def _load(run: RunDirectory, spec: str) -> Rows:
    folder = _folder(run, spec)

    def parts() -> Iterator[Part]:
        with files.explained("read", folder):  # On every host, which is faster than by way of host 0.
            for name in files.names(folder):
                if name.endswith((".jsonl", ".arrow", IMAGES)) and not name.startswith("."):
                    yield name, files.read(folder / name) or b""

    if (rows := Rows.from_parts(parts())) != spec:
        raise UserError(
            f"The run's copy of its rows, in {folder}, is missing or damaged. Put back a good copy, or call train "
            "with the same rows again."
        )
    return rows
