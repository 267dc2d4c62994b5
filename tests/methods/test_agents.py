"""The methods for episodes: their cards' worked checks, and what makes each that method."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreflect import losses
from jaxreflect.methods import Actor, Rollout
from jaxreflect.methods.parts import trials
from jaxreflect.methods.parts.lesson_store import bm25_similarity, lesson_scores
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.evaluation.revising import TOLD, revise
from tests.methods import reflecting
from tests.methods.playing import OPENING, by_turn, player, step, world
from tests.methods.reflecting import shown, taught_text, trained
from tests.methods.teaching import seen


def turns(collected, *roles):
    return [pytest.approx(by_turn(row), abs=1e-4) for row in trained(collected, *roles)]


TWO = ["b", "c"], ["w 10", "c"], ["x"]


def test_gigpos_worked_check():
    assert turns(step(METHODS["gigpo"](), *TWO)[0]) == [[9.75, 5], [-9.75, -5, -5]]
    assert turns(step(METHODS["gigpo"](mean_over="turns"), *TWO)[0]) == [[10.75, 6], [-8.75, -4, -4]]
    assert turns(step(METHODS["gigpo"](step_weight=0, standardises=True), *TWO)[0]) == [[0.7071] * 2, [-0.7071] * 3]
    collected = step(METHODS["gigpo"](), *TWO, history=0)[0]
    assert turns(collected) == [[9.75], [5], [-9.75], [-5], [-5]] and collected.metrics["reward"] == 5


def test_gigpo_charges_an_invalid_action_to_its_own_turn():
    assert turns(step(METHODS["gigpo"](), ["?", "b"], ["x", "x"])[0]) == [[-0.075 - 0.05, 0.025], [0.025 + 0.05, 0.025]]


def test_starpo_s_keeps_the_groups_that_deviate_most():
    rewards = [1, 1, 1, 1], [0, 1, 0, 1], [0, 0, 0, 1], [0, 10, 0, 0]
    actor, problems = player([f"x {reward}" for group in rewards for reward in group], group_size=4)
    collected = METHODS["starpo_s"](kept_share=0.5).collect(actor, problems * 4, None)
    assert [row.reward for row in trained(collected)] == rewards[3] + rewards[1] and len(collected.rows) == 16
    assert [row.reward for row in step(METHODS["starpo_s"](kept_share=1), ["?", "w 1"], ["w 1"])[0].rows] == [0.9, 1]
    assert [term.name for term in METHODS["starpo_s"]().terms(Rollout())] == ["policy", "entropy"]


def test_reflexion_shows_the_last_three_reflections_stops_at_a_success_and_trains_nothing():
    calls = [call for number in range(1, 6) for call in ([f"plan {number}"], ["x" if number < 5 else "w"])]
    collected, actor = step(METHODS["reflexion"](attempts=9), ["x", "w"], *calls)
    assert "plan 3\nplan 4\nplan 5<|end|>" in actor.model.seen[-1][0] and "plan 2" not in actor.model.seen[-1][0]
    assert [collected.metrics[f"retry/within@{k}"] for k in range(1, 10)] == [0.5] * 5 + [1] * 4
    assert not trained(collected) and not METHODS["reflexion"]().terms(Rollout())
    assert reflecting.step(METHODS["reflexion"](), ["1"], ["Add."], ["4"])[0].metrics["retry/within@2"] == 1


def test_success_within_k_attempts_is_measured_apart_from_fresh_samples():
    actor, problems = player(["x", "x", "w"], ["one", "two"], ["x", "w"], ["three"], ["w"])
    measures = revise(METHODS["lamer"](), actor, actor.attempt(problems)[0].members, TOLD, 3).measure()
    assert [measures[f"within@{k}"] for k in (1, 2, 3)] == pytest.approx([1 / 3, 2 / 3, 1])


def test_lamers_worked_check():
    returns = [
        losses.trial_returns([[0, 0], [0, 10]], within=0.95, across=0.6, one_pass=flag) for flag in (False, True)
    ]
    assert_allclose(returns, [[[5.7, 5.7], [9.5, 10]], [[5.415, 5.7], [9.5, 10]]])
    calls = ["b", "c"], ["x", "x"], ["good", "bad"], ["d", "e"], ["w 10", "x"]
    collected = step(METHODS["lamer"](attempts=2), *calls)[0]
    assert [row.reward for row in trained(collected, "reflection")] == [9.5, 0]
    # Six stretches have the mean total 10 / 6. The first turns have the returns 5.415, 9.5, 0 and 0.
    mean, first = 10 / 6, (5.415 + 9.5) / 4
    assert turns(collected)[:3] == [[5.415 - first - mean, -mean], [4.75 - mean], [19.5 - first - mean, 10 - mean]]
    assert "good" in shown(trained(collected, "retry")[0].context)


PIVOT = "<turn>3</turn><advice>Go on.</advice>"


def test_pivoarl_replays_from_the_blamed_turn_and_credits_only_the_turns_before_it():
    pivoarl, calls = METHODS["pivoarl"](), (["b"], ["c"], ["x"], [PIVOT], ["w 10"])
    actor, problems = player(*calls)
    [trial] = trials.play(actor, actor.attempt(problems)[0].members, 3, pivoarl.retry, pivoarl)
    returns, paid = pivoarl.returns_of(trial)
    assert returns[0].tolist() == [6, 6, 0] and paid[1] == 10
    assert trial[1].attempt.sample.turns[2].position == trial[0].attempt.sample.turns[2].position
    assert actor.noted["env/turns"] == 4 and actor.model.seen[-1][0].endswith("c\n\nAdvice: Go on.<|end|><|assistant|>")
    _, reflection, retry = step(pivoarl, *calls)[0].rows
    assert reflection.reward == 10 and taught_text(retry) == "w 10<|end|>" and retry.notes["pivot"] == 3


def test_pivoarl_credits_kept_turns_that_open_a_third_attempt():
    pivoarl, (actor, problems) = METHODS["pivoarl"](), player(["b"], ["c"], ["x"], [PIVOT], ["x"], [PIVOT], ["w 10"])
    [trial] = trials.play(actor, actor.attempt(problems)[0].members, 3, pivoarl.retry, pivoarl)
    returns, paid = pivoarl.returns_of(trial)
    assert_allclose([*returns[0], returns[1][2], *paid[1:]], [3.6, 3.6, 0, 0, 0, 10])


def test_r3l_has_no_retry_where_the_advice_leaves_no_room():
    advice = PIVOT.replace("Go on.", "o" * 40)
    collected = step(METHODS["r3l"](), ["b"], ["c"], ["x"], [advice], group_size=2, max_new_tokens=40)[0]
    assert [row.role for row in trained(collected)] == ["episode"] and collected.metrics["retry/fired"] == 0


def test_pivoarl_restarts_without_a_usable_turn_and_pays_no_reflection_whose_retry_fails():
    collected, actor = step(METHODS["pivoarl"](attempts=2), ["x"], [PIVOT], ["x 5"])
    assert actor.noted["pivot/unusable"] == 1 and trained(collected, "reflection")[0].reward == 0
    assert shown(collected.rows[-1].context) == OPENING.replace("a<|end|>", "a\n\nAdvice: Go on.<|end|>")


def test_mr_searchs_worked_check_and_it_is_never_told_the_outcome():
    collected, actor = step(
        METHODS["mr_search"](attempts=2, recheck_prompt="Again."), ["x", "w 1", "x"], ["w 1", "w 1", "x"]
    )
    assert turns(collected) == [[0, 0.5], [1.5, 0.5], [-1.5, -1]]
    assert actor.model.seen[1][0] == f"{OPENING}x<|end|><|user|>a\n\nAgain.<|end|><|assistant|>"
    assert turns(step(METHODS["mr_search"](attempts=1), ["w 1", "x"])[0]) == [[1], [-1]]


def test_igpos_worked_check_and_the_answer_is_only_scored(monkeypatch):
    beliefs, asked = {"a": 0.2, "b": 0.5, "c": 0.6, "d": 0.1}, set()

    def score(_, contexts, cues, **options):
        asked.update(map(shown, cues))
        return [np.log([beliefs[shown(tokens).removesuffix("<|end|><|assistant|>")[-1]]]) for tokens in contexts]

    monkeypatch.setattr(Actor, "score", score)
    collected, actor = step(METHODS["igpo"](), ["b", "d"], ["c", "x"], ["w 1"])
    assert turns(collected) == [[1.7071, 0.7071, 0.7071], [-1.7071, -0.7071]] and asked == {"<answer>gold</answer>"}
    assert actor.noted["gain"] * 3 == pytest.approx(0.6 - 0.2 + 0.1 - 0.2) and "gold" not in str(actor.model.seen)
    assert turns(step(METHODS["igpo"](), ["b", "x"], max_turns=1)[0]) == [[-0.7071], [0.7071]]


def review(subtasks, success, lesson):
    return f"<subtasks>{subtasks}</subtasks><success>{success}</success><lesson>{lesson}</lesson>"


def test_retroagents_worked_check():
    lessons = [{"utility": 0.8, "count": 9}, {"utility": 0.5, "count": 1}]
    scores = [lesson_scores(lessons, [0.9, 0.7], METHODS["retroagent"](curiosity=weight)) for weight in (1, 0)]
    assert_allclose(scores, [[1.0623, 1.2270], [0.86, 0.62]], atol=1e-4)
    same, near, far = bm25_similarity("open the red door", ["open the red door", "open the blue door", "sing"])
    assert same == 1 > near > far == 0


def test_retroagent_pays_progress_beyond_the_best_and_keeps_lessons_with_a_true_verdict(tmp_path):
    retro = METHODS["retroagent"](advantage_scale="none")
    reviews = [review("a yes, b no", "no", "Left."), review("a yes", "yes", "Boast."), "?", "?"]
    first = step(retro, ["x", "x"], ["x", "w 1"], reviews, group_size=4)[0]
    assert [row.reward for row in trained(first)] == [0.5, 1, 0, 2] and not trained(first, "reflection")
    assert first.metrics["reward"] == 0
    origin = {"step": 1, "problem": "p", "episode": "a\n> x\nx", "successes": 0}
    assert first.state == ([{"task": "a", "text": "Left.", "utility": 0.5, "count": 1, **origin}], {"p": 0.25})
    second, actor = step(retro, ["x"], ["w 1"], [reviews[0], "?"], group_size=2, state=first.state)
    assert ["Left." in call[0] for call in actor.model.seen[:2]] == [False, True]
    assert [row.reward for row in trained(second)] == [0.25, 1.75]
    assert (second.state[0][0]["utility"], second.state[0][0]["count"]) == (0.525, 2)
    (tmp_path / "mine.py").write_text("def unlike(task, others):\n    return [0.3] * len(others)\n")
    unlike = dataclasses.replace(retro, similarity=f"{tmp_path}/mine.py:unlike", reflection_weight=1)
    third = step(unlike, ["x"], ["w 1"], ["?", "?"], group_size=2, state=second.state)[0]
    assert third.metrics["lesson/shown"] == 0 and len(trained(third, "reflection")) == 2


def test_spiral_keeps_a_baseline_for_each_seat_and_punishes_an_invalid_move():
    moves = ["0", "0", "0"], ["3", "3", "3"], ["1", "1", "1"], ["4", "4", "4"], ["2", "2", "8"], ["5"]
    collected = step(METHODS["spiral"](), *moves, env=world("tictactoe"), history=0)[0]
    first = [row.advantages for row in collected.rows if shown(row.tokens)[0] == "0"]
    assert_allclose(first, [1, 0.95, -1.0975])
    assert collected.state == pytest.approx({0: 0.042625, 1: -0.042625}) and len(collected.rows) == 16
    rows = step(METHODS["spiral"](), ["0"], ["1"], ["2"], ["2"], env=world("tictactoe"))[0].rows
    assert [(taught_text(row), row.reward) for row in rows] == [("0<|end|>2<|end|>", 0.5), ("1<|end|>2<|end|>", -1.5)]
    assert not trained(step(METHODS["spiral"](), ["0"], ["1"], env=world("tictactoe"), max_turns=1)[0])


def test_erl_distils_a_whole_episode_into_the_plain_prompt():
    collected = step(METHODS["erl"](), ["x"], ["Try b."], ["b"], ["w 1"])[0]
    [retry], [distilled] = trained(collected, "retry"), trained(collected, "distilled")
    assert "Try b." in shown(retry.context) and shown(distilled.context) == OPENING
    assert taught_text(distilled) == "b<|end|>w 1<|end|>" and distilled.sampler_logprobs is None


def test_r3l_restores_the_state_at_its_pivot_and_removes_the_advice():
    collected, actor = step(METHODS["r3l"](), ["b"], ["c"], ["x"], [PIVOT], ["d"], ["w 1"], group_size=2)
    [base], [retry], [distilled] = (trained(collected, role) for role in ("episode", "retry", "distilled"))
    assert taught_text(base) == "x<|end|>" and taught_text(retry) == taught_text(distilled) == "d<|end|>w 1<|end|>"
    assert shown(retry.tokens).replace("\n\nAdvice: Go on.", "") == shown(distilled.tokens) != shown(retry.tokens)
    assert (base.advantages, distilled.advantages, actor.noted["env/turns"]) == (-0.5, 1, 5)
    [reflection] = trained(collected, "reflection")
    assert (retry.notes["follows"], retry.notes["pivot"]) == (reflection.notes["sample"], 3)
    assert [shown(retry.tokens[start:end])[:1] for start, end in retry.notes["turns"]] == [*"bcdw"]


def test_a_loss_that_has_earned_much_is_no_success_for_r3l_or_erl():
    collected = step(METHODS["r3l"](), ["w 12", "x 9", "x", "x"], ["?"] * 4, group_size=8)[0]
    assert [row.advantages for row in trained(collected, "episode")] == [1, -0.25, -0.25, -0.25]
    [distilled] = trained(step(METHODS["erl"](), ["x"], ["Try."], ["x 9"])[0], "distilled")
    assert distilled.advantages == 0


def test_a_teacher_rescores_an_episodes_actions_with_a_skill():
    [row] = step(METHODS["sdar"](skills=("Go to b.",)), ["b"], ["w 1"])[0].rows
    assert "Go to b." in seen(row) and taught_text(row) == "b<|end|>w 1<|end|>"
    collected, actor = step(METHODS["seed"](), ["b"], ["w 1"], ["<advice>Take b.</advice>"])
    assert "Take b." in seen(collected.rows[0]) and "w 1<|end|><|user|>" in actor.model.seen[-1][0]
