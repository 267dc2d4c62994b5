"""The real GPU compiler builds for each card. Nothing runs on a GPU."""

import json
import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

import jaxreflect
from jaxreflect.engine.chips import CARDS, chip_of, compute_capability, device_memory
from jaxreflect.plan import budget, phases, report, slices
from jaxreflect.run.settings import resolve
from tests.plan import hlo

pytestmark = pytest.mark.gpu


def compiled_text(card, function, *arguments):
    sharding = jax.sharding.SingleDeviceSharding(slices.devices(slices.find_slice(f"{card}-1"))[0])
    abstract = [jax.ShapeDtypeStruct(shape, dtype, sharding=sharding) for shape, dtype in arguments]
    return jax.jit(function).lower(*abstract).compile().as_text()


@pytest.mark.parametrize(("card", "chip"), CARDS.items())
def test_each_card_is_recognised_and_compiled_for(card, chip):
    devices = slices.devices(slices.find_slice(f"{card}-16"))
    assert len(devices) == 16 and chip_of(devices[0]) == chip
    assert compute_capability(devices[0]) == chip.capability and device_memory(devices) == chip.memory
    assert "fusion" in compiled_text(card, lambda x: jnp.sort(x @ x), ((4096, 4096), jnp.float32))


@pytest.mark.parametrize("card", ["h100", "a100", "l4"])
def test_cudnns_attention_and_its_gradient_compile(card):
    def loss(q, k, v, mask, lengths):
        mixed = jax.nn.dot_product_attention(q, k, v, mask=mask, key_value_seq_lengths=lengths, implementation="cudnn")
        return mixed.sum()

    queries, keys = ((2, 256, 16, 128), jnp.bfloat16), ((2, 256, 8, 128), jnp.bfloat16)
    text = compiled_text(card, jax.grad(loss), queries, keys, keys, ((2, 1, 256, 256), bool), ((2,), jnp.int32))
    assert "SoftmaxBackward" in text


def test_the_command_plans_for_several_cards():
    command = [sys.executable, "-m", "jaxreflect", "plan", "--config", "smoke", "--gpu", "l4-2", "--json"]
    plan = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    assert plan["fits"] and plan["gpu"] == "l4-2" and plan["phases"]


def planned(name, gpu, **keys):
    config = resolve(jaxreflect.load_config(name, {key.replace("__", "."): value for key, value in keys.items()}))
    return budget.make_plan(config, slices.find_slice(gpu))


@pytest.fixture(scope="module")
def long_replies():
    """Qwen3-1.7B on an H100, with sequences of 16,384 tokens."""
    plan = planned("trace_qwen3_1_7b:grpo", "h100-1", rollout__max_new_tokens=15_360, eval__problems=8)
    return {measured.phase.name: measured for measured in plan.phases}


@pytest.mark.parametrize("load", ["attempt", "evaluation"])  # The second has top-k and top-p.
def test_a_token_takes_few_launches_no_loop_and_no_copy_of_the_cache(long_replies, load):
    decode = long_replies[f"{load}: decode"]
    [token] = hlo.loop_bodies(decode.compiled.as_text())
    launches, cache = len(hlo.launches(token)), phases.bytes_per_device(decode.phase.arguments[0])
    share = decode.compiled.memory_analysis().temp_size_in_bytes / cache
    print(f"\n{load}, JAX {jax.__version__}: {launches} launches a token, temporaries {share:.1%} of the cache")
    assert share < 0.05 and not any(" conditional(" in line for line in token)
    assert launches <= 750


def test_the_gradient_of_16384_tokens_has_no_square_and_no_loop_that_the_host_runs(long_replies):
    gradient = long_replies["attempt: gradient"]
    text = gradient.compiled.as_text()
    assert gradient.phase.arguments[2].targets.shape == (1, 16_384) and "SoftmaxBackward" in text
    assert not [shape for shape in hlo.shapes(text) if sum(size >= 15_360 for size in shape) > 1]
    assert max(map(math.prod, hlo.shapes(text, "pred"))) <= 1024 * 151_936  # No mask exceeds a chunk of logits.
    assert text.count(" while(") == text.count("known_trip_count")


@pytest.mark.parametrize(
    ("name", "gpu", "keys"),
    [
        ("colab_qwen3_0_6b", "h100-1", {}),
        ("colab_qwen3_0_6b", "h100-8", {}),
        ("colab_qwen3_0_6b", "t4-1", {}),
        ("trace_qwen3_1_7b", "h100-1", {}),
        ("trace_qwen3_1_7b", "h100-8", {}),
        ("trace_qwen3_8b", "h200-1", {"lora__rank": 32}),
        ("trace_qwen3_8b", "h100-8", {}),
        ("minirl_qwen3_30b_a3b", "h100-8", {}),
    ],
)
def test_a_shipped_config_fits_with_the_sizes_that_it_chooses(name, gpu, keys):
    plan = planned(name, gpu, **keys)
    print(f"\n{name} {keys or ''}\n{report.text(report.record(plan))}")
    assert plan.fits
