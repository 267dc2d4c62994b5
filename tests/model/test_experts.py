"""The mixture-of-experts layer, and its checkpoints."""

import functools
import json
import re
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxreflect import UserError
from jaxreflect.engine import flops
from jaxreflect.model import experts
from jaxreflect.model.config import read_architecture
from jaxreflect.model.execution import Execution
from jaxreflect.model.experts import Experts
from tests import dense
from tests.helpers import REFERENCES, assert_trees_close, load_checkpoint, write_tensors

WIDTH, INNER, NAMES = 64, 48, ("gate_proj", "up_proj", "down_proj")
CONFIG = json.loads((REFERENCES / "qwen3_moe" / "config.json").read_text())


def layer(shape, mlp, x, given=None):
    routing, weights = experts.route(shape, x @ mlp["gate"]["weight"].T, given)
    matrices = tuple(mlp["experts"][name]["weight"] for name in NAMES)
    return experts.mix(Execution(), jax.nn.silu, x[None], routing.choices[None], weights[None], matrices)[0]


def random_layer(count, tokens):
    normal = functools.partial(np.random.default_rng(0).standard_normal, dtype=np.float32)
    shapes = dict(zip(NAMES, [(INNER, WIDTH), (INNER, WIDTH), (WIDTH, INNER)], strict=True))
    matrices = {name: {"weight": normal((count, *shape)) / 8} for name, shape in shapes.items()}
    return {"gate": {"weight": normal((count, WIDTH)) / 8}, "experts": matrices}, normal((tokens, WIDTH))


@pytest.mark.parametrize(("normalised", "expected"), [(False, [0.6439, 0.2369]), (True, [0.7311, 0.2689])])
def test_the_router_weighs_its_choices(normalised, expected):
    routing, weights = jax.jit(experts.route, static_argnums=0)(Experts(4, 2, normalised), np.float32([2, 1, 0, -1]))
    assert routing.choices.tolist() == [0, 1] and weights.tolist() == pytest.approx(expected, abs=1e-4)


@pytest.mark.contract
@pytest.mark.parametrize(("platform", "tokens"), [("cpu", 1), ("cpu", 75), ("gpu", 75), ("gpu", 700)])
def test_no_token_is_dropped_however_uneven_the_routing(platform, tokens, monkeypatch):
    monkeypatch.setattr(Execution, "platform", platform)
    shape, given = Experts(20, 3, False), random_layer(20, tokens)

    def with_gradient(function):
        def both(given, choices):
            output, backward = jax.vjp(lambda *given: function(*given, choices), *given)
            return output, backward(given[1])

        return jax.jit(both)

    ours = with_gradient(functools.partial(layer, shape))
    expected = with_gradient(lambda *arguments: dense.mixture(shape, *arguments)[0])
    spread = np.random.default_rng(1).random((tokens, 20)).argsort()[:, :3]
    for choices in (spread, np.tile([19, 0, 7], (tokens, 1))):
        assert_trees_close(ours(given, choices), expected(given, choices), 1e-5)


def most_flops(count, active, tokens=1024):
    """Of the compiled gradient, if each of its two loops ran all the rounds that it has room for.

    A product over all the tokens, as the router's, is outside the loops.
    """
    gradient = jax.grad(lambda *given: (layer(Experts(count, active, True), *given) ** 2).sum(), (0, 1))
    compiled = jax.jit(gradient).lower(*random_layer(count, tokens)).compile()
    [rounds] = set(re.findall(rf"f32\[(\d+),1,\d+,{WIDTH}\].* while\(", compiled.as_text()))
    text, total = compiled.as_text(), 0
    shapes = {name: sizes.split(",") for name, sizes in re.findall(r"(%[\w.-]+) = f32\[([\d,]+)\]", text)}
    for line in text.splitlines():
        if found := re.search(r"(%[\w.-]+) = .* dot\((%[\w.-]+), .*lhs_contracting_dims=\{(\d)\}", line):
            each = 2 * np.prod(np.int64(shapes[found[1]])) * int(shapes[found[2]][int(found[3])])
            total += each * (1 if str(tokens) in shapes[found[1]] + shapes[found[2]] else int(rounds))
    return int(total)


@pytest.mark.contract
def test_the_compiled_cost_follows_the_active_experts():
    """A gradient takes nine products for each pair of a token and an expert, and two more are recomputed."""
    one_expert = 9 * 2 * 1024 * WIDTH * INNER
    costs = {(count, active): most_flops(count, active) / one_expert for count, active in [(32, 2), (32, 8), (128, 8)]}
    print(f"\nIn experts for each token: {costs}")
    assert all(active < cost < 2.1 * active for (_, active), cost in costs.items())
    assert costs[128, 8] < 1.1 * costs[32, 8]


def test_flops_count_the_active_experts():
    few, many = (read_architecture(CONFIG | {"num_local_experts": count}) for count in (8, 128))
    more_active = read_architecture(CONFIG | {"num_experts_per_tok": 4})
    assert flops.of_token(many, 0) - flops.of_token(few, 0) == 2 * 2 * 120 * 16  # The two routers.
    assert flops.of_token(more_active, 0) - flops.of_token(few, 0) == 2 * 2 * 3 * 12 * 16


def test_stacked_experts_are_read_and_each_is_written_by_itself(tmp_path):
    folder = REFERENCES / "qwen3_moe_stacked"
    stacked = safetensors.numpy.load_file(folder / "model.safetensors")
    arch, params = load_checkpoint(folder)
    write_tensors(tmp_path, params, arch, "float32", 10**6)
    written, stem = safetensors.numpy.load_file(tmp_path / "model.safetensors"), "model.layers.1.mlp.experts"
    assert written.keys() == safetensors.numpy.load_file(REFERENCES / "qwen3_moe" / "model.safetensors").keys()
    gate, up, down = (written[f"{stem}.5.{name}.weight"] for name in NAMES)
    np.testing.assert_array_equal(np.concatenate([gate, up]), stacked[f"{stem}.gate_up_proj"][5])
    np.testing.assert_array_equal(down, stacked[f"{stem}.down_proj"][5])


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"mlp_only_layers": [0]}, "mlp_only_layers"),
        ({"decoder_sparse_step": 2}, "decoder_sparse_step"),
        ({"num_experts_per_tok": 9}, "num_experts_per_tok"),
        ({"num_local_experts": 0}, "num_local_experts"),
        ({"num_local_experts": 4}, "has shape"),
        ({"moe_intermediate_size": 8}, "has shape"),
        *(({"model_type": name}, f"{name}.* recurrent") for name in ("qwen3_next", "qwen3_5", "qwen3_5_moe", "mamba")),
        ({"model_type": "smollm3", "no_rope_layers": [1]}, "no_rope_layers"),
    ],
)
def test_what_is_not_implemented_is_refused_by_name(changes, cause, tmp_path):
    folder = shutil.copytree(REFERENCES / "qwen3_moe_stacked", tmp_path / "model")
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    with pytest.raises(UserError, match=cause):
        load_checkpoint(folder)


def test_older_spellings_mean_the_same():
    old = {key: value for key, value in CONFIG.items() if key != "num_local_experts"} | {"num_experts": 8}
    assert read_architecture(old) == read_architecture(CONFIG)
    smol = json.loads((REFERENCES / "smollm3" / "config.json").read_text())
    assert read_architecture(smol | {"no_rope_layers": None, "layer_types": None}) == read_architecture(smol)
