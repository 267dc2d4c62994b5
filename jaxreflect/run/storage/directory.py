"""The run directory: its config, its copy of the model's small files, and its logs.

Every host makes the same calls in the same order. Host 0 does the reading and writing, and shares the outcome.
"""

import contextlib
import functools
import importlib.metadata
import json
import os
import platform
import re
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

from jaxreflect import files, hosts
from jaxreflect.errors import UserError
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params
from jaxreflect.model.weights import lossless_dtype, tensor_files
from jaxreflect.run.storage import manifests
from jaxreflect.run.storage.checkpoint_files import CheckpointFiles
from jaxreflect.run.storage.image_store import ImageStore, referred_to
from jaxreflect.run.storage.lease import Lease
from jaxreflect.run.storage.logs import MetricsLog, plain, read_lines
from jaxreflect.run.storage.rollout_log import RolloutLog

T = TypeVar("T")

FORMAT = 1
_PACKAGES = ("jaxreflect", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy", "tokenizers")
# These may change on a resume: they set a run's length, its hardware and what it reports, not what it learns.
FREE_KEYS = (
    *("steps", "checkpoint.", "mesh.", "engine.", "grading.workers", "grading.timeout"),
    *("token_budget", "turn_budget", "env.timeout", "env.workers", "profile_step", "model.shape.", "wandb."),
    *("epochs", "until.", "rollout.max_prompt_tokens", "eval.", "data.eval", "rollout_log.", "history."),
    *(f"grading.judge.{key}" for key in ("url", "key_variable", "timeout", "retries")),
    *(f"endpoint.{key}" for key in ("url", "key_variable", "helper_", "concurrency", "timeout", "retries")),
    *("endpoint.token_cap", "endpoint.cache"),
)
_RUN_FILES = {"config.json", "checkpoints", "model", "metrics.jsonl", "rollouts", "tensorboard"}
# Sections whose keys a user names.
_FREE_FORM = re.compile(r"(template_options|image_options|env\.options|reward_kwargs)\.")
_SHARING_SECONDS = 10  # How long a network drive may take to show a new file.


def flatten(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat


def changed_keys(
    stored: Mapping[str, Any], config: Mapping[str, Any], defaults: Mapping[str, Any]
) -> dict[str, tuple[Any, Any]]:
    """The old and the new value of each key in which `config` differs from `stored`."""
    # A key that has been added since the run began counts as having had its default.
    usual, new = flatten(plain(defaults)), flatten(plain(config))
    old = usual | flatten(stored)
    old_options = {key: None for key in old if _FREE_FORM.search(key) and not key.startswith("code.")}
    return {key: (old.get(key), value) for key, value in (old_options | new).items() if old.get(key) != value}


def config_changes(
    stored: Mapping[str, Any], config: Mapping[str, Any], defaults: Mapping[str, Any], also: tuple[str, ...] = ()
) -> list[str]:
    """The differences that make `config` another run than `stored`. Keys that begin as in `also` count too."""
    changes = [
        f"{key} was {old!r} and is now {new!r}"
        for key, (old, new) in changed_keys(stored, config, defaults).items()
        if key.startswith(also) or not key.startswith(FREE_KEYS)
    ]
    return [change for change in changes if change.startswith("method.name ")] or changes


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = files.locate(path)
        self.model = self.path / "model"
        self.replies = self.path / "replies"  # Of the models behind an endpoint.
        self.checkpoint_files = CheckpointFiles(self.path / "checkpoints")
        self.lease = Lease(self.path)
        self._metrics = self.path / "metrics.jsonl"
        self._rollouts = RolloutLog(self.path / "rollouts")
        self._images = ImageStore(self.path / "images")
        self._log: MetricsLog | None = None

    def read(self, function: Callable[[], T]) -> T:
        """Runs `function` on host 0."""
        return hosts.on_leader(files.explained("read", self.path)(function))

    def change(self, function: Callable[[], T]) -> T:
        """Runs `function` on host 0, unless another run has taken the directory over."""

        def checked() -> T:
            self.lease.check()
            return function()

        return hosts.on_leader(files.explained("write to", self.path)(checked))

    def stored(self) -> dict[str, Any] | None:
        """The content of `config.json`, or None if this is not a run directory."""
        try:
            stored = json.loads(self.read(lambda: files.read(self.path / "config.json")) or b"")
        except (json.JSONDecodeError, UnicodeDecodeError):
            return None
        if not isinstance(stored, dict) or "format_version" not in stored:
            return None
        if stored["format_version"] > FORMAT:
            raise UserError(f"{self.path} was written by a newer jaxreflect. Upgrade to open it.")
        return stored

    def has_checkpoint(self) -> bool:
        return bool(self.read(self.checkpoint_files.steps))

    def has_begun(self) -> bool:
        return self.has_checkpoint() or any(line["step"] for line in self.metrics())

    def check_model(self) -> None:
        """Refuses a copy of the model's files that has changed. The first release kept no checksums of them."""
        if "code" in (self.stored() or {}) and (damage := self.read(lambda: manifests.damage(self.model))):
            raise UserError(
                f"The run's copy of its model, in {self.model}, is damaged: {damage}. Nothing was changed. "
                "Put back a good copy, such as the file of that name in the model that the run began from."
            )

    def check_usable(self, config: Mapping[str, Any], defaults: Mapping[str, Any] | None = None) -> None:
        """Refuses to write over anything but the same run, or a run that never took a step."""
        stored, names = self.stored(), self.read(lambda: files.names(self.path))
        if stored is None:
            is_file = self.read(lambda: files.is_file(self.path))
            if is_file or _RUN_FILES & set(names):
                raise UserError(f"{self.path} holds files that are not a jaxreflect run. Choose another workdir.")
        elif self.has_begun():
            if not self.read(lambda: self.checkpoint_files.steps() or self.checkpoint_files.is_new()):
                raise UserError(
                    f"The run in {self.path} has lost its checkpoints, so it cannot go on. Choose another workdir."
                )
            if changes := config_changes(stored, config, defaults or {}):
                raise UserError(
                    f"{self.path} holds a run with another config: {'; '.join(changes)}. "
                    "Use the same values to resume it, or leave out the config and give only overrides. "
                    f"To change these keys, fork it: train --from {self.path} --workdir NEW."
                )
        if hosts.count() > 1:
            self._check_shared()

    def _check_shared(self) -> None:
        """Each host writes a part of each checkpoint, so all must see the same files."""
        probe = self.path / hosts.on_leader(lambda: f".probe-{uuid.uuid4().hex}")
        writing = files.explained("write to", self.path)
        hosts.on_leader(writing(lambda: files.write(probe, b"")))
        deadline = time.monotonic() + _SHARING_SECONDS
        with files.explained("read", self.path):
            while not (seen := files.read(probe) is not None) and time.monotonic() < deadline:
                time.sleep(0.5)
        blind = [str(host) for host, has_seen in enumerate(hosts.gather(seen)) if not has_seen]
        hosts.on_leader(writing(lambda: files.remove(probe)))
        if blind:
            raise UserError(
                f"The hosts do not share the run directory: host {', '.join(blind)} cannot see what host 0 writes "
                "there. Use --workdir gs://BUCKET/PATH, or a drive that is mounted on every host."
            )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Creates the directory and keeps other runs out."""
        with contextlib.ExitStack() as stack:
            hosts.on_leader(lambda: stack.enter_context(self.lease.held()))
            try:
                yield
            finally:  # A resume needs only the lines that checkpoints flushed. The rest help to explain a failure.
                with contextlib.suppress(OSError, UserError):
                    self.flush_here()
                self._log = None

    def begin(self, config: Mapping[str, Any], model_files: Mapping[str, bytes], step: int | None) -> None:
        """Records the config, and drops whatever was logged after the checkpoint at `step`."""
        self.change(lambda: self._begin(config, model_files, step))

    def _begin(self, config: Mapping[str, Any], model_files: Mapping[str, bytes], step: int | None) -> None:
        versions = {name: importlib.metadata.version(name) for name in _PACKAGES}
        record = {"format_version": FORMAT, **config, "versions": {"python": platform.python_version(), **versions}}
        if step is not None and manifests.NAME not in files.names(self.model):
            manifests.seal(self.model)
        files.write(self.path / "config.json", json.dumps(plain(record), indent=2).encode() + b"\n")
        if step is None:
            self.checkpoint_files.record_use(used=False)
            files.remove(self.model)
            for name, content in model_files.items():
                files.write(self.model / name, content)
            manifests.seal(self.model)
        last = -1 if step is None else step
        self._restart_log([line for line in self._logged() if line["step"] <= last])
        self._rollouts.drop_after(last)

    def inherit(self, origin: "RunDirectory", step: int, compress: bool) -> None:
        """Takes over the metrics up to `step`, so that curves and budgets count from the start. After `begin`."""
        lines = [line for line in origin.metrics() if line["step"] <= step]
        self.change(lambda: self._restart_log(lines))
        if first := origin.read_rollouts("eval", 0):
            self.write_rollouts("eval", 0, first, compress)

    def _restart_log(self, lines: list[dict[str, Any]]) -> None:
        self._log = MetricsLog(self._metrics, self.path / "tensorboard", lines)

    def add_to_events(self, folder: Path) -> None:
        """Copies the files in host 0's `folder` into the TensorBoard folder."""

        def copy() -> None:
            for file in filter(Path.is_file, folder.rglob("*")):
                files.write(self.path / "tensorboard" / str(file.relative_to(folder)), file.read_bytes())

        self.change(copy)

    def write_base(self, base: Params, arch: Architecture) -> None:
        """Weights that never change are stored once, and not in each checkpoint."""
        for name, content in tensor_files(base, arch, lossless_dtype(base)):
            self.change(functools.partial(files.write, self.model / name, content))
        self.change(lambda: manifests.seal(self.model))

    def _logged(self) -> list[dict[str, Any]]:
        return [line for line in read_lines(self._metrics) if isinstance(line.get("step"), int)]

    def metrics(self) -> list[dict[str, Any]]:
        return self.read(self._logged)

    def log(self, metrics: Mapping[str, Any]) -> None:
        """Adds a step to `metrics.jsonl` and to TensorBoard. `begin` comes first."""

        def add() -> None:
            assert self._log is not None
            self._log.add(metrics)

        self.change(add)

    def amend(self, metrics: Mapping[str, Any]) -> None:
        """Adds values to the step that was logged last."""

        def rewrite() -> None:
            self.flush_here()
            *earlier, last = self._logged()
            self._restart_log([*earlier, last | plain(metrics)])

        self.change(rewrite)

    def flush_here(self) -> None:
        """Makes the steps logged so far durable. It involves no other host."""
        if self._log is not None:
            self.lease.check()
            self._log.flush()

    def write_rollouts(
        self, kind: str, step: int, records: Iterable[Mapping[str, Any]], compress: bool = False
    ) -> None:
        def write() -> None:
            listed = list(records)
            self._images.keep(referred_to(listed))
            self._rollouts.write(kind, step, listed, compress)

        self.change(write)

    def keep_images(self, value: Any) -> None:
        """Stores the images that `value` refers to. Those of an environment could not be found again otherwise."""
        self.change(lambda: self._images.keep(referred_to(value)))

    def adopt_images(self) -> None:
        """Makes the stored images known to this process. Each is read only when it is needed."""
        self._images.adopt(self.read(self._images.names))

    def rollout_steps(self, kind: str) -> list[int]:
        return self.read(lambda: self._rollouts.steps(kind))

    def read_rollouts(self, kind: str, step: int) -> list[dict[str, Any]]:
        return self.read(lambda: self._rollouts.read(kind, step))
