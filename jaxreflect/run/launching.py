"""`train`: finds the config and the past of a launch, checks them, and hands them to the loop."""

import contextlib
import dataclasses
import importlib.metadata
import logging
import os
import signal
import sys
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NoReturn

import jax

from jaxreflect import hosts
from jaxreflect.errors import UserError
from jaxreflect.model.remote import is_remote
from jaxreflect.model.source import open_model
from jaxreflect.run import models, starting
from jaxreflect.run.checks import method_checks
from jaxreflect.run.checks.idle_options import refuse_idle_options, warn_of_idle_options
from jaxreflect.run.config import assigned_keys, load_config, with_overrides
from jaxreflect.run.loop import run_steps
from jaxreflect.run.monitoring import console
from jaxreflect.run.monitoring.callbacks import Callback, checked
from jaxreflect.run.monitoring.summary import Result, read_result
from jaxreflect.run.settings import Resolved, resolve
from jaxreflect.run.storage import code_fingerprint, forking, former_defaults, resuming
from jaxreflect.run.storage.checkpoints import Checkpoints
from jaxreflect.run.storage.directory import RunDirectory, flatten
from jaxreflect.run.storage.history import Past
from jaxreflect.run.stored_config import in_its_folder, stored_config
from jaxreflect.run.trainer import Trainer
from jaxreflect.run.xla import determinism, mappings

logger = logging.getLogger(__name__)


def train(
    config: Any = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    origin: str | os.PathLike[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
    callbacks: Sequence[Callback] | None = None,
) -> Result:
    """Trains, resumes the run that `workdir` holds, or forks another run. On several hosts, call it on each.

    Args:
      config: a ConfigDict or dict, which may leave keys out, or what `load_config` takes. Without it, a resume or a
        fork takes the stored config. For a fork, a dict holds only the keys that change.
      workdir: the run directory.
      origin: a checkpoint to fork from, as RUN, RUN@STEP or RUN@best.
      overrides: values by dotted key, such as `{"steps": 200}`, which replace those of the config.
      callbacks: functions that get each step's metrics as a dict, on host 0. If one returns True, the run is
        evaluated and saved, and `train` returns.

    Raises:
      UserError: for a mistake in the config, the data or the model.
      KeyboardInterrupt: after Ctrl-C, once the last finished step is saved.
      SystemExit: likewise after SIGTERM or SIGHUP.
    """
    if workdir is None:
        raise UserError(
            "train needs a run directory, as in train(config, 'runs/first') or train(workdir='runs/first')."
        )
    with console.messages(), hosts.together():
        run, callbacks = RunDirectory(workdir), checked(callbacks)
        if run.stored() is None and "@" in run.path.name and RunDirectory(str(run.path).rpartition("@")[0]).stored():
            raise UserError(f"{workdir} names a checkpoint. To go on from it, use: --from {workdir} --workdir NEW")
        fork, overrides = forking.find_origin(origin, run), dict(overrides or {})
        if origin is not None and isinstance(config, Mapping):
            config, overrides = None, flatten(config) | overrides
        with _resolved(config, overrides, run, fork if origin else None) as resolved:
            asked = {*overrides, *assigned_keys(config)}
            return train_resolved(resolved, run, refuses_idle=True, fork=fork, callbacks=callbacks, asked=asked)


@contextlib.contextmanager
def _resolved(config: Any, overrides: Mapping[str, Any], run: RunDirectory, fork: Past | None) -> Iterator[Resolved]:
    if isinstance(config, str | os.PathLike):
        yield resolve(load_config(os.fspath(config), overrides))
    elif config is not None:
        yield resolve(with_overrides(resolve(config).as_dict(), overrides) if overrides else config)
    elif stored := fork.stored if fork else run.stored():
        with in_its_folder(stored, overrides):
            yield resolve(stored_config(stored, overrides, fork.run if fork else run))
    else:
        raise UserError(f"{run.path} holds no run to resume. To start one, give a config (--config).")


def train_resolved(
    resolved: Resolved,
    run: RunDirectory,
    *,
    refuses_idle: bool = False,
    fork: Past | None = None,
    callbacks: Sequence[Callback] = (),
    asked: Collection[str] = (),
) -> Result:
    """`train`, once the hosts have joined. A sweep checks for options without effect itself, over all its arms.

    The keys in `asked` were set for this launch, so they do not give way to a stored run's former defaults.
    """
    determinism.configure(resolved.settings.engine.deterministic)
    _require_same_command(resolved, run, fork, bool(callbacks))
    resolved = _as_begun(resolved, run, fork, asked)
    if past := Past(run, run.stored() or {}) if run.has_checkpoint() else fork:
        past.run.check_model()
        past.run.adopt_images()
        past = dataclasses.replace(past, stored=former_defaults.completed(past.stored, resolved))
        if past.fork_step:
            forking.check_changes(resolved, past)
    elif refuses_idle:
        refuse_idle_options([resolved])
    warn_of_idle_options(resolved)
    with code_fingerprint.running(resolved) as code:
        if past and past.fork_step:
            for key in resuming.changed_code(code, flatten(past.stored)):
                logger.info("The code of %s is not that of the origin", key)
        return _launch(resolved, code, run, past, callbacks)


def _as_begun(resolved: Resolved, run: RunDirectory, fork: Past | None, asked: Collection[str]) -> Resolved:
    """The config with the former defaults that this run, or a new fork's origin, began with. It must fit `run`."""
    stored = run.stored() or {}
    if fork and "origin" not in stored:
        stored = dict(fork.stored)
    elif stored and not (fork or run.has_begun()):
        stored = {}
    kept = former_defaults.kept(resolved, stored, asked)
    resolved = former_defaults.as_begun(resolved, stored, asked)
    run.check_usable(resolved.record(), former_defaults.defaults(resolved))
    if kept:
        logger.info("This run began with %s, and keeps that", ", ".join(f"{k}={v!r}" for k, v in kept.items()))
    return resolved


def _launch(
    resolved: Resolved, code: dict[str, str], run: RunDirectory, past: Past | None, callbacks: Sequence[Callback]
) -> Result:
    models.enable_compilation_cache()
    mappings.release_programs_above(mappings.BETWEEN_RUNS)
    # A run that has a checkpoint no longer needs the model it started from, nor a network.
    is_local = not is_remote(resolved.settings.model.name)
    trainer = Trainer(resolved, open_model(str(past.run.model)) if past and is_local else None, past)
    trainer.endpoints.folder = trainer.endpoints.folder or run.replies
    method_checks.require_separate_rows(trainer.terms, past is not None)
    settings = trainer.settings
    if is_local:
        used = trainer.model.programs.mesh.size
        logger.info("Backend: %s, using %d of %d device(s)", jax.default_backend(), used, jax.device_count())
        logger.info("Sizes for each data shard: %s", trainer.sizes)
    if settings.epochs:
        logger.info("epochs=%g over %d problems makes %d steps", settings.epochs, len(trainer.problems), settings.steps)
    with (
        contextlib.closing(trainer),
        run.locked(),
        Checkpoints(run, settings.checkpoint, trainer.problems, memory_of=trainer.method.memory_of) as checkpoints,
        hosts.watch(),
    ):
        has_work = starting.begin(trainer, code, run, checkpoints, past)
        stop = run_steps(trainer, run, checkpoints, past, callbacks) if has_work else None
        saved = checkpoints.latest
    if stop:
        hosts.gather(None, "the stop")  # Host 0 may take longer to close, and all must raise together.
        _leave(stop, saved, run)
    return read_result(run)


def _require_same_command(resolved: Resolved, run: RunDirectory, fork: Past | None, has_callbacks: bool) -> None:
    versions = {f"the version of {name}": importlib.metadata.version(name) for name in ("jaxreflect", "jax")}
    values = {"workdir": str(run.path), **flatten(resolved.record()), **versions}
    values |= {"the origin": fork and f"{fork.run.path}@{fork.fork_step}", "having callbacks": has_callbacks}
    hosts.require_same("their config", values, "Run the same command and software on every host.")


def _leave(stop: hosts.Stop, saved: int | None, run: RunDirectory) -> NoReturn:
    cause = "Ctrl-C" if stop.signal == signal.SIGINT else signal.Signals(stop.signal).name
    where = f" on host {stop.host}" if hosts.count() > 1 else ""
    outcome = f"Step {saved} is saved in {run.path}" if saved else "No step had finished, so nothing was saved"
    message = f"Stopped by {cause}{where}. {outcome}. Run the same command again to resume."
    with contextlib.suppress(OSError):  # After SIGHUP the terminal may be gone.
        print(message, file=sys.stderr, flush=True)  # On every host, since the user may be watching any.
    raise KeyboardInterrupt(message) if stop.signal == signal.SIGINT else SystemExit(128 + stop.signal)
