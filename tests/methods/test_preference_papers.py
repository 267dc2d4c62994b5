"""The worked checks of the papers that make pairs."""

import types

import numpy as np
import pytest

from jaxreflect import UserError, losses
from jaxreflect.engine import head
from jaxreflect.engine.rows import without_cut_off
from jaxreflect.methods import Problem, Rollout, Snapshot, Verdict
from jaxreflect.methods.parts import scoring, tree_search
from jaxreflect.methods.parts.tree_search import Node
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.state import TrainState, with_averages, with_snapshots
from tests.helpers import all_logits, tiny_model
from tests.methods.roles import cast, close, of_role, pair_loss

YES = Problem("1", "Well?", "yes")


def paired(actor, rows):
    return [actor.tokenizer.decode(row.tokens) for row in rows if row.role == "pair"]


def test_reflective_po_pairs_a_hinted_answer_with_the_one_that_the_critic_read():
    method, actor = (
        METHODS["reflective_po"](severity_weight=0.5),
        cast(["no", "nay"], ["Say yes.", "Hm."], ["yes", "no"], group_size=1),
    )
    rows = method.collect(actor, [YES, YES], None).rows
    chosen, rejected = (row for row in rows if row.role == "pair")
    assert paired(actor, rows) == ["yes", "no"] and chosen.context == rejected.context == actor.prompt(YES)
    assert "Hint: Say yes." in actor.tokenizer.decode(chosen.contexts["hinted"]) and not rejected.contexts
    assert (chosen.weights["preference"], chosen.masks["anchor"], rejected.masks["anchor"]) == (1.5, True, False)

    preference, distillation, anchor = method.terms(Rollout())
    divergence = distillation.reduce(np.log([0.5, 0.5]), np.log([0.8, 0.2]))["divergence"]
    kept, slope = pair_loss(anchor, [1, -1], [0, 0])
    close(1.5 * pair_loss(preference, [1, -1], [0, 0])[0] + 0.1 * divergence + 0.1 * kept, 0.9809)
    close(slope, [-0.0475, 0])


def test_rlrf_revises_the_best_draft_and_prefers_the_best_of_all_to_the_worst_draft():
    method = METHODS["rlrf"](judge_criteria=("logic",), judge_range=(0, 10))
    actor = cast(["a", "b", "c"], ["2", "Dull. 6", "4"], ["d", "e", "f"], ["9", "5", "?"], group_size=3)
    assert paired(actor, method.collect(actor, [YES], None).rows) == ["d", "a"]
    [revising] = actor.model.seen[2]
    assert "\nb<" in revising.replace(">b<", "\nb<") and "Dull. 6" in revising


@pytest.mark.parametrize(("sees", "reference", "loss"), [("prompt", [-11, -11], 0.5130), ("other", [-9, -10], 0.5544)])
def test_inspo_scores_each_reply_after_the_other(sees, reference, loss):
    method, actor = METHODS["inspo"](reference_sees=sees), cast()
    problem = Problem("1", "Well?", columns={"chosen": "yes", "rejected": "no"})
    chosen, rejected = method.collect(actor, [problem], None).rows
    plain, [term] = actor.prompt(problem), method.terms(Rollout())
    assert (chosen.context, rejected.context) == (plain + rejected.tokens, plain + chosen.tokens)
    assert chosen.contexts.get(term.teacher.context) == (plain if sees == "prompt" else None)
    close(pair_loss(term, [-8, -12], reference)[0], loss)


def test_self_reinforcement_keeps_the_pairs_that_it_rates_in_order_whatever_their_answers():
    def pairs(answer):
        actor = cast([*"abcd"], [*"wxyz"], [*"85664792"], step=1)
        return paired(
            actor,
            METHODS["self_reinforcement"](round_steps=1).collect(actor, [Problem("1", "?", answer)] * 4, None).rows,
        )

    assert pairs("a") == pairs("z") == ["a", "w", "d", "z"]
    with pytest.raises(UserError, match="labelled_problems"):
        METHODS["self_reinforcement"]().first_state(cast(problems=[Problem("1", "?")]), None)


def test_a_snapshot_of_a_snapshot_lags_a_round_behind_even_if_a_step_is_prepared_twice():
    programs, rules = types.SimpleNamespace(copy=int), {"tuned": Snapshot(2), "earlier": Snapshot(2, of="tuned")}
    state, seen = TrainState(0, {"policy": 0}, None), []
    for step in range(1, 7):
        state = with_snapshots(with_snapshots(state, rules, programs), rules, programs)
        seen.append((state.weights["tuned"], state.weights["earlier"]))
        state = with_averages(TrainState(step, {**state.weights, "policy": step}, None), rules, programs)
    assert seen == [(0, 0), (0, 0), (2, 0), (2, 0), (4, 2), (4, 2)]


def test_stepwise_dpo_in_a_worked_node():
    close([tree_search.urgency(*child, 4, 1.0) for child in ((0.5, 0.4, 3), (0.2, 0.6, 1))], [0.7, 0.8])
    method, actor = METHODS["stepwise_dpo"](), cast()
    root = Node(values=[0.0], children=[Node((), (5,), values=[0.2], visits=1), Node((), (6,), values=[0.5], visits=3)])
    [(pair, smoothing)] = method._pairs(actor, YES, root)
    assert (pair.chosen.tokens, pair.rejected.tokens, smoothing) == ((6,), (5,), 0.25)
    loss, slope = pair_loss(method.terms(Rollout())[1], [2, 0], [0, 0], smoothing=[0.25, 0.25])
    close([loss, *slope], [0.6481, -0.0200, 0.0200])


def test_the_search_pairs_the_steps_at_which_replies_part():
    method = METHODS["stepwise_dpo"](correction_steps=0, simulations=8, check_weight=0)
    actor = cast(["So.\nno", "So.\nnay"], ["no", "yes"], verifier=lambda responses: [ends_in_yes(r) for r in responses])
    rows = [row for row in method.collect(actor, [YES], None).rows if row.role == "pair"]
    assert paired(actor, rows) == ["yes", "no"]
    assert rows[0].extras["smoothing"] < 0.3  # At a half, the pair would teach nothing.
    assert {row.context for row in rows} == {actor.prompt(YES) + tuple(actor.tokenizer.vocabulary.encode("So.\n"))}


def ends_in_yes(response):
    return Verdict(float(response.text.endswith("yes")))


def test_rlsf_prefers_the_surest_answer(monkeypatch):
    close(head.token_leads(np.log([[0.9, 0.05, 0.05], [0.1, 0.6, 0.3]]), None).mean(), 0.575)
    close(losses.bradley_terry_loss(np.array([1.0, 0.0])), [0.3133, np.log(2)])
    actor = cast(["So \\boxed{1}", "So \\boxed{2}", "Hm", "So \\boxed{3}"], group_size=4)

    def leads(actor, samples):
        return [
            np.where([actor.tokenizer.decode([t]) in "123" for t in s.tokens], lead, 1 - lead)
            for s, lead in zip(samples, (0.5, 0.9, 1, 0.2), strict=True)
        ]

    monkeypatch.setattr(scoring, "leads", leads)
    rows = METHODS["rlsf"]().collect(actor, [YES], None).rows
    assert of_role(rows, "attempt") == [0.5, 0.9, None, 0.2] and paired(actor, rows) == [
        "So \\boxed{2}",
        "So \\boxed{3}",
    ]


def test_a_models_leads_are_those_of_its_logits():
    model, context, tokens = tiny_model(), (5, 6, 7), (8, 9)
    logits = all_logits(model.programs.arch, model.weights["policy"], context + tokens)[2:4]
    top = np.sort(np.exp(logits) / np.exp(logits).sum(-1, keepdims=True))
    np.testing.assert_allclose(model.leads([context], [tokens])[0], top[:, -1] - top[:, -2], atol=1e-5)


def test_a_pair_with_a_reply_that_was_cut_off_can_be_masked():
    actor = cast(["yes", "no..."], group_size=2, cut_off="mask")
    rows = METHODS["online_dpo"]().collect(actor, [YES], None).rows
    assert sum(row.covered.any() for row in rows) == 2 and not any(row.covered.any() for row in without_cut_off(rows))
