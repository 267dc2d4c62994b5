"""The jitted programs of one model on one mesh."""

import copy
import functools
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxreflect.engine import cache, gradient, head, memory, optimizer, optimizer_state, sampler
from jaxreflect.engine.config import EngineConfig, execution
from jaxreflect.engine.mesh import batch_sharding, data_shards, param_shardings, replicated, sampling_mesh
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.sizes import Demand, Packing
from jaxreflect.engine.update_rules import RULES, Rule
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Decoder, Params, held_dtype, is_matrix, narrowed, param_shapes, without_tower
from jaxreflect.model.vision import tower

LARGE_MATRIX = 2**16  # Smaller ones are copied in less time than they would add to the compile.
COPIES = 16  # Pages that one call copies.
_GPU_SAMPLER = {
    "xla_gpu_dot_merger_threshold_mb": 0,  # It would join the matrices of products with one input anew for each token.
    "xla_disable_hlo_passes": "rematerialization",  # It counts the KV cache twice, and adds kernels to no purpose.
}


class _OnMesh:
    def __init__(self, arch: Architecture, mesh: Mesh, config: EngineConfig, decodes: bool) -> None:
        self.arch, self.mesh, self.config = arch, mesh, config
        self.shards = data_shards(mesh)
        self.warmed: set[Any] = set()  # See `warmup`.
        self.param_shardings = param_shardings(mesh, arch, sampling=decodes)
        self.batch_sharding = batch_sharding(mesh)
        self.decoder = Decoder(arch, execution(config, arch, mesh, decodes))
        self.casts = self.decoder.execution.dtype not in ("float32", held_dtype(arch))

    def _jit(self, function: Any, *bound: Any, **options: Any) -> Any:
        @functools.wraps(function, assigned=["__name__"])
        def program(*arguments: Any) -> Any:
            # Accelerators round the inputs of a float32 product unless told otherwise.
            with jax.default_matmul_precision("highest" if self.decoder.execution.dtype == "float32" else None):
                return function(*bound, *arguments)

        del program.__wrapped__  # jit must see this signature, not the longer one.
        return jax.jit(program, **options)

    def put(self, tree: Any) -> Any:
        """Moves host arrays `[B, ...]` to their shards. Every host has all of them, and sends its own part."""

        def put(array: Any) -> jax.Array:
            if isinstance(array, jax.Array):
                return array
            return jax.make_array_from_callback(array.shape, self.batch_sharding, array.__getitem__)

        return jax.tree.map(put, tree)


class SamplingPrograms(_OnMesh):
    """The sampler, on a layout of the devices in which no weight has to be gathered."""

    def __init__(self, arch: Architecture, mesh: Mesh, config: EngineConfig) -> None:
        super().__init__(arch, mesh, config, decodes=True)
        decoder, jit = self.decoder, self._jit
        self.pool_sharding = pool = NamedSharding(mesh, cache.POOL)
        self.copy_shardings = self.param_shardings = without_tower(self.param_shardings)
        if decoder.execution.unrolls:
            self.copy_shardings = _by_layer(
                self.param_shardings, lambda stack: (NamedSharding(mesh, PartitionSpec(*stack.spec[1:])),) * arch.layers
            )
        self.cast = jit(_samplers_copy, decoder, out_shardings=self.copy_shardings)
        self.empty_pool = jit(cache.empty, decoder, static_argnums=(0, 1, 2), out_shardings=pool)
        jit = functools.partial(jit, compiler_options=_GPU_SAMPLER if decoder.execution.platform == "gpu" else None)
        self.copy_pages = jit(cache.copy_pages, decoder, donate_argnums=0, out_shardings=pool)
        self.prefill = jit(sampler.prefill, decoder, donate_argnums=0, out_shardings=(pool, replicated(mesh)))
        self.decode = jit(
            sampler.decode, decoder, static_argnums=(0, 1), donate_argnums=2, out_shardings=(pool, replicated(mesh))
        )

    def needs_copy(self, params: Params) -> bool:
        pairs = zip(jax.tree.leaves(without_tower(params)), jax.tree.leaves(self.param_shardings), strict=True)
        placed = all(leaf.sharding.is_equivalent_to(sharding, leaf.ndim) for leaf, sharding in pairs)
        return not placed or self.casts or self.decoder.execution.unrolls

    def lay_out(self, params: Params) -> Params:
        """The learner's weights as the sampler reads them."""
        return self.cast(params) if self.needs_copy(params) else without_tower(params)

    def for_decoding(self, params: Params) -> Params:
        """On one CPU, gives each layer's large matrices as views into their stack. Nothing is copied."""
        if self.decoder.execution.platform != "cpu" or self.mesh.size > 1 or self.decoder.execution.unrolls:
            return params

        def views(stack: Any) -> Any:
            if math.prod(stack.shape[1:]) < LARGE_MATRIX:
                return stack
            if isinstance(stack, jax.ShapeDtypeStruct):
                return (stack.update(shape=stack.shape[1:], sharding=replicated(self.mesh)),) * stack.shape[0]
            return tuple(jax.device_put(list(np.asarray(stack)), replicated(self.mesh), may_alias=True))

        return _by_layer(params, views)


def _by_layer(params: Params, separate: Any) -> Params:
    """With `separate` applied to each stack of the layers' matrices."""
    layers = jax.tree.map_with_path(lambda path, leaf: separate(leaf) if is_matrix(path) else leaf, params["layers"])
    return params | {"layers": layers}


def _samplers_copy(decoder: Decoder, params: Params) -> Params:
    params = narrowed(decoder.execution.dtype, without_tower(params))
    return _by_layer(params, tuple) if decoder.execution.unrolls else params


class Programs(_OnMesh):
    """Get one from `programs`, which lets equal set-ups share their compiled code."""

    def __init__(self, arch: Architecture, mesh: Mesh, config: EngineConfig, sampler_tensor: int = 0) -> None:
        config = memory.fitted(config, arch, mesh, sampler_tensor)
        super().__init__(arch, mesh, config, decodes=False)
        self.sampling = SamplingPrograms(arch, sampling_mesh(mesh, arch, sampler_tensor), config)
        params, batch, everywhere = lora.trainable(self.param_shardings), self.batch_sharding, replicated(mesh)
        jit, decoder = self._jit, self.decoder
        chunk, dtype = config.head_chunk, decoder.execution.dtype
        self.cast_layers = jit(narrowed, dtype, out_shardings=self.param_shardings["layers"])
        self.score = jit(head.score, head.token_logprobs, decoder, chunk, out_shardings=everywhere)
        self.ranks = jit(head.score, head.token_ranks, decoder, chunk, out_shardings=everywhere)
        self.leads = jit(head.score, head.token_leads, decoder, chunk, out_shardings=everywhere)
        self.values = jit(head.values, decoder, out_shardings=everywhere)
        self.expert_counts = jit(head.expert_counts, decoder, out_shardings=everywhere)
        self.hidden_states = jit(head.hidden_states, decoder, out_shardings=batch)
        self.no_hidden_states = jit(
            lambda size: jnp.zeros((self.shards, size, arch.width), dtype), static_argnums=0, out_shardings=batch
        )
        self.align = jit(head.align, donate_argnums=0, out_shardings=batch)
        self.accumulate = jit(
            gradient.accumulate,
            decoder,
            chunk,
            static_argnums=0,
            donate_argnums=1,
            out_shardings=(params, gradient.Report(everywhere, everywhere, batch, everywhere, everywhere)),  # type: ignore[arg-type]
        )
        if vision := arch.vision:
            self.see = jit(tower.encode_each, vision, dtype, out_shardings=everywhere)
            places = self.param_shardings[vision.key]
            self.add_tower_gradient = jit(tower.add_gradient, vision, dtype, donate_argnums=0, out_shardings=places)
        self.norm = jax.jit(optax.tree.norm, out_shardings=everywhere)
        self.zeros_like = jax.jit(optax.tree.zeros_like, out_shardings=params)
        self._copy = jax.jit(lambda tree: jax.tree.map(jnp.copy, tree), out_shardings=params)
        self._blend = jax.jit(_blend, donate_argnums=0, out_shardings=params)
        self._made_by = jax.jit(operator.call, static_argnums=0, out_shardings=params)
        self.penalise = jax.jit(_penalise, static_argnums=0, donate_argnums=1, out_shardings=(params, everywhere))
        self._use(optimizer.DEFAULT, RULES["adamw"])
        self._by_optimizer: dict[tuple[OptimizerConfig, Rule], Programs] = {}

    def _use(self, config: OptimizerConfig, rule: Rule) -> None:
        shapes, params = lora.trainable(param_shapes(self.arch)), lora.trainable(self.param_shardings)
        state = optimizer_state.shardings(self.mesh, optimizer.state_shapes(config, rule, self.arch), shapes, params)

        def init_state(params: Params) -> Any:
            return optimizer.init_state(params, config, rule)

        def apply_gradient(*arguments: Any) -> tuple[Params, Any]:
            return optimizer.apply_gradient(*arguments, rule=rule)  # type: ignore[misc]

        self.state_shardings, self.init_state = state, jax.jit(init_state, out_shardings=state)
        self.apply_gradient = self._jit(
            apply_gradient, static_argnums=0, donate_argnums=(1, 2), out_shardings=(params, state)
        )

    def with_optimizer(self, config: OptimizerConfig, rule: Rule) -> "Programs":
        """These programs with another optimiser than AdamW. All else that has been compiled is shared."""
        if rule == RULES["adamw"]:  # Its state does not depend on the config.
            return self
        if (config, rule) not in self._by_optimizer:
            changed = copy.copy(self)
            changed._use(config, rule)
            self._by_optimizer[config, rule] = changed
        return self._by_optimizer[config, rule]

    def packing(self, demand: Demand) -> Packing:
        config, platform = self.config, self.decoder.execution.platform
        sizes = config.micro_batch, config.micro_batch_tokens
        return Packing.of(demand, self.shards, *sizes, platform, bool(config.squeeze))

    def for_passes(self, params: Params) -> Params:
        """With the layers' matrices in the activations' type, so that no micro-batch casts or gathers float32.

        The vocabulary's matrix stays as it is, since its gradient is summed over many chunks.
        """
        if not self.casts:
            return params
        return params | {"layers": self.cast_layers(params["layers"])}

    def copy(self, params: Params) -> Params:
        """Weights that later updates leave alone. What is frozen is shared, not copied."""
        return lora.combine(params, self._copy(lora.trainable(params)))

    def made_by(self, function: Callable[..., Params], weights: Mapping[str, Params]) -> Params:
        """The weights that `function` makes from the trained parameters of these."""
        trained = {name: lora.trainable(params) for name, params in weights.items()}
        return lora.combine(next(iter(weights.values())), self._made_by(function, trained))

    def blend(self, average: Params, params: Params, rate: float) -> Params:
        """Moves `average`, which is used up, this share of the way to `params`."""
        return lora.combine(params, self._blend(lora.trainable(average), lora.trainable(params), np.float32(rate)))


def _penalise(
    penalty: Callable[..., Any], total: Params, params: Params, others: Mapping[str, Params]
) -> tuple[Params, dict[str, jax.Array]]:
    """`total` with the penalty's gradient added, and its metrics."""
    (value, metrics), its_gradient = jax.value_and_grad(penalty, has_aux=True)(params, others)
    return optax.tree.add(total, its_gradient), {"loss/weights": value, **metrics}


def _blend(average: Params, params: Params, rate: jax.Array) -> Params:
    return jax.tree.map(lambda old, new: old + rate * (new - old), average, params)


programs = functools.cache(Programs)
