"""The work that a phase cannot avoid, counted from the model's shape. Recomputation and padding are left out."""

import math
from typing import NamedTuple

import jax

from jaxreflect.engine.chips import Chip
from jaxreflect.engine.flops import keys_seen, of_head, of_token
from jaxreflect.engine.mesh import sampler_parameters
from jaxreflect.engine.update_rules import matrices
from jaxreflect.model.config import Architecture
from jaxreflect.model.decoder import Params


class Cost(NamedTuple):
    flops: float = 0
    bytes: float = 0  # Moved to or from a device's own memory, summed over the devices.

    def seconds(self, chip: Chip, chips: int = 1) -> float:
        """A floor: the slower of computing and reading, with communication taken as free."""
        return max(self.flops / chip.flops, self.bytes / chip.bandwidth) / chips


def layer_flops(arch: Architecture, sequences: float, earlier: float, tokens: float) -> float:
    """A forward pass through the layers, for `tokens` in each sequence behind `earlier` ones."""
    return float(sequences * tokens * of_token(arch, earlier + tokens / 2))


def forward(arch: Architecture, prompts: int, group: int, prompt_tokens: int, tokens: int) -> Cost:
    """Each prompt once, and then its completions with their logits."""
    flops = layer_flops(arch, prompts, 0, prompt_tokens) + layer_flops(arch, prompts * group, prompt_tokens, tokens)
    return Cost(flops + of_head(arch, prompts * group * tokens))


def orthogonalising_flops(trained: Params) -> float:
    """Muon's five Newton-Schulz iterations, of three products each, on every layer's matrices."""
    pairs = zip(jax.tree.leaves(trained["layers"]), jax.tree.leaves(matrices(trained)["layers"]), strict=True)
    stacks = ((math.prod(leaf.shape[:-2]), *sorted(leaf.shape[-2:])) for leaf, is_matrix in pairs if is_matrix)
    return float(sum(5 * count * 2 * short**2 * (2 * long + short) for count, short, long in stacks))


def decode(
    arch: Architecture,
    prompts: int,
    group: int,
    prompt_tokens: int,
    tokens: int,
    passes: int,
    itemsize: int,
    expert: int = 1,
) -> Cost:
    """Each token reads the keys and values before it, and each of `passes` fillings of the slots the weights."""
    flops = layer_flops(arch, prompts * group, prompt_tokens, tokens) + of_head(arch, prompts * group * tokens)
    weights = sampler_parameters(arch, expert) - (not arch.tied) * arch.vocab_size * arch.width
    keys = prompts * (keys_seen(arch, prompt_tokens) + group * keys_seen(arch, tokens / 2))
    return Cost(flops, float(tokens * itemsize * (passes * weights + 2 * arch.kv_heads * arch.head_size * keys)))
