"""The real TPU compiler builds the sampler and the update for a v5e-8. Nothing runs on a TPU."""

import jax
import numpy as np
import pytest

from jaxreflect.engine.batches import plan_work
from jaxreflect.engine.gradient import TeacherStates
from jaxreflect.engine.mesh import MeshConfig, make_mesh
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.packing import PromptLayout
from jaxreflect.engine.programs import EngineConfig, Programs
from jaxreflect.engine.sampler import Sampling, Wave
from jaxreflect.methods import Rollout, Row
from jaxreflect.methods.trace import TRACE
from jaxreflect.model.config import read_architecture
from jaxreflect.model.decoder import output_matrix, param_shapes

pytestmark = pytest.mark.tpu

# The shape of a Llama of 1.2 billion parameters.
CONFIG = {
    "model_type": "llama",
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "tie_word_embeddings": True,
}
PROMPTS, GROUP, LENGTH = 16, 8, 256
CHIP_BYTES = 16 * 2**30
CONTEXTS = [(7,) * 64 + (index,) * 192 for index in range(PROMPTS)]


@pytest.fixture(scope="module", params=[MeshConfig(1, 8, 1), MeshConfig(2, 2, 2)], ids=["1x8x1", "2x2x2"])
def programs(request):
    from jax.experimental import topologies

    topology = topologies.get_topology_desc(
        platform="tpu",
        topology_name="v5e:2x4",
        chip_config_name="default",
        chips_per_host_bounds=(2, 2, 1),
        num_slices=1,
        wrap=(False,) * 3,
    )
    arch = read_architecture(CONFIG)
    return Programs(arch, make_mesh(request.param, arch, topology.devices), EngineConfig(remat=True))


def abstract(tree, shardings):
    def leaf(value, sharding):
        return jax.ShapeDtypeStruct(value.shape, value.dtype, sharding=sharding)

    return jax.tree.map(leaf, tree, jax.tree.broadcast(shardings, tree))


def compile_and_measure(name, function, *arguments):
    compiled = function.lower(*arguments).compile()
    memory = compiled.memory_analysis()
    size = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    print(f"{name}: {size / 2**30:.2f} GiB a chip")
    assert size < CHIP_BYTES
    return compiled.as_text()


def test_the_sampler_compiles(programs):
    params = abstract(param_shapes(programs.arch), programs.param_shardings)
    count = PROMPTS // programs.shards
    tree = PromptLayout.of(CONTEXTS).tree([CONTEXTS[:count]] * programs.shards, count)
    live = np.ones((programs.shards, count, GROUP), bool)
    wave = Wave(tree, live[..., 0].astype(np.int32), live, np.zeros((*live.shape, LENGTH), np.float32))
    settings = Sampling(LENGTH, top_k=20, top_p=0.95)
    text = compile_and_measure(
        "sampler", programs.sample, settings, (1,), params, abstract(wave, programs.batch_sharding)
    )
    assert "bf16" in text and "while" in text


def test_the_update_compiles_without_an_array_of_all_logits(programs):
    params = abstract(param_shapes(programs.arch), programs.param_shardings)
    rows = [Row(c, (1,) * LENGTH, 1.0, contexts={"teacher": (*c, 5)}) for c in CONTEXTS for _ in range(GROUP)]
    work = plan_work(rows, TRACE().terms(Rollout()), 0, GROUP, programs.shards)
    [trees] = work.teacher_trees.values()
    batch, tree = abstract((work.batches[0], trees[0]), programs.batch_sharding)

    compile_and_measure("teacher", programs.hidden_states, params, tree)
    hidden = abstract(jax.eval_shape(programs.hidden_states, params, tree), programs.batch_sharding)
    teachers = [TeacherStates(hidden, output_matrix(params))]
    text = compile_and_measure("gradient", programs.accumulate, work.terms, params, params, batch, teachers)
    vocabulary = CONFIG["vocab_size"] // programs.mesh.shape["tensor"]
    assert f"{programs.config.head_chunk},{vocabulary}]" in text
    assert f"{GROUP},{LENGTH},{vocabulary}]" not in text and f"4,512,{vocabulary}]" not in text

    state = abstract(jax.eval_shape(programs.init_state, params), programs.state_shardings)
    compile_and_measure("optimiser", programs.apply_gradient, OptimizerConfig(), params, state, params, 1.0, 1e-6)
