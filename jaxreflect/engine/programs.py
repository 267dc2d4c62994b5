"""The jitted programs of one model on one mesh."""

import dataclasses
import functools
from typing import Any, Literal

import jax
import jax.numpy as jnp
import optax
from jax.sharding import Mesh

from jaxreflect.engine import gradient, head, optimizer, sampler
from jaxreflect.engine.mesh import batch_sharding, data_shards, param_shardings, replicated
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Decoder, Execution, Params
from jaxreflect.options import option


@dataclasses.dataclass(frozen=True)
class EngineConfig:
    """Speed and memory. Apart from rounding, these do not change a result."""

    dtype: Literal["auto", "float32", "bfloat16"] = option(
        "auto", "Type of the activations: auto is float32 on a CPU, else bfloat16. Weights stay in float32."
    )
    micro_batch: int = option(8, "Completions that one data shard trains on at a time.", low=1)
    wave: int = option(64, "Completions that one data shard samples at a time.", low=1)
    head_chunk: int = option(512, "Tokens whose logits one data shard holds at a time.", low=1)
    remat: bool = option(False, "Recompute each layer in the backward pass, to save memory.")


class Programs:
    """Get one from `programs`, which lets equal set-ups share their compiled code."""

    def __init__(self, arch: Architecture, mesh: Mesh, config: EngineConfig) -> None:
        self.arch, self.mesh, self.config = arch, mesh, config
        self.shards = data_shards(mesh)
        self.param_shardings = param_shardings(mesh, arch)
        params = lora.trainable(self.param_shardings)
        self.batch_sharding = batch = batch_sharding(mesh)
        everywhere = replicated(mesh)
        self.state_shardings = state = optax.ScaleByAdamState(everywhere, params, params)

        # The mesh's devices decide, not this host's: a CPU can then compile the program of a TPU.
        on_cpu = mesh.devices.flat[0].platform == "cpu"
        dtype = config.dtype if config.dtype != "auto" else "float32" if on_cpu else "bfloat16"
        decoder = Decoder(arch, Execution(dtype, config.remat, batch))

        def jit(function: Any, *bound: Any, **options: Any) -> Any:
            @functools.wraps(function, assigned=["__name__"])
            def program(*arguments: Any) -> Any:
                # Accelerators round the inputs of a float32 product unless told otherwise.
                with jax.default_matmul_precision("highest" if dtype == "float32" else None):
                    return function(*bound, *arguments)

            del program.__wrapped__  # jit must see this signature, not the longer one.
            return jax.jit(program, **options)

        chunk = config.head_chunk
        self.sample = jit(sampler.sample, decoder, on_cpu, static_argnums=(0, 1), out_shardings=everywhere)
        self.score = jit(head.score, decoder, chunk, out_shardings=everywhere)
        self.hidden_states = jit(head.hidden_states, decoder, out_shardings=batch)
        self.accumulate = jit(
            gradient.accumulate,
            decoder,
            chunk,
            static_argnums=0,
            donate_argnums=1,
            out_shardings=(params, gradient.Report(everywhere, everywhere, batch)),  # type: ignore[arg-type]
        )
        self.apply_gradient = jit(
            optimizer.apply_gradient, static_argnums=0, donate_argnums=(1, 2), out_shardings=(params, state)
        )
        self.norm = jax.jit(optax.tree.norm, out_shardings=everywhere)
        self.init_state = jax.jit(optimizer.init_state, out_shardings=state)
        self.zeros_like = jax.jit(optax.tree.zeros_like, out_shardings=params)
        self._copy = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree), out_shardings=params)

    def copy(self, params: Params) -> Params:
        """Weights that later updates leave alone. What is frozen is shared, not copied."""
        return lora.combine(params, self._copy(lora.trainable(params)))

    def put(self, tree: Any) -> Any:
        """Moves host arrays `[B, ...]` to their shards. Every host has all of them, and sends its own part."""

        def put(array: Any) -> jax.Array:
            if isinstance(array, jax.Array):
                return array
            return jax.make_array_from_callback(array.shape, self.batch_sharding, array.__getitem__)

        return jax.tree.map(put, tree)


programs = functools.cache(Programs)
