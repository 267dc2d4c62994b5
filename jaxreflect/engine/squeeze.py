"""Leaves a tree's padding out of all but attention.

A tree has `X` padded slots. If few of them hold a token, those are moved into `C` slots for the matrix products, and
back around each layer's attention.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxreflect.model.attention import Tree

_SHARES = (0.5, 0.75)  # Of `X`. Each is a program of its own.
_FEWEST_SLOTS, _FEWEST_ROWS = 1024, 4  # Smaller trees save less than their programs cost.

Move = Callable[[jax.Array], jax.Array]


def _slots(tree: Tree) -> int:
    return sum(level.tokens.shape[1] * level.tokens.shape[2] for level in tree)


def _with(tree: Tree, kept: np.ndarray | None) -> Tree:
    return *tree[:-1], tree[-1]._replace(kept=kept)


def _rooms(tree: Tree) -> list[int]:
    worthwhile = _slots(tree) >= _FEWEST_SLOTS and tree[-1].tokens.shape[1] >= _FEWEST_ROWS
    return [int(share * _slots(tree)) // 8 * 8 for share in _SHARES] if worthwhile else []


def fit(tree: Tree) -> Tree:
    """The tree in the fewest slots that hold every shard's tokens."""
    masks = (np.arange(level.tokens.shape[-1]) < level.lengths[..., None] for level in tree)
    real = np.concatenate([mask.reshape(len(mask), -1) for mask in masks], 1)
    room = next((own for own in _rooms(tree) if own >= real.sum(1).max()), None)
    if room is None:
        return tree
    places = np.sort(np.where(real, np.arange(real.shape[1]), real.shape[1]))  # A spare slot points past the end.
    return _with(tree, places[:, :room].astype(np.int32))


def shapes(tree: Tree) -> list[Tree]:
    """Every shape that `fit` can give to trees like this one."""
    rooms = [np.zeros((len(tree[-1].tokens), room), np.int32) for room in _rooms(tree)]
    return [_with(tree, kept) for kept in (None, *rooms)]


def moves(tree: Tree) -> tuple[Move, Move]:
    """The functions from `[B, X, ...]` to `[B, C, ...]`, and back. Padding becomes 0."""
    if (kept := tree[-1].kept) is None:
        return (lambda array: array,) * 2
    room = kept.shape[1]
    back = jax.vmap(lambda own: jnp.full(_slots(tree), room).at[own].set(jnp.arange(room), mode="drop"))(kept)
    return (lambda array: _move(array, kept, back)), (lambda array: _move(array, back, kept))


@jax.custom_vjp
def _move(array: jax.Array, sources: jax.Array, targets: jax.Array) -> jax.Array:
    """No slot is read twice, so the gradient is the opposite move, which is cheaper than a scatter."""
    return jax.vmap(lambda shard, own: shard.at[own].get(mode="fill", fill_value=0))(array, sources)


_move.defvjp(
    lambda array, sources, targets: (_move(array, sources, targets), (targets, sources)),
    lambda opposite, cotangent: (_move(cotangent, *opposite), None, None),
)
