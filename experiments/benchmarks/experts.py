"""Checks and times one mixture-of-experts layer of Qwen3-30B-A3B's size in bfloat16, on a GPU and with no download.

    python experiments/benchmarks/experts.py
    python experiments/benchmarks/experts.py --device cpu    # A rehearsal at tiny sizes.

The reference applies every expert to every token in float32. The exit status is 1 if an output or a gradient is
further from it than bfloat16 explains, or if two separately compiled runs differ in any bit.
"""

import argparse
import functools
import sys
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from machine import fastest

from jaxreflect.lab.tables import Table
from jaxreflect.model import experts
from jaxreflect.model.execution import Execution
from jaxreflect.run.xla import determinism

ACTIVE, COUNTS = 8, (32, 128)
TOLERANCE = 0.02  # Of the relative error in norm. bfloat16 rounds by up to 0.004, several times over.


class Size(NamedTuple):
    width: int
    inner: int
    trained: int  # Tokens in a micro-batch.
    decoded: int  # Tokens in an iteration of the sampler.


SIZES = {"cuda": Size(2048, 768, 8192, 64), "cpu": Size(64, 32, 256, 16)}


class Inputs(NamedTuple):
    x: jax.Array
    logits: jax.Array
    matrices: experts.Matrices


def random_inputs(size: Size, count: int, tokens: int) -> Inputs:
    keys = iter(jax.random.split(jax.random.key(0, impl="rbg"), 6))

    def normal(*shape: int) -> jax.Array:
        return jax.random.normal(next(keys), shape)

    shapes = (size.inner, size.width), (size.inner, size.width), (size.width, size.inner)
    matrices = tuple((normal(count, *shape) / shape[1] ** 0.5).astype("bfloat16") for shape in shapes)
    logits = normal(tokens, count) + 0.5 * normal(count)  # Some experts are favoured, as in a trained model.
    return Inputs(normal(tokens, size.width).astype("bfloat16"), logits, matrices)


def ours(inputs: Inputs) -> jax.Array:
    routing, weights = experts.route(experts.Experts(inputs.logits.shape[1], ACTIVE, True), inputs.logits[None])
    return experts.mix(Execution("bfloat16"), jax.nn.silu, inputs.x[None], routing.choices, weights, inputs.matrices)[0]


def reference(inputs: Inputs) -> jax.Array:
    x, logits, matrices = jax.tree.map(lambda array: array.astype("float32"), inputs)
    is_chosen = jax.nn.one_hot(jnp.argsort(-logits)[:, :ACTIVE], logits.shape[1]).sum(1) > 0
    dot = functools.partial(jnp.dot, precision="highest")

    @jax.checkpoint
    def add_expert(total: jax.Array, expert: Any) -> tuple[jax.Array, None]:
        share, (gate, up, down) = expert
        return total + share[:, None] * dot(jax.nn.silu(dot(x, gate.T)) * dot(x, up.T), down.T), None

    return jax.lax.scan(add_expert, jnp.zeros_like(x), (jax.nn.softmax(logits, where=is_chosen).T, matrices))[0]


def with_gradient(layer: Any, inputs: Inputs) -> tuple[jax.Array, Inputs]:
    output, backward = jax.vjp(layer, inputs)
    return output, backward(inputs.x[::-1].astype(output.dtype))[0]


@jax.jit
def largest_error(found: Any, expected: Any) -> jax.Array:
    def error(a: jax.Array, b: jax.Array) -> jax.Array:
        a, b = a.astype("float32"), b.astype("float32")
        return jnp.sqrt(((a - b) ** 2).sum() / (b**2).sum())

    return jnp.stack(jax.tree.leaves(jax.tree.map(error, found, expected))).max()


@jax.jit
def are_equal(first: Any, second: Any) -> jax.Array:
    return jnp.stack(jax.tree.leaves(jax.tree.map(jnp.array_equal, first, second))).all()


def measure(size: Size, count: int, trains: bool) -> list[str]:
    tokens = size.trained if trains else size.decoded
    inputs = jax.jit(random_inputs, static_argnums=(0, 1, 2))(size, count, tokens)

    def compiled(layer: Any) -> Any:
        return jax.jit(lambda inputs: with_gradient(layer, inputs) if trains else layer(inputs))

    program = compiled(ours)
    found = program(inputs)
    error, repeats = float(largest_error(found, compiled(reference)(inputs))), are_equal(found, compiled(ours)(inputs))
    seconds = fastest(lambda: program(inputs))
    useful = (3 if trains else 1) * 6 * tokens * ACTIVE * size.width * size.inner
    return [
        f"{'Output and gradient' if trains else 'Output'}, {tokens:,} tokens",
        f"{ACTIVE} of {count}",
        f"{error:.4f}",
        "yes" if repeats else "no",
        f"{1000 * seconds:.2f}",
        f"{useful / seconds / 1e12:.3g}",
        "passed" if repeats and error < TOLERANCE else "FAILED",
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", choices=SIZES, default="cuda", help="cpu is a rehearsal")
    device = parser.parse_args().device
    jax.config.update("jax_platforms", device)
    jax.config.update("jax_enable_compilation_cache", False)
    determinism.configure(True)
    size = SIZES[device]
    rows = [measure(size, count, trains) for trains in (True, False) for count in COUNTS]
    print(f"{jax.devices()[0].device_kind}, JAX {jax.__version__}. Experts of {size.width} x {size.inner}.\n")
    print(Table(["Pass", "Experts", "Error", "Bit-equal", "ms", "Active TFLOP/s", "Verdict"], rows).markdown())
    return int(any(row[-1] == "FAILED" for row in rows))


if __name__ == "__main__":
    sys.exit(main())
