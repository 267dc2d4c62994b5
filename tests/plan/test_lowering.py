"""Every Pallas kernel goes through the TPU's lowering, which checks its blocks and needs no libtpu."""

import dataclasses

import jax
import pytest
from jax.sharding import AbstractDevice, AbstractMesh

import jaxreflect
from jaxreflect.engine import memory, warmup
from jaxreflect.engine.config import EngineConfig
from jaxreflect.engine.mesh import MeshConfig, make_mesh
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import Demand, Traffic
from jaxreflect.methods import PolicyGradient
from jaxreflect.model.config import read_architecture
from jaxreflect.model.execution import Execution
from tests.helpers import ONE_DEVICE

QWEN = read_architecture(jaxreflect.load_config("trace_qwen3_1_7b").model.shape.to_dict())
MIXTURE = read_architecture(jaxreflect.load_config("minirl_qwen3_30b_a3b").model.shape.to_dict())
NARROW = dataclasses.replace(QWEN, head_size=64, rope=dataclasses.replace(QWEN.rope, frequencies=(1.0,) * 32))
WINDOWED = dataclasses.replace(NARROW, window=512, windowed=(True, False) * 14)


def as_on_a_tpu(programs):
    """Its programs were jitted around the decoder, so that is changed in place."""
    execution = dataclasses.replace(programs.decoder.execution, attention="splash", decode_attention="paged")
    object.__setattr__(programs.decoder, "execution", execution)
    return programs


def lowered(program, mesh, *arguments):
    device = AbstractDevice("TPU v5 lite", 1, "tpu")
    of_tpus = AbstractMesh(mesh.axis_sizes, mesh.axis_names, mesh.axis_types, abstract_device=device)
    with jax.sharding.use_abstract_mesh(of_tpus):
        return program.trace(*arguments).lower(lowering_platforms=("tpu",)).as_text()


@pytest.mark.parametrize(
    ("arch", "layout"),
    [
        pytest.param(QWEN, ONE_DEVICE, id="Qwen3-1.7B"),
        pytest.param(WINDOWED, ONE_DEVICE, id="a window and narrow heads"),
        pytest.param(MIXTURE, MeshConfig(expert=8), id="Qwen3-30B-A3B", marks=pytest.mark.contract),
    ],
)
def test_prefill_decoding_and_the_gradient_lower_for_a_tpu(arch, layout, monkeypatch):
    monkeypatch.setattr(Execution, "platform", "tpu")
    shard_map = jax.shard_map  # It must take the mesh of TPUs from the context, in place of that of the CPUs.
    monkeypatch.setattr(jax, "shard_map", lambda function, mesh, **options: shard_map(function, **options))
    config = EngineConfig("bfloat16", micro_batch_tokens=4096)
    learner = as_on_a_tpu(Programs(arch, make_mesh(layout, arch), config))
    sampler, mesh, terms, settings = as_on_a_tpu(learner.sampling), learner.mesh, (PolicyGradient(),), Sampling(3072)

    shape, params = (
        memory.cache_shape(sampler.decoder, learner.config, Traffic(64, 4096, 4096, 0)),
        warmup.sampler_params(sampler),
    )
    assert "splash_mha_fwd" in lowered(sampler.prefill, mesh, *warmup.prefill_arguments(sampler, params, shape))
    arguments = warmup.decode_arguments(sampler, params, shape, settings, shape.slots, shape.reads[-1])
    assert "ragged_paged_attention" in lowered(sampler.decode, mesh, settings.compiled, (0,), *arguments)

    batch = warmup.abstract_batch(learner, learner.packing(Demand(64, 8, 0, 1024, 0, 3072, 4096)).usual, terms)
    given = warmup.abstract_params(learner), warmup.pass_params(learner), batch, []
    text = lowered(learner.accumulate, mesh, terms, *given)
    assert all(f"splash_mha_{part}" in text for part in ("fwd", "dq", "dkv"))
