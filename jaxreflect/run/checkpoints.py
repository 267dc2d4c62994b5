"""Saves and restores the training state with Orbax. Of each set of weights, only the trainable part is stored."""

from pathlib import Path
from types import TracebackType
from typing import Any

import jax
import optax
import orbax.checkpoint as ocp

from jaxreflect.engine.programs import Programs
from jaxreflect.engine.terms import POLICY
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params, param_shapes
from jaxreflect.run import method_state
from jaxreflect.run.state import TrainState


def _template(shapes: Any, shardings: Any) -> Any:
    def place(leaf: Any, sharding: Any) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding)

    return ocp.args.StandardRestore(jax.tree.map(place, shapes, shardings))


class Checkpoints:
    """A save goes on in the background and counts only once it is complete. Leaving the block waits for it."""

    def __init__(self, path: Path, keep: int | None = None) -> None:
        """Without `keep`, the checkpoints are only read."""
        writing = keep is not None
        options = ocp.CheckpointManagerOptions(max_to_keep=keep, create=writing, cleanup_tmp_directories=writing)
        self._manager = ocp.CheckpointManager(path, options=options)

    def __enter__(self) -> "Checkpoints":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._manager.close()

    @property
    def latest(self) -> int | None:
        return self._manager.latest_step()

    def save(self, state: TrainState) -> None:
        method = method_state.encode(state.method)
        items = {f"weights_{name}": ocp.args.StandardSave(lora.trainable(own)) for name, own in state.weights.items()}
        items["optimizer"] = ocp.args.StandardSave(state.optimizer._asdict())
        index = ocp.args.JsonSave({"weights": list(state.weights), "method": method})
        self._manager.save(state.step, args=ocp.args.Composite(index=index, **items), force=True)
        if jax.default_backend() == "cpu":
            # Training would share the cores with the save, and the memory with its copy of the state.
            self._manager.wait_until_finished()

    def _read(self, **items: Any) -> Any:
        return self._manager.restore(self.latest, args=ocp.args.Composite(**items))

    def restore(self, programs: Programs, frozen: Params | None = None) -> TrainState:
        """The newest state, on the mesh of `programs`, whatever mesh saved it. Adapters join `frozen`."""
        index = self._read(index=ocp.args.JsonRestore())["index"]
        shapes, shardings = lora.trainable(param_shapes(programs.arch)), lora.trainable(programs.param_shardings)
        items = {f"weights_{name}": _template(shapes, shardings) for name in index["weights"]}
        moments = jax.eval_shape(programs.init_state, shapes)._asdict()
        restored = self._read(optimizer=_template(moments, programs.state_shardings._asdict()), **items)
        return TrainState(
            step=self.latest or 0,
            weights={name: lora.combine(frozen or {}, restored[f"weights_{name}"]) for name in index["weights"]},
            optimizer=optax.ScaleByAdamState(**restored["optimizer"]),
            method=method_state.decode(index["method"]),
        )

    def restore_policy(self, arch: Architecture, shardings: Params) -> Params:
        name = f"weights_{POLICY}"
        return self._read(**{name: _template(lora.trainable(param_shapes(arch)), lora.trainable(shardings))})[name]
