import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from jaxreflect import UserError
from jaxreflect.engine import head, inference, learner, optimizer
from jaxreflect.engine.batches import plan_work
from jaxreflect.engine.mesh import MeshConfig, make_mesh
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.rows import minibatches
from jaxreflect.engine.terms import token_weights
from jaxreflect.methods import Distillation, Likelihood, PolicyGradient, ReferenceKL, Row, Teacher
from tests import dense
from tests.helpers import ONE_DEVICE, assert_trees_close, tiny_model

HINTED = {"teacher": Teacher("reference", "hint"), "aggregation": "sequence_mean"}
TERMS = [
    PolicyGradient(),
    ReferenceKL(weight=0.3),
    Distillation(name="forward", weight=lambda step: 0.1 * step, **HINTED),
    Distillation(name="reverse", divergence="reverse", weight=0.2, **HINTED),
]


def make_rows():
    """Uneven groups and lengths behind a shared prefix, with a flat group, masks and missing hints."""
    rng = np.random.default_rng(0)

    def ids(count):
        return tuple(rng.integers(0, 260, count).tolist())

    prefix, rows = ids(19), []
    for group, size in enumerate([4, 1, 3, 2]):
        context = prefix + ids(1 + 4 * group)
        for _ in range(size):
            length = int(rng.integers(9, 17))
            spans = rng.random(length) < 0.4
            row = Row(
                context,
                ids(length),
                advantages=0.0 if group == 3 else rng.normal(size=length),
                mask=rng.random(length) < 0.8,
                weights={"policy": 1 - 0.5 * spans, "forward": spans, "reverse": ~spans},
                contexts={"hint": context + ids(5)} if len(rows) % 3 else {},
                temperature=0.7,
            )
            rows.append(row)
    rows[2] = rows[2].replace(mask=False)
    return [rows[index] for index in rng.permutation(len(rows))]


ROWS = make_rows()


def with_reference(model):
    params = model.weights["policy"]
    return {"policy": params, "reference": jax.tree.map(lambda leaf: leaf * 1.3, params)}


def gradient_and_loss(model, rows, terms, weights=None):
    work = plan_work(rows, terms, 5, model.programs.config.micro_batch, model.programs.shards)
    gradient, reports = learner.total_gradient(model.programs, weights or with_reference(model), work)
    return gradient, sum(float(value) for report in reports for value in report.losses.values())


@functools.cache
def naive(**factors):
    model = tiny_model()
    weights = with_reference(model)
    loss = functools.partial(dense.loss, arch=model.programs.arch, teacher=weights["reference"], rows=ROWS, **factors)
    return jax.jit(jax.value_and_grad(loss))(weights["policy"])


@pytest.mark.parametrize(
    ("mesh", "engine"),
    [
        (ONE_DEVICE, {"micro_batch": 16}),
        (ONE_DEVICE, {"micro_batch": 5, "head_chunk": 12, "remat": True}),
        (ONE_DEVICE, {"micro_batch": 3, "head_chunk": 20}),
        (MeshConfig(2, 2, 2), {"micro_batch": 2, "head_chunk": 12}),
    ],
    ids=["whole", "two parts, chunked, remat", "three parts, chunked", "eight devices"],
)
def test_the_gradient_equals_the_dense_reference(mesh, engine):
    expected_loss, expected = naive(reference_weight=0.3, forward_weight=0.5, reverse_weight=0.2)
    gradient, loss = gradient_and_loss(tiny_model(mesh, **engine), ROWS, TERMS)
    assert loss == pytest.approx(float(expected_loss), abs=1e-5)
    assert_trees_close(gradient, expected, 1e-4)


def test_skipped_rows_still_count_in_the_normaliser(tiny):
    assert plan_work(ROWS, TERMS[:1], 0, 8, 1).rows_run == len(ROWS) - 3
    expected = naive(reference_weight=0, forward_weight=0, reverse_weight=0)[1]
    assert_trees_close(gradient_and_loss(tiny, ROWS, TERMS[:1])[0], expected, 1e-4)


def test_a_teacher_with_the_same_weights_and_context_teaches_nothing(tiny):
    gradient, loss = gradient_and_loss(tiny, ROWS, [Distillation(teacher=Teacher())], tiny.weights)
    assert abs(loss) < 1e-6
    assert max(float(jnp.abs(leaf).max()) for leaf in jax.tree.leaves(gradient)) < 1e-6


def test_a_teacher_whose_weight_is_zero_is_not_run():
    assert set(plan_work(ROWS, [TERMS[0], TERMS[2]], 1, 8, 1).teacher_passes) == {HINTED["teacher"]}
    assert plan_work(ROWS, [TERMS[0], TERMS[2]], 0, 8, 1).teacher_passes == {}


def test_a_shared_prefix_and_each_prompt_are_laid_out_once():
    [batch] = plan_work(ROWS, TERMS, 1, 16, 1).batches
    real = (batch.pack.positions > 0).sum() + 1
    assert real == 19 + sum([0, 4, 8, 12]) + sum(len(row.tokens) for row in ROWS if row.covered.any())
    assert (batch.places[0, :, 0] < batch.targets.shape[1]).sum() == len(ROWS) - 1


def test_a_term_covers_and_counts_only_its_roles():
    rows = [Row((1,), (2, 3), role="retry"), Row((1,), (2, 3, 4, 5))]
    weights = token_weights(Likelihood(roles=("retry",)), rows, 0)
    assert [own.tolist() for own in weights] == [[0.5, 0.5], [0, 0, 0, 0]]


def test_a_row_refuses_credit_of_another_length():
    with pytest.raises(ValueError, match="advantages"):
        Row((1,), (2, 3), advantages=[1.0])


def update(model, rows, config):
    params = model.programs.copy(model.weights["policy"])
    return learner.update(
        model.programs, config, {"policy": params}, model.programs.init_state(params), rows, TERMS[:1], 0
    )[:3]


def test_a_step_with_nothing_to_learn_changes_nothing(tiny):
    for rows in ([], [row.replace(mask=False) for row in ROWS], [row.replace(advantages=0.0) for row in ROWS]):
        params, state, metrics = update(tiny, rows, OptimizerConfig(1.0, weight_decay=0.1))
        assert_trees_close(params, tiny.weights["policy"], 0)
        assert (state.count, metrics["loss"], metrics["grad_norm"]) == (0, 0, 0)


def test_a_non_finite_update_is_skipped_and_counted(tiny):
    rows = [row.replace(advantages=row.advantages * np.nan) if np.any(row.advantages) else row for row in ROWS]
    params, state, metrics = update(tiny, rows, OptimizerConfig(1.0))
    assert_trees_close(params, tiny.weights["policy"], 0)
    assert state.count == 0 and metrics["updates/non_finite"] == 1


def test_later_updates_on_the_same_rows_are_clipped_against_the_first(tiny):
    assert update(tiny, ROWS, OptimizerConfig(1e-2))[2]["policy/clipped"] == 0
    _, state, metrics = update(tiny, ROWS, OptimizerConfig(1e-2, updates_per_step=2))
    assert state.count == 2 and metrics["policy/clipped"] > 0.1


def test_minibatches_are_updates_on_whole_groups_against_the_weights_before_the_first(tiny):
    rows = [row.replace(group=row.context) for row in ROWS if np.any(row.advantages)]
    parts = [[row for row in own if row.covered.any()] for own in minibatches(rows, 2)]
    assert len({row.group for row in parts[0]} | {row.group for row in parts[1]}) == 3
    assert not {row.group for row in parts[0]} & {row.group for row in parts[1]}
    together, state, metrics = update(tiny, rows, OptimizerConfig(1e-2, minibatches=2))
    assert state.count == 2 and metrics["policy/clipped"] > 0.05

    programs, config = tiny.programs, OptimizerConfig(1e-2)
    old = inference.score(
        programs, tiny.weights["policy"], *zip(*((r.context, r.tokens) for r in parts[1]), strict=True), 0.7
    )
    later = [row.replace(old_logprobs=own) for row, own in zip(parts[1], old, strict=True)]
    params, state, _ = update(tiny, parts[0], config)
    apart = learner.update(programs, config, {"policy": params}, state, later, TERMS[:1], 0).params
    assert_trees_close(together, apart, 2e-3)


def test_a_terms_own_mask_is_counted_by_no_other():
    rows = [Row((1,), (2, 3, 4), 1.0, mask=[1, 1, 0], masks={"likelihood": [0, 0, 1]})]
    assert token_weights(PolicyGradient(), rows, 0)[0].tolist() == [0.5, 0.5, 0]
    assert token_weights(Likelihood(), rows, 0)[0].tolist() == [0, 0, 1]


def test_small_updates_survive_bfloat16_activations():
    model = tiny_model(dtype="bfloat16")
    programs, config = model.programs, OptimizerConfig(1e-6)
    params = programs.copy(model.weights["policy"])
    state = programs.init_state(params)
    for step in range(50):
        params, state, *_ = learner.update(programs, config, {"policy": params}, state, ROWS, TERMS[:1], step)
    assert {leaf.dtype for leaf in jax.tree.leaves((params, state.mu, state.nu))} == {jnp.dtype("float32")}
    assert np.median(np.abs(params["norm"]["weight"] - 1)) == pytest.approx(5e-5, rel=0.2)


def test_weights_are_cast_once_for_all_micro_batches(monkeypatch):
    model, casts = tiny_model(dtype="bfloat16"), []
    cast = model.programs.cast_layers
    monkeypatch.setattr(model.programs, "cast_layers", lambda layers: casts.append(1) or cast(layers))
    work = plan_work(ROWS, TERMS[:1], 0, 2, 1)
    gradient = learner.total_gradient(model.programs, model.weights, work)[0]
    assert len(work.batches) > 1 and len(casts) == 1
    assert_trees_close(gradient, naive(reference_weight=0, forward_weight=0, reverse_weight=0)[1], 0.05)


def test_the_optimiser_is_clipped_adamw():
    config = OptimizerConfig(0.1, beta1=0.8, beta2=0.9, weight_decay=0.5, max_grad_norm=2.0)
    reference = optax.chain(optax.clip_by_global_norm(2.0), optax.adamw(0.1, 0.8, 0.9, weight_decay=0.5))
    ours = theirs = {"w": jnp.array([1.0, -2.0])}
    state, their_state = optimizer.init_state(ours), reference.init(theirs)
    for gradient in ({"w": jnp.array([30.0, 40.0])}, {"w": jnp.array([-1.0, 0.5])}):
        ours, state = optimizer.apply_gradient(config, ours, state, gradient, optax.tree.norm(gradient), 0.1)
        change, their_state = reference.update(gradient, their_state, theirs)
        theirs = optax.apply_updates(theirs, change)
    assert_trees_close(ours, theirs, 1e-6)


def test_the_learning_rate_schedule():
    config = OptimizerConfig(1.0, warmup_steps=2, decay_start=4, decay_steps=2, final_fraction=0.2)
    assert [config.rate(step) for step in range(8)] == pytest.approx([0.5, 1, 1, 1, 1, 0.6, 0.2, 0.2])


def test_chunks_bound_the_memory_of_the_logits_in_the_backward_pass_too():
    tokens, vocabulary = 1024, 4096

    def peak(chunk):
        def loss(matrix, hidden, targets):
            def logprobs(piece):
                return head.token_logprobs(piece[0] @ matrix.T, piece[1])

            return head.map_chunks(logprobs, (hidden, targets), targets > 0, chunk, tokens).sum()

        arguments = jnp.ones((vocabulary, 8)), jnp.ones((1, tokens, 8)), jnp.ones((1, tokens), int)
        return jax.jit(jax.grad(loss, (0, 1))).lower(*arguments).compile().memory_analysis().temp_size_in_bytes

    assert peak(32) * 4 < tokens * vocabulary * 4 <= peak(tokens)


def test_the_mesh_splits_the_weights_and_explains_a_bad_size(tiny):
    weight = tiny_model(MeshConfig(2, 2, 2)).weights["policy"]["layers"]["mlp"]["up_proj"]["weight"]
    assert weight.shape == (2, 128, 64) and weight.addressable_shards[0].data.shape == (2, 64, 32)
    arch = tiny.programs.arch
    assert dict(make_mesh(MeshConfig(tensor=2), arch).shape) == {"data": 1, "fsdp": 4, "expert": 1, "tensor": 2}
    with pytest.raises(UserError, match=r"2 key-value heads. Choose one of \[1, 2\]"):
        make_mesh(MeshConfig(tensor=4), arch)
    for sizes in (MeshConfig(3), MeshConfig(4, 4), dataclasses.replace(ONE_DEVICE, data=0)):
        with pytest.raises(UserError, match="product is 8"):
            make_mesh(sizes, arch)
