"""Saves and restores the training state with Orbax. Of each set of weights, only the trainable part is stored.

Every host makes the same calls in the same order, and reads and writes the shards that it holds.
"""

import concurrent.futures
import contextlib
import functools
import json
import logging
import math
import sys
from collections.abc import Callable, Container, Iterator, Sequence
from types import TracebackType
from typing import Any

import jax
import orbax.checkpoint as ocp

from jaxreflect import files, hosts
from jaxreflect.engine import optimizer_state
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.methods import entries
from jaxreflect.model import lora
from jaxreflect.model.decoder import Params, param_shapes
from jaxreflect.run import best
from jaxreflect.run.problems import places_of
from jaxreflect.run.settings import CheckpointConfig
from jaxreflect.run.state import TrainState
from jaxreflect.run.storage import memory_copy, method_state, resuming
from jaxreflect.run.storage.checkpoint_files import ARRAYS, INDEX
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.storage.history import History
from jaxreflect.tasks.problem import Problem, strings_in

_IN_PLACE = ocp.options.AtomicityOptions(mode=ocp.options.AtomicityMode.COMMIT_FILE)  # No folder is renamed.
_SAVE_SECONDS = 3600
_CPU_BACKGROUND_BYTES = 2**28


@functools.cache
def _silence_duplicate_errors() -> None:
    """Orbax logs a failure as well as raising it, and each write that ends afterwards prints another traceback."""
    logging.getLogger("absl").addFilter(lambda record: not (record.exc_info and "orbax" in record.pathname))
    logging.getLogger("asyncio").addFilter(lambda record: not (record.exc_info and "/orbax/" in record.getMessage()))
    usual = sys.unraisablehook
    sys.unraisablehook = lambda failure: None if str(failure.exc_value) == "Event loop is closed" else usual(failure)


def _template(shapes: Any, shardings: Any) -> Any:
    def placed(leaf: Any, sharding: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    return jax.tree.map(placed, shapes, shardings)


def _optimizer_key(model: str) -> str:
    return "optimizer" if model == POLICY else f"optimizer-{model}"


def _arrays(state: TrainState) -> dict[str, Any]:
    weights = {name: lora.trainable(params) for name, params in state.weights.items()}
    states = {_optimizer_key(name): optimizer_state.to_stored(state.optimizer_of(name)) for name in state.trained}
    return {"weights": weights, **states}


class Checkpoints:
    """Saves run in the background, and count only once complete. Leaving the `with` block waits for the last one.

    Attributes:
      latest: the step of the newest checkpoint that is known to be complete and intact.
    """

    def __init__(
        self,
        run: RunDirectory,
        config: CheckpointConfig | None = None,
        problems: Sequence[Problem] = (),
        *,
        step: int | None = None,
        memory_of: Callable[[Any], Sequence[entries.Entry] | None] = lambda state: None,
    ) -> None:
        """With a config, the run must be locked. Without, one checkpoint is read: that of `step`, or the newest.

        A method may remember `problems` by their ids, which name a file and a line. A checkpoint therefore notes where
        in the training set each of those stands, and a restored state has the ids that they have now.
        """
        self._run, self._files, self._config, self._problems = run, run.checkpoint_files, config, problems
        self._memory_of = memory_of
        self._saving: tuple[int, concurrent.futures.Future[None]] | None = None
        self._background = concurrent.futures.ThreadPoolExecutor(1, "checkpoint")
        self._saver = ocp.AsyncCheckpointer(ocp.PyTreeCheckpointHandler(), _SAVE_SECONDS, atomicity_options=_IN_PLACE)
        self.latest = latest = run.read(self._files.newest_intact if step is None else lambda: self._files.intact(step))
        if config is not None:
            _silence_duplicate_errors()
            run.change(self._files.clear_unfinished)
            if latest is not None:
                run.change(lambda: self._files.set_aside_after(latest))

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if error is None:
                self.wait()
            else:  # Only an error that all hosts share gets here, so all can finish the save.
                with contextlib.suppress(UserError), hosts.watch():
                    self.wait()
        finally:
            self._background.shutdown(wait=False)

    def save(self, state: TrainState) -> None:
        """Returns once the state is copied off the devices. The step must have been logged."""
        self.wait()
        step = state.step
        if step in (0, self.latest):
            return
        host = {"method": method_state.encode(state.method), "carried": method_state.encode(state.carried)}
        host |= {"visits": method_state.encode(state.visits)} if state.visits else {}
        texts = set(strings_in(host["method"]))
        places = places_of(self._problems, texts) if texts else {}
        is_frozen, memory = state.optimizer is None, self._memory_of(state.method)
        layouts = {
            "weights": list(state.weights),
            "optimizer": None if is_frozen else optimizer_state.layout(state.optimizer),
        }
        layouts |= {"optimizers": list(state.optimizers)} if state.optimizers else {}
        small = {INDEX: json.dumps({**layouts, **host, "problems": places}).encode()}
        small |= {} if memory is None else {entries.FILE: entries.encoded(memory)}
        arrays = {} if is_frozen else _arrays(state)
        self._run.keep_images(state.method)
        self._run.change(self._run.flush_here)
        kept = {self._best_with(step), *History.of(self._run.stored() or {}).former_bests}
        self._run.change(lambda: self._files.start(step))
        if arrays:
            with self._explained_save(step):
                self._saver.save(self._files.folder(step) / ARRAYS, args=ocp.args.PyTreeSave(arrays))
        self._saving = step, self._background.submit(self._finish, step, small, hosts.is_leader(), kept)
        leaves = jax.tree.leaves(arrays)
        if jax.default_backend() == "cpu" and sum(leaf.nbytes for leaf in leaves) > _CPU_BACKGROUND_BYTES:
            self.wait()  # Training would share the cores with the save, and the memory with its copy of the state.

    def is_best(self, step: int) -> bool:
        """Whether `checkpoint.keep_best` asks for this step, which must have been logged, to be saved."""
        if not (self._config and self._config.keep_best):
            return False
        self.wait()
        self._run.change(self._run.flush_here)
        return self._best_with(step) == step

    def _best_with(self, step: int) -> int | None:
        if not (self._config and self._config.keep_best):
            return None
        lines = best.evaluations(self._run.metrics(), History.of(self._run.stored() or {}).evaluated_since)
        return best.best_step(lines, self._config.keep_best, [*self._run.read(self._files.steps), step])

    def _finish(self, step: int, small: dict[str, bytes], leader: bool, kept: Container[Any]) -> None:
        assert self._config is not None
        with self._explained_save(step):
            self._saver.wait_until_finished()  # For the shards of every host.
            if not leader:
                return
            self._run.lease.check()
            for name, content in small.items():
                files.write(self._files.folder(step) / name, content)
            self._files.finish(step)
        with files.explained("tidy", self._files.path):
            self._files.record_use(used=True)
            if entries.FILE in small:
                memory_copy.renew(self._run, small[entries.FILE])
            self._files.prune(self._config.keep, self._config.keep_every, kept)

    @contextlib.contextmanager
    def _explained_save(self, step: int) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # TensorStore reports a full disk as a ValueError.
            if hosts.is_leader():
                with contextlib.suppress(OSError, UserError):  # On a full disk, the next launch needs the room.
                    self._run.lease.check()
                    self._files.abandon(step)
            then = "start again" if self.latest is None else f"resume from step {self.latest}"
            raise UserError(
                f"Cannot save step {step} in {self._files.path}: {files.reason(error)}. "
                f"Free some space or mend the storage, then run the same command to {then}."
            ) from None

    def check(self) -> None:
        """Raises the error of a save that has failed on this host. It does not block."""
        if self._saving and self._saving[1].done():
            self._saving[1].result()

    def wait(self) -> None:
        """Returns once the last save is complete."""
        if self._saving:
            step, outcome = self._saving
            outcome.result()
            hosts.gather(None)  # Host 0 is the last to finish.
            self._saving, self.latest = None, step

    def _folder(self) -> files.Location:
        if self.latest is None:
            raise UserError(f"The run in {self._run.path} has no checkpoint yet.")
        return self._files.folder(self.latest)

    @property
    def has_weights(self) -> bool:
        """If not, they never change, and are those in the run's copy of its model."""
        return ARRAYS in self._run.read(functools.partial(files.names, self._folder()))

    def _read(self, template: Any) -> Any:
        """Reads the arrays that `template` names, straight onto their devices."""
        folder = self._folder()
        # Orbax would fetch up to 96 GB into the host's memory at once. The limit must still fit the largest shard.
        shards = (
            math.prod(leaf.sharding.shard_shape(leaf.shape)) * leaf.dtype.itemsize for leaf in jax.tree.leaves(template)
        )
        handler = ocp.PyTreeCheckpointHandler(restore_concurrent_gb=max(shards) // 10**9 + 2)
        places = ocp.checkpoint_utils.construct_restore_args(template)
        try:
            return ocp.Checkpointer(handler, atomicity_options=_IN_PLACE).restore(
                folder / ARRAYS, args=ocp.args.PyTreeRestore(template, places, partial_restore=True)
            )
        except Exception as error:  # The files matched their checksums, so an older checkpoint would not help.
            raise UserError(
                f"Cannot load the checkpoint {folder}: {files.reason(error)}. Its files were intact, and are left as "
                "they are. Run the command again; if memory ran out, on more devices."
            ) from None

    def restore(
        self,
        programs: Programs,
        frozen: Params | None = None,
        has_new_data: bool = False,
        has_new_optimizer: bool = False,
    ) -> TrainState:
        """Restores the state onto the mesh of `programs`, whatever mesh saved it. Adapters join `frozen`.

        If the checkpoint has no weights, each of the state's sets is `frozen`.
        """
        index = json.loads(self._run.read((self._folder() / INDEX).read_bytes))
        visits = method_state.decode(index["visits"]) if "visits" in index and not has_new_data else {}
        if not self.has_weights:
            weights = dict.fromkeys(index["weights"], frozen or {})
            return TrainState(self.latest or 0, weights, None, self._method_state(index, has_new_data), visits=visits)
        shapes, shardings = lora.trainable(param_shapes(programs.arch)), lora.trainable(programs.param_shardings)
        template = {"weights": {name: _template(shapes, shardings) for name in index["weights"]}}
        keys = {name: _optimizer_key(name) for name in (POLICY, *index.get("optimizers", ()))}
        if has_new_optimizer:
            restored = self._read(template)
            optimizers = {name: programs.init_state(restored["weights"][name]) for name in keys}
        else:
            expected = _template(jax.eval_shape(programs.init_state, shapes), programs.state_shardings)
            optimizer_state.require_layout(expected, index.get("optimizer"))
            restored = self._read(template | {key: optimizer_state.to_stored(expected) for key in keys.values()})
            optimizers = {name: optimizer_state.from_stored(restored[key], expected) for name, key in keys.items()}
        return TrainState(
            step=self.latest or 0,
            weights={name: lora.combine(frozen or {}, restored["weights"][name]) for name in index["weights"]},
            optimizer=optimizers.pop(POLICY),
            optimizers=optimizers,
            method=self._method_state(index, has_new_data),
            carried=method_state.decode(index.get("carried", [])),
            visits=visits,
        )

    def _method_state(self, index: dict[str, Any], has_new_data: bool) -> Any:
        if has_new_data:  # What the method remembers of a line must not pass to the problem that stands there now.
            ids = {former: f"{former}, before the fork" for former in index.get("problems", {})}
            return method_state.decode(method_state.renamed(index["method"], ids))
        if not self._problems:
            return method_state.decode(index["method"])
        if "problems" not in index and any(", line " in text for text in strings_in(index["method"])):
            resuming.check_ids(self._run.read_rollouts("train", self.latest or 0), self._problems)
        ids = {former: self._problems[place].id for former, place in index.get("problems", {}).items()}
        return method_state.decode(method_state.renamed(index["method"], ids))

    def restore_model(self, shapes: Params, shardings: Params, model: str = POLICY) -> Params:
        """A model's trained parameters, or any part of their tree."""
        return self._read({"weights": {model: _template(shapes, shardings)}})["weights"][model]
