"""The worked checks of the papers on curricula, on the policy gradient's baselines and anchors, and on brevity."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxreflect.engine.rows import minibatches
from jaxreflect.engine.terms import TokenValues, token_weights
from jaxreflect.methods import Group, Problem, Rollout, Verdict
from jaxreflect.methods.brevity.ditto import Repetition
from jaxreflect.methods.registry import METHODS
from jaxreflect.methods.variants.pipo import Retrospect
from jaxreflect.methods.variants.polychromic_ppo import set_advantages
from jaxreflect.rollout.models import Model
from jaxreflect.tasks import hindsight
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import Countdown
from jaxreflect.tasks.puzzles import walks
from tests.methods.playing import by_turn
from tests.methods.reflecting import PROBLEM, shown, taught_text, trained
from tests.methods.roles import cast, close, of_role
from tests.methods.test_agent_papers import play
from tests.methods.test_correction_papers import by_table, step

WALK = Problem("w", "Roads: fox>bee bee>cat fox>owl owl>ram ram>hen\nGo 3 from fox.")


def loss_and_slope(term, logprobs, old=0.0, advantages=0.0, nats=0.0, **extras):
    def row(values):
        return jnp.broadcast_to(jnp.array(values, float), (1, len(logprobs)))

    def loss(logprobs):
        active, given = row(1) > 0, {name: row(values) for name, values in extras.items()}
        return term.loss(
            TokenValues(
                logprobs, row(old), row(old), row(old), row(advantages), active, {"nats": row(nats)}, active, given
            )
        )[0]

    return loss(row(logprobs)), jax.grad(lambda logprobs: loss(logprobs).sum())(row(logprobs))[0]


def group_of(texts, scores):
    [group] = cast(texts, group_size=len(texts)).attempt([PROBLEM])
    return Group(PROBLEM, group.samples, [*map(Verdict, scores)])


def test_her_turns_a_miss_in_countdown_into_a_right_row():
    problem = Problem("c", "Use 3, 7 and 1 to make 24.", target=Countdown([3, 7, 1], 24))
    [(asked, reply)] = hindsight.reached(problem, "<think>I need 24.</think><answer>3*7+1</answer>")
    assert (asked.question, reply) == ("Use 3, 7 and 1 to make 22.", "<answer>3 * 7 + 1</answer>")
    assert GRADERS["countdown"].grade(reply, asked, SandboxConfig()).correct
    assert not hindsight.reached(problem, "<answer>3*7</answer>")


def test_her_keeps_a_fifth_of_the_goals_and_draws_the_others_uniformly():
    failure = walks.written(["fox>bee", "bee>cat", "cat>hen"], "hen")
    actor = cast([failure] * 400, verifier="puzzles", group_size=400)
    rows = [row for row in METHODS["her"]().collect(actor, [WALK], None).rows if row.role == "written"]
    goals = collections.Counter(shown(row.context).partition("Go ")[2][0] for row in rows)
    assert goals.keys() == {"1", "2"} and all(abs(count / 400 - 0.4) < 0.07 for count in goals.values())
    assert actor.noted["hindsight/verified"] == 1 and not rows[0].mask and all(rows[0].masks["written"])


def test_arpo_lends_a_stored_win_only_to_a_group_without_one():
    first, _ = play("arpo", ["x", "b", "x", "x"], ["w 1"], tried_problems=0)
    assert [row.role for row in first.rows] == ["attempt"] * 4
    second, _ = play("arpo", ["x"] * 4, state=dict(first.state), tried_problems=0, advantage_eps=0)
    close([row.advantages for row in second.rows], [1.5, -0.5, -0.5, -0.5])
    stored = second.rows[0]
    assert (stored.role, stored.tokens, stored.sampler_logprobs) == ("replay", first.rows[1].tokens, None)
    assert taught_text(stored) == "b<|end|>w 1<|end|>"
    third, _ = play("arpo", ["x", "w 1", "x", "?"], ["x"], state=dict(first.state), tried_problems=0)
    assert of_role(third.rows, "attempt") == [0, 1, 0, -0.5]


def test_masa_scores_a_forecast_by_three_parts():
    group = group_of(["a" * 96 + "sum", "b" * 296 + "sum", "area", "c"], [1, 1, 0, 0])
    method, forecast = METHODS["masa"](), "Pass rate: 6\nLength: 200\nConcepts: sum, area, Q"
    close([method.reward(text, group) for text in (forecast, "Pass rate: 6", "Length: 100")], [0.6054, 0.3162 / 3, 0])


def test_masa_skips_and_cuts_by_its_forecasts(monkeypatch):
    asked, generate = [], type(cast().model).generate
    monkeypatch.setattr(
        type(cast().model), "generate", lambda model, its, *rest: asked.extend(its) or generate(model, its, *rest)
    )
    collected, _ = step("masa", ["Pass rate: 4 Length: 2", "Pass rate: 4 Length: 8"], ["4", "5"], gate_from=0)
    assert [request.limit for request in asked] == [10, 10] and len(trained(collected)) == 4
    collected, actor = step("masa", ["Pass rate: 8"] * 2, gate_from=0)
    assert actor.noted["skipped"] == 1 and not trained(collected)


def test_space_grows_its_set_once_the_value_has_settled():
    last, rng, method = np.array([0.5, 0.2, 0.1]), np.random.default_rng(0), METHODS["space"]()
    assert method.next_set(np.array([0.52, 0.4, 0.15]), last, [0], 1, rng) == [1, 2]
    assert method.next_set(np.array([0.6, 0.4, 0.15]), last, [0], 1, rng) == [1]


@pytest.mark.parametrize(("clone", "optimum"), [(0.2, 0.6488), (0.5, 0.8808)])
def test_demo_regularised_has_no_gradient_at_the_tilted_clone(clone, optimum, monkeypatch):
    def score(model, weights, contexts, continuations, temperature):
        first = clone if weights == "reference" else optimum
        return [np.log([first if shown(tokens)[0] == "4" else 1 - first]) for tokens in continuations]

    monkeypatch.setattr(Model, "score", score)
    collected, _ = step("demo_regularised", ["4", "5"], kl_weight=0.5, rollout={"step": 20})
    close(of_role(collected.rows, "attempt", "advantages"), [0, 0])


def test_demo_regularised_clones_first_and_is_then_held_to_the_clone():
    method = METHODS["demo_regularised"](cloning_steps=3)
    [row] = method.collect(cast(step=2), [PROBLEM], None).rows
    assert shown(row.tokens) == "4<|end|>" and method.snapshots()["reference"].taken_at == 3
    assert [token_weights(term, [row], 2)[0].sum() for term in method.terms(Rollout())] == [0, 1]


def test_polychromic_ppo_reinforces_a_loss_that_adds_variety():
    rewards, kinds = np.array([1.0] * 7 + [0]), [*"aaaabcde"]
    close(set_advantages(rewards, kinds, [[0, 1, 2, 3], [4, 5, 6, 7]]), [-0.25] * 4 + [0.25] * 4)
    right = by_table({"a": Verdict(1.0), "b": Verdict(1.0)})
    varied, alike = (
        step("polychromic_ppo", [*"aab"], verifier=right, set_size=2, counts_diversity=it)[0] for it in (True, False)
    )
    close([row.advantages for row in varied.rows], [-1 / 12, -1 / 12, 1 / 6])
    assert not any(row.advantages for row in alike.rows)


def test_polychromic_ppo_gives_a_vines_first_action_the_advantage_of_its_sets():
    calls = ["x"] * 3, ["b", "b", "c"], ["w 1"] * 3
    collected, _ = play("polychromic_ppo", *calls, set_size=2, vine_states=1)
    close([by_turn(row) for row in collected.rows if row.role == "vine"], [[-1 / 12, 0], [-1 / 12, 0], [1 / 6, 0]])


def test_self_critical_takes_the_greedy_reply_as_its_baseline():
    scores = by_table({"g": Verdict(0.4), "a": Verdict(0.5), "bb": Verdict(0.2)})
    actor, method = cast(["a", "bb"], ["g", "g"], verifier=scores, group_size=1), METHODS["self_critical"]()
    rows = trained(method.collect(actor, [PROBLEM, PROBLEM], None))
    close([row.advantages for row in rows], [0.1, -0.2])
    [term] = method.terms(actor.rollout)
    advantages, weights = np.repeat([0.1, -0.2], [2, 3]), np.concatenate(token_weights(term, rows, 0))
    value, slope = loss_and_slope(term, [-1.0] * 5, advantages=advantages)
    close(weights @ value, -0.08)
    close(slope, -advantages)


def test_cpo_marks_what_moved_most_and_charges_for_moving_it():
    def tree(values):
        return {"norm": jnp.array(values, float), "layers": {"w": jnp.array([values, [0.0] * 4])}}

    method, zeros = METHODS["cpo"](marked_share=0.5), tree([0] * 4)
    assert not method.marks({"policy": zeros})["norm"].any()
    marks = method.marks({"policy": tree([0.5, -0.1, 0, 0.2]), "anchor": zeros, "marks": zeros})
    assert marks["norm"].tolist() == [1, 0, 0, 1] and marks["layers"]["w"].tolist() == [[1, 0, 0, 1], [0] * 4]
    penalty = jax.value_and_grad(method.penalty, has_aux=True)
    (value, _), gradient = penalty(tree([0.01, 9, 9, -0.03]), {"anchor": zeros, "marks": marks})
    close(value, 2 * 2.0)
    close(gradient["norm"], [50, 0, 0, -50])
    assert not penalty(zeros, {"anchor": zeros, "marks": marks})[1]["norm"].any()
    assert method.marks({"policy": tree([0, 1, 0, 0]), "anchor": zeros, "marks": marks})["norm"].tolist() == [
        1,
        1,
        0,
        1,
    ]


@pytest.mark.parametrize(
    ("means", "progress", "scale"), [([0.4, 0.5], 1.224745, 1), ([0.8, 0.7], -1.224745, 0.1), ([0.6] * 2, 0, 1)]
)
def test_pipo_looks_back_first_by_the_progress_since(means, progress, scale):
    state = step("pipo", [*"4555"], window=3)[0].state | {"means": means}
    rows = step("pipo", [*"44455"], state=state, window=3)[0].rows
    earlier = [row for row in rows if row.role == "replay"]
    close([row.advantages for row in earlier], progress * np.array([2, -2 / 3, -2 / 3, -2 / 3]))
    assert earlier[0].weights == {"retrospect": scale} and earlier[0].old_logprobs is not None
    assert [[row.role for row in part if row.covered.any()] for part in minibatches(rows, 1)] == [
        ["replay"] * 4,
        ["attempt"] * 5,
    ]


def test_pipo_takes_the_minimum_before_the_sign():
    value, slope = loss_and_slope(Retrospect(), np.log([0.5, 2, 2]), advantages=[-1, -1, 1])
    close([value, slope], [[0.5, 1.2, -1.2], [0.5, 0, 0]])


def test_rapo_charges_for_the_checks_after_the_first_right_answer():
    collected, _ = step("rapo", [*"444455"], ["2", "6", "11", "0", "0", "never"], judge_tokens=8)
    assert of_role(collected.rows, "attempt") == [3, 2.5, 2, 3, -1, -3]
    replies = ["<think>wait 4 wait</think>4", "<think>4 wait wait wait</think>5", "<think>4 but, hmm</think>5", "5..."]
    assert of_role(step("rapo", replies, counted_by="cues")[0].rows, "attempt") == [3, 0, 0.5, -4]


def test_rapo_clips_a_negative_advantage_and_keeps_a_fifth_of_the_tokens():
    [term] = METHODS["rapo"]().terms(Rollout())
    value, slope = loss_and_slope(term, np.log([5] + [1] * 9), advantages=-1, nats=[9, 0, 0, 8, 0, 7, 0, 0, 0, 0])
    close([value, slope], [[1.28, 0, 0, 1] + [0] * 6, [0, 0, 0, 1] + [0] * 6])


@pytest.mark.parametrize("scale", [1, 2])
def test_adaptive_effort_pays_by_the_length_relative_to_the_groups(scale):
    group = group_of(["a" * (scale * length - 1) for length in (100, 200, 300, 10)], [1, 1, 1, 0])
    assert METHODS["adaptive_effort"](softness=0).rewards(group, 0.75).tolist() == [1, 0, 0, 0]
    close(METHODS["adaptive_effort"]().rewards(group, 0.75), [0.9241, 0.0759, 0.0006, 0])


def test_adaptive_effort_names_the_effort_in_the_prompt():
    _, actor = step("adaptive_effort", ["4", "5"], effort_range=(0.4, 0.4))
    assert "Use 40% of" in actor.model.seen[0][0]


def test_ditto_pulls_each_copy_towards_half_of_the_last(monkeypatch):
    value, slope = loss_and_slope(Repetition(), np.log([0.9, 0.4, 0.1]), target=0.4)
    close([value, slope * np.array([1, 0, 1])], [[0.6931, 0, 0.3567], [1.8, 0, -0.1 / 0.7]])
    close(loss_and_slope(Repetition(form="one_sided"), np.log([0.9, 0.1]), target=0.4)[0], [0.6931, 0])
    monkeypatch.setattr(Model, "score", lambda *_: [np.log(np.arange(1, 8) / 10)])
    [row] = METHODS["ditto"](repeating_share=1).collect(cast(max_new_tokens=7), [Problem("p", "Q?", "abc")], None).rows
    assert (shown(row.tokens), row.mask.tolist()) == ("abcabca", [False] * 3 + [True] * 4)
    close(row.extras["target"][3:], [0.05, 0.1, 0.15, 0.2])
