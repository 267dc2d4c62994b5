import jax
import numpy as np
import pytest

from jaxreflect.engine import learner, squeeze
from jaxreflect.engine.batches import plan_work
from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.engine.optimizer import OptimizerConfig
from jaxreflect.engine.sizes import Sizes
from jaxreflect.methods import Distillation, PolicyGradient, Row, Teacher
from tests import dense
from tests.engine.test_learner import ROWS, TERMS, naive, with_reference
from tests.helpers import all_logits, assert_trees_close, tiny_model

PREFIX = tuple(range(100, 130))


def prompts(lengths):
    return [(*PREFIX, *[index] * (length + 1)) for index, length in enumerate(lengths)]


def test_a_few_long_prompts_get_a_size_of_their_own():
    assert Sizes.of(prompts([50] * 19 + [700]), 0, 256, 8) == Sizes(PREFIX, (56, 704), (64, 128, 256))
    assert Sizes.of(prompts([50] * 19 + [700]), 0, 8192, 8).prompts == (704,)
    assert Sizes.of(prompts([5, 6]), 100, 100, 8) == Sizes(PREFIX, (8,), (104,))


def test_a_prefix_that_a_step_shares_by_chance_makes_no_new_shape():
    sizes = Sizes(PREFIX, (56,), (64,))
    assert sizes.shared([(*PREFIX, *[1] * 20, 2, 0), (*PREFIX, *[1] * 20, 3, 0)]) == (PREFIX, 32)
    assert sizes.shared([(*PREFIX, 1, 0)]) == (PREFIX, 32)
    assert sizes.shared([(*PREFIX, *[1] * 99, 2, 0), (*PREFIX, *[1] * 99, 3, 0)])[1] == 192
    assert sizes.shared([(1, 2, 3), (1, 2, 4)]) == ((), 0)


def test_rows_of_like_length_share_a_micro_batch():
    rows = [Row((group, 1), (2,) * length, 1.0, group=group) for group in (0, 1) for length in (9, 250, 30, 200)]
    work = plan_work(rows, [PolicyGradient()], 0, 2, 2, Sizes((), (8,), (64, 128, 256)))
    assert [batch.targets.shape for batch in work.batches] == [(2, 2, 256), (2, 2, 64)]
    assert {batch.tree[0].tokens.shape for batch in work.batches} == {(2, 1, 8)}


def test_notes_after_a_shared_prompt_are_tails_and_leave_the_gradient_as_it_is():
    rng = np.random.default_rng(0)
    rows = []
    for group, member in np.ndindex(2, 4):
        context, tokens = tuple(range(group, group + 60)), tuple(rng.integers(0, 256, 12).tolist())
        spans = {"forward": rng.random(12) < 0.25, "reverse": 0.0}
        hint = {"hint": (*context[:-3], *[member] * (2 + member), *context[-3:])} if member else {}
        rows.append(Row(context, tokens, rng.normal(), weights=spans, contexts=hint, group=group))
    hinted = {"teacher": Teacher("reference", "hint"), "aggregation": "sequence_mean"}
    terms = [PolicyGradient(), Distillation(name="forward", **hinted), Distillation(name="reverse", **hinted)]
    model = tiny_model(head_chunk=32)
    work = plan_work(rows, terms, 0, 8, 1)
    [[tree]] = work.teacher_trees.values()
    assert [level.tokens.shape[1:] for level in tree] == [(2, 64), (8, 16), (8, 16)]

    weights = with_reference(model)
    gradient, reports = learner.total_gradient(model.programs, weights, work)
    factors = {"reference_weight": 0, "forward_weight": 1, "reverse_weight": 0}
    naive = jax.jit(
        jax.value_and_grad(lambda p: dense.loss(p, model.programs.arch, weights["reference"], rows, **factors))
    )
    loss, expected = naive(weights["policy"])
    assert sum(map(float, reports[0].losses.values())) == pytest.approx(float(loss), abs=1e-5)
    assert_trees_close(gradient, expected, 1e-4)


def test_prompts_of_like_length_share_a_micro_batch_where_each_row_has_its_own():
    rows = [Row((index,) * length, (2,) * (9 + index), 1.0) for index, length in enumerate((90, 5, 80, 6))]
    work = plan_work(rows, [PolicyGradient()], 0, 2, 1, Sizes((), (8, 96), (16,)))
    assert [batch.tree[0].tokens.shape for batch in work.batches] == [(1, 2, 96), (1, 2, 8)]


@pytest.mark.parametrize(("length", "room"), [(100, 512), (128, 768), (200, None)])
def test_a_tree_is_squeezed_into_the_fewest_slots_that_were_compiled(length, room):
    rows = [Row((1,) * 9, (2,) * length, 1.0)] * 4
    [batch] = plan_work(rows, [PolicyGradient()], 0, 4, 1, Sizes((), (8,), (256,), squeeze=True)).batches
    assert (None if batch.tree[-1].kept is None else batch.tree[-1].kept.shape[1]) == room
    assert jax.tree.map(np.shape, batch.tree) in [jax.tree.map(np.shape, own) for own in squeeze.shapes(batch.tree)]


def test_the_gradient_of_squeezed_trees_equals_the_dense_reference():
    model = tiny_model(MeshConfig(2, 1, 1))
    work = plan_work(ROWS, TERMS, 5, 8, 2, Sizes((), (), (128,), squeeze=True))
    assert all(tree[-1].kept is not None for trees in work.teacher_trees.values() for tree in trees)
    gradient, reports = learner.total_gradient(model.programs, with_reference(model), work)
    loss, expected = naive(reference_weight=0.3, forward_weight=0.5, reverse_weight=0.2)
    assert sum(float(own) for report in reports for own in report.losses.values()) == pytest.approx(
        float(loss), abs=1e-5
    )
    assert_trees_close(gradient, expected, 1e-4)


def test_each_row_gets_its_own_teachers_gaps_where_the_term_has_weight():
    model = tiny_model(MeshConfig(2, 2, 2), micro_batch=2, head_chunk=12)
    programs, weights = model.programs, with_reference(model)
    trained = programs.copy(weights["policy"])
    state = programs.init_state(trained)
    gaps = learner.update(programs, OptimizerConfig(), weights | {"policy": trained}, state, ROWS, TERMS, 5).gaps
    index, row = next((i, row) for i, row in enumerate(ROWS) if i > 3 and row.contexts and np.any(row.mask))

    def logprobs(name, context):
        logits = all_logits(programs.arch, jax.device_get(weights[name]), context + row.tokens)[len(context) - 1 : -1]
        return jax.nn.log_softmax(logits / row.temperature)[np.arange(len(row.tokens)), np.array(row.tokens)]

    expected = logprobs("reference", row.contexts["hint"]) - logprobs("policy", row.context)
    taught = row.mask & row.weights["reverse"]
    np.testing.assert_allclose(gaps[index]["reverse"], np.where(taught, expected, np.nan), atol=1e-4)


def test_each_role_is_packed_on_its_own():
    attempts = [Row((1, 2), (3,) * 30, 1.0) for _ in range(4)]
    reflections = [Row((own,) * 200, (3, 4), 1.0, role="reflection") for own in range(4)]
    work = plan_work([*attempts, *reflections], [PolicyGradient()], 0, 8, 1)
    assert [[level.tokens.shape[1:] for level in batch.tree] for batch in work.batches] == [
        [(2, 8), (8, 32)],
        [(8, 256), (8, 8)],
    ]
