"""The run directory: its config, its copy of the model's small files, and its logs."""

import contextlib
import fcntl
import importlib.metadata
import json
import math
import os
import platform
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from jaxreflect.errors import UserError

FORMAT = 1
_PACKAGES = ("jaxreflect", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers")
# These may change on a resume: they say how long and on what a run goes, not what it computes.
_FREE_KEYS = (
    *("steps", "checkpoint.", "mesh.", "engine.", "eval.every", "grading.workers", "grading.timeout"),
    *(f"grading.judge.{key}" for key in ("url", "key_variable", "timeout", "retries")),
)


def _plain(value: Any) -> Any:
    """`value` as strict JSON, which has no NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def json_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    text = "".join(json.dumps(_plain(record), ensure_ascii=False) + "\n" for record in records)
    return text.encode(errors="backslashreplace")


def _write(path: Path, content: bytes) -> None:
    """Replaces a file in one step, so that a kill leaves the old one or the new one."""
    path.parent.mkdir(exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(content)
    partial.replace(path)


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        if "://" in os.fspath(path):
            raise UserError(f"{path} is a URL. A run directory or model folder must be on a mounted disk.")
        self.path = Path(path).expanduser().absolute()
        self.checkpoints = self.path / "checkpoints"
        self.model = self.path / "model"
        self.events = self.path / "tensorboard"
        self._metrics = self.path / "metrics.jsonl"
        self._rollouts = self.path / "rollouts"

    def stored(self) -> dict[str, Any] | None:
        """The content of `config.json`, or None if this is not a run directory."""
        try:
            stored = json.loads((self.path / "config.json").read_bytes())
        except (OSError, ValueError):
            return None
        if not isinstance(stored, dict) or "format_version" not in stored:
            return None
        if stored["format_version"] > FORMAT:
            raise UserError(f"{self.path} was written by a newer jaxreflect. Upgrade to open it.")
        return stored

    def has_checkpoint(self) -> bool:
        return self.checkpoints.is_dir() and any(entry.name.isdigit() for entry in self.checkpoints.iterdir())

    def check_usable(self, config: Mapping[str, Any]) -> None:
        """Refuses to write over anything but the same run, or a run that never took a step."""
        stored = self.stored()
        if stored is None:
            taken = [self.path / "config.json", self.checkpoints, self.model, self._metrics, self._rollouts]
            if self.path.is_file() or any(path.exists() for path in taken):
                raise UserError(f"{self.path} holds files that are not a jaxreflect run. Choose another workdir.")
            return
        if not self.has_checkpoint() and not any(line["step"] for line in self.metrics()):
            return
        if not self.checkpoints.is_dir():
            raise UserError(
                f"The run in {self.path} has lost its checkpoints, so it cannot go on. Choose another workdir."
            )
        old, new = flatten(stored), flatten(_plain(config))
        old_options = {key: None for key in old if key.startswith("model.template_options.")}
        changes = [
            f"{key} was {old.get(key)!r} and is now {value!r}"
            for key, value in (old_options | new).items()
            if old.get(key) != value and not key.startswith(_FREE_KEYS)
        ]
        if changes:
            shown = [change for change in changes if change.startswith("method.name ")] or changes
            raise UserError(
                f"{self.path} holds a run with another config: {'; '.join(shown)}. "
                "Use the same values to resume it, or choose another workdir."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the directory and keeps other runs out. The system frees the lock if this process dies."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock = (self.path / ".lock").open("w")
        except OSError as error:
            raise UserError(f"Cannot write to {self.path}: {error.strerror}. Choose another workdir.") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UserError(f"Another run is using {self.path}. Wait for it, or choose another workdir.") from None
            yield

    def begin(self, config: Mapping[str, Any], model_files: Mapping[str, bytes], step: int | None) -> None:
        """Records the config, and drops whatever was logged after the checkpoint at `step`."""
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        record = {"format_version": FORMAT, **config, "versions": {"python": platform.python_version(), **versions}}
        _write(self.path / "config.json", json.dumps(_plain(record), indent=2).encode() + b"\n")
        if step is None:
            shutil.rmtree(self.model, ignore_errors=True)
            for name, content in model_files.items():
                _write(self.model / name, content)
        last = -1 if step is None else step
        _write(self._metrics, json_lines(line for line in self.metrics() if line["step"] <= last))
        for file in self._rollouts.glob("*-[0-9]*[0-9].jsonl"):
            if int(file.stem.rpartition("-")[2]) > last:
                file.unlink()

    def metrics(self) -> list[dict[str, Any]]:
        if not self._metrics.exists():
            return []
        # What follows the last newline is a line that a kill cut short.
        return [json.loads(line) for line in self._metrics.read_bytes().split(b"\n")[:-1]]

    def log(self, metrics: Mapping[str, Any]) -> None:
        with self._metrics.open("ab") as file:
            file.write(json_lines([metrics]))

    def write_rollouts(self, kind: str, step: int, records: Iterable[Mapping[str, Any]]) -> None:
        _write(self._rollouts / f"{kind}-{step:06}.jsonl", json_lines(records))

    def read_rollouts(self, kind: str, step: int) -> list[dict[str, Any]]:
        file = self._rollouts / f"{kind}-{step:06}.jsonl"
        return [json.loads(line) for line in file.read_bytes().splitlines()] if file.exists() else []
