"""Chooses the sizes that the config leaves open from the devices' memory, and explains running out of it.

The choices rest on the memory that a device has, never on what is free just now, so that they are the same on every
host, in a resumed run and in `plan`.
"""

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.sharding import Mesh

from jaxreflect.engine import cache
from jaxreflect.engine.cache import CacheShape
from jaxreflect.engine.chips import GIB, device_memory
from jaxreflect.engine.config import EngineConfig, execution
from jaxreflect.engine.mesh import data_shards, expert_parameters, sampler_parameters, sampling_mesh
from jaxreflect.engine.sizes import Packing, Traffic, power_of_two
from jaxreflect.errors import UserError
from jaxreflect.model import lora
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Decoder, held_dtype, param_shapes

_SMALLER_STATE = (
    "Set lora.rank=16 with lora.base_dtype=bfloat16, or optimizer.name=adafactor, or split them over more devices "
    "with mesh.fsdp."
)
STATE_ADVICE = f"placing the weights and the optimiser's state. {_SMALLER_STATE}"

_USABLE = 0.85  # The rest is for programs, logits while decoding, and the gaps between arrays.
_SHARE_AMONG_STRANGERS = 0.4  # For the KV cache, where it is not known what else the device holds.
_CPU_CACHE = 4 * GIB
_CPU_SLOTS, _MOST_SLOTS = 64, 256
_FEWEST_SLOTS = 4  # Fewer are no faster, since the weights must be read all the same.
_WORTH_NARROWING = 64  # Replies whose lengths differ by less get no narrower programs.
_ENOUGH_TOKENS, _MOST_TOKENS = 4096, 16_384  # In a micro-batch: the products are near their peak, and gain no more.
_LOGIT_BYTES = 24  # The student's and a teacher's, their softmaxes, and the gradient.


def _floor_power(value: float) -> int:
    return 1 << max(int(value), 1).bit_length() - 1


def resident_bytes(arch: Architecture, mesh: Mesh, copies: int = 0, state: int = 0) -> float:
    """On one device: the weights, so many more `copies` of the trained ones, and an optimiser's `state` bytes."""
    weights = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(param_shapes(arch)))
    return (weights + 4 * copies * _trained(arch) + state) * mesh.shape["data"] / mesh.size


def _held_size(arch: Architecture) -> int:
    return jnp.dtype(held_dtype(arch)).itemsize


def _trained(arch: Architecture) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(lora.trainable(param_shapes(arch))))


class Needs(NamedTuple):
    """What a run keeps on a device, beside the arrays whose sizes are to be chosen."""

    resident: float  # Bytes.
    tokens: int  # That a micro-batch has to hold.
    samplers: Sequence[Architecture]  # The other models that sample.
    teachers: Sequence[Architecture]  # The other weights that are cast for an update.


def fitted(
    config: EngineConfig, arch: Architecture, mesh: Mesh, sampler_tensor: int = 0, needs: Needs | None = None
) -> EngineConfig:
    """`config` with its open sizes filled in."""
    memory = device_memory(list(mesh.devices.flat))
    chosen: dict[str, Any] = {"wave": _CPU_SLOTS, "head_chunk": 512, "remat": False, "squeeze": True}
    if memory is not None:
        size = jnp.dtype(execution(config, arch, mesh, decodes=False).dtype).itemsize
        known = needs or Needs(resident_bytes(arch, mesh), 0, (), ())
        free = _USABLE * memory - known.resident
        copy = max(
            min(size, _held_size(model))
            * sampler_parameters(model, mesh.shape["expert"])
            / sampling_mesh(mesh, model, sampler_tensor).shape["tensor"]
            for model in (arch, *known.samplers)
        )
        share = min(max(math.floor(100 * (free - copy) / memory) / 100, 0.01), 1 if needs else _SHARE_AMONG_STRANGERS)
        chosen = {"wave": _MOST_SLOTS, "wave_memory": share, "squeeze": False}
        chosen |= _for_learning(config, arch, mesh, size, free, known)
    return dataclasses.replace(config, **{key: value for key, value in chosen.items() if getattr(config, key) is None})


def _for_learning(
    config: EngineConfig, arch: Architecture, mesh: Mesh, size: int, free: float, needs: Needs
) -> dict[str, Any]:
    """For activations of `size` bytes, and `free` bytes beside what is resident."""
    logits = _LOGIT_BYTES * arch.vocab_size / mesh.shape["tensor"]
    chunk = config.head_chunk or min(max(_floor_power(free / 5 / logits), 128), 2048)
    casts = sum(resident_bytes(model, mesh) for model in (arch, *needs.teachers) if size < _held_size(model)) * size / 4
    gradient = resident_bytes(arch, mesh, 1) - resident_bytes(arch, mesh)
    # The vocabulary's matrix is gathered for the embedding and for the head, and each has a gradient.
    room = free - casts - gradient - chunk * logits - 12 * arch.vocab_size * arch.width / mesh.shape["tensor"]
    # So are one layer's experts, whose gradient is summed in float32.
    room -= (2 * size + 8) * expert_parameters(arch) / (arch.layers * mesh.shape["expert"] * mesh.shape["tensor"])
    kept, recomputed = (room / _token_bytes(arch, mesh, size, remat) for remat in (False, True))
    wanted = max(needs.tokens, config.micro_batch_tokens or (0 if config.micro_batch else _ENOUGH_TOKENS))
    remat = kept < wanted if config.remat is None else config.remat
    tokens = min(max(_floor_power(recomputed if remat else kept), 1024), _MOST_TOKENS)
    return {"head_chunk": chunk, "remat": remat, "micro_batch_tokens": None if config.micro_batch else tokens}


def require_room(resident: float, memory: float | None) -> None:
    if memory is not None and resident > _USABLE * memory:
        raise UserError(
            f"The weights and the optimiser's state take {resident / GIB:.1f} GiB of a device's {memory / GIB:.1f}, "
            f"which leaves no room to work. {_SMALLER_STATE}"
        )


def _token_bytes(arch: Architecture, mesh: Mesh, size: int, remat: bool) -> float:
    """What the gradient holds for each token: something of every layer, and all of the one that it is working on."""
    inner, routed = 2 * arch.mlp_width, 0
    if arch.experts:  # Their products are never kept. A device has room for all the tokens that might choose it.
        spread = mesh.shape["expert"]
        inner, routed = 2 * arch.experts.count, (2 * min(spread * arch.experts.active, arch.experts.count) + 3 * spread)
    layer = (2 * (arch.heads + arch.kv_heads) * arch.head_size + inner) / mesh.shape["tensor"] + 3 * arch.width
    return size * (arch.layers * (arch.width if remat else layer) + 6 * layer + routed * arch.width)


def page_bytes(decoder: Decoder, page: int) -> int:
    """On one device."""
    arch, mesh = decoder.arch, decoder.execution.mesh
    heads = 2 * arch.kv_heads // (mesh.shape["tensor"] if mesh else 1)
    return arch.layers * page * heads * cache.channels(decoder) * jnp.dtype(decoder.execution.dtype).itemsize


def cache_shape(decoder: Decoder, config: EngineConfig, traffic: Traffic) -> CacheShape:
    """For the sampler's `decoder`, and a `config` that has been `fitted`."""
    mesh, kernel = decoder.execution.mesh, decoder.execution.decode_attention
    assert mesh is not None and config.wave is not None
    memory = device_memory(list(mesh.devices.flat))
    if decoder.execution.platform == "cpu":
        page, stretch, block, blocks = (16, 16, 8, 16) if traffic.usual <= 128 else (16, 16, 32, 8)
    else:
        page, stretch, block, blocks = (32, 32, 128, 8) if traffic.usual <= 1024 else (128, 64, 256, 8)
    table = -(-traffic.longest // page)
    room = int((memory * (config.wave_memory or 1) if memory else _CPU_CACHE) // page_bytes(decoder, page))
    if memory and room <= table:
        raise UserError(
            f"The KV cache has room for {room * page} tokens, and one sequence may need {traffic.longest}. Raise "
            f"engine.wave_memory from {config.wave_memory:g} or mesh.sampler_tensor, or lower rollout.max_new_tokens."
        )
    slots = min(config.wave, power_of_two(-(-traffic.replies // data_shards(mesh))))
    # The last page of each is one to copy from.
    pages = max(min(room, slots * (table + 1)), table + 1)
    widths, reads = [slots], [slots * table]
    if traffic.spread >= _WORTH_NARROWING and decoder.execution.platform == "cpu":  # There, a slot costs time.
        widths += [slots >> halvings for halvings in (1, 2, 3) if slots >> halvings >= _FEWEST_SLOTS]
    if kernel == "fused":  # Its list is read to the end. A shared page is listed for each of its readers.
        most = max(min(slots * table, 2 * pages), table)
        reads = [most >> halvings for halvings in range(4) if most >> halvings >= 4 * slots or not halvings]
    return CacheShape(slots, pages, page, table, stretch, block, blocks, tuple(sorted(widths)), tuple(sorted(reads)))


def sampling_advice(config: EngineConfig, shape: CacheShape) -> str:
    if config.wave_memory is None:
        return f"sampling. Lower engine.wave from {shape.slots}."
    return f"sampling. Lower engine.wave_memory from {config.wave_memory:g}."


def learning_advice(config: EngineConfig, packing: Packing | None) -> str:
    if packing and packing.usual.tokens > packing.usual.longest:
        return f"learning. Lower engine.micro_batch_tokens from {packing.usual.tokens}."
    if not config.remat:
        return "learning. Set engine.remat=True."
    return (
        f"learning. Lower engine.head_chunk from {config.head_chunk}, or rollout.max_new_tokens, or raise mesh.tensor."
    )


@contextlib.contextmanager
def explained(advice: str) -> Iterator[None]:
    """Turns the runtime's report of exhausted memory into one line. `advice` names the work and the key."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:  # A failed transfer raises the latter.
        if isinstance(error, UserError) or "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(f"The devices ran out of memory while {advice}") from None
