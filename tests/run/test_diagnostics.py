import numpy as np
import pytest

from jaxreflect.run.monitoring.diagnostics import Diagnostics
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage.directory import flatten

HEALTHY = {
    "updates/non_finite": 0,
    "below_cut_off": 0,
    "cut_off": 0.1,
    "flat_groups": 0.5,
    "rows/trained": 8,
    "reward": 0.5,
    "entropy": 1.0,
    "length": 100,
    "sampler_gap": 0.01,
}


def warnings(changes, **rollout):
    """With their steps, for ten healthy steps and then twenty changed ones."""
    diagnostics = Diagnostics(flatten(resolve({"rollout": rollout}).record()))
    return [
        (step - 10, warning) for step in range(30) for warning in diagnostics(HEALTHY | (changes if step >= 10 else {}))
    ]


@pytest.mark.parametrize(
    ("changes", "step", "text"),
    [
        ({"flat_groups": 1}, 4, "rollout.group_size"),
        ({"flat_groups": 1, "reward": 1}, 4, "data.train"),
        ({"cut_off": 0.4}, 3, "rollout.max_new_tokens"),
        ({"spans/failed": 0.8}, 0, "method.annotator"),
        ({"reflection/failed": 0.8}, 0, "method.reflection_tokens"),
        ({"reflection/count": 0}, 0, "method.instruction_prompt"),
        ({"brevity/out_of_form": 0.5, "first_accuracy": 0}, 0, "method.thinking_end"),
        ({"votes/unanswered": 0.9}, 0, "method.votes_on"),
        ({"paraphrase/failed": 0.9}, 0, "method.paraphrase_tokens"),
        ({"reference/no_reasoning": 0.9}, 0, "method.reasoning_end"),
        ({"env/ended_by_error": 0.5}, 0, "env.timeout"),
        ({"env/ended_by_tokens": 0.5}, 0, "rollout.max_new_tokens"),
        ({"tuning/kept": 0}, 0, "method.hard_below"),
        ({"below_cut_off": 2}, 0, "rollout.cut_off_score"),
        ({"updates/non_finite": 1}, 0, "optimizer.learning_rate"),
        ({"sampler_gap": 0.08}, 2, "engine.dtype"),
        ({"entropy": 0.1}, 9, "from 1.000 to 0.100"),
        ({"length": 50}, 9, "from 100 to 50 tokens"),
        ({"length": 200}, 9, "method.aggregation"),
        ({"reward": None, "flat_groups": None, "rows/trained": 0}, 4, "verifier"),
    ],
)
def test_a_warning_is_given_once_with_the_key_to_change(changes, step, text):
    [(when, warning)] = warnings(changes)
    assert when == step and text in warning


def test_what_is_meant_to_happen_gets_no_warning():
    assert not warnings({"flat_groups": 0.8, "length": 130, "entropy": 0.3})
    assert not warnings({"flat_groups": 1, "loss/error_spans": 0.3})
    assert not warnings({"entropy": 0.01, "reward": 0.95})
    assert not warnings({"cut_off": 1}, cut_off="grade") and not warnings({"cut_off": 1}, min_new_tokens=256)


def test_a_teacher_or_a_coach_that_never_fires_is_named():
    [untaught], [advice] = warnings({"teacher/taught": 0}), warnings({"advice/failed": 0.9, "teacher/taught": 0.1})
    assert "method.teacher_sees" in untaught[1] and "method.coach_prompt" in advice[1]


def failing_first(accuracies, rewards):
    diagnostics = Diagnostics(flatten(resolve({}).record()))
    lines = (HEALTHY | {"first_accuracy": a, "trained_reward": r} for a, r in zip(accuracies, rewards, strict=True))
    return [warning for line in lines for warning in diagnostics(line)]


def test_first_attempts_that_get_worse_while_the_reward_rises_are_named_even_after_a_rise():
    rising, peaked = np.linspace(0, 3, 60), np.r_[np.linspace(0.2, 0.7, 30), np.linspace(0.7, 0.3, 30)]
    [text] = failing_first(peaked, rising)
    assert "failing first on purpose" in text
    assert not failing_first(peaked, peaked) and not failing_first(rising / 3, rising)


def test_noise_is_seldom_taken_for_failing_first():
    accuracies = np.random.default_rng(0).normal(0.5, 0.1, (40, 100))
    assert sum(bool(failing_first(curve, np.arange(100))) for curve in accuracies) <= 2


def collapses(lines):
    diagnostics = Diagnostics(flatten(resolve({}).record()))
    return [
        warning for line in lines for warning in diagnostics(HEALTHY | {"trained_reward": line["self_reward"]} | line)
    ]


def test_a_self_reward_that_rises_while_true_accuracy_falls_is_named():
    rising, peaked = np.linspace(0.4, 1, 60), np.r_[np.linspace(0.2, 0.5, 30), np.linspace(0.5, 0.1, 30)]
    [text] = collapses({"self_reward": r, "first_accuracy": a} for r, a in zip(rising, peaked, strict=True))
    assert "growing sure of wrong answers" in text
    assert not collapses({"self_reward": r, "first_accuracy": r / 2} for r in rising)
    assert not collapses({"self_reward": r, "first_accuracy": r} for r in peaked)


def test_without_training_answers_a_collapse_shows_in_the_evaluations():
    def run(accuracies):
        lines = [{"self_reward": step / 60, "first_accuracy": None} for step in range(60)]
        for line, accuracy in zip(lines[::20], accuracies, strict=True):
            line |= {
                "eval/accuracy": accuracy,
                "eval/accuracy_low": accuracy - 0.04,
                "eval/accuracy_high": accuracy + 0.04,
            }
        return collapses(lines)

    [text] = run([0.3, 0.5, 0.2])
    assert "from 50% to 20%" in text and not run([0.3, 0.5, 0.45])


def test_a_judge_whose_score_draws_away_from_the_truth_is_named():
    def found(scores, accuracies):
        diagnostics, pairs = Diagnostics(flatten(resolve({}).record())), zip(scores, accuracies, strict=True)
        return [text for s, a in pairs for text in diagnostics(HEALTHY | {"judge/score": s, "first_accuracy": a})]

    rising, level = np.linspace(0.4, 0.9, 40), np.full(40, 0.4)
    [text] = found(rising, level)
    assert "learning to please it" in text
    assert not found(rising, rising - 0.2) and not found(rising - 0.4, level + 0.1)


@pytest.mark.parametrize(("lead", "warnings"), [(1e-4, 1), (0.05, 0)])
def test_a_confidence_that_does_not_tell_right_from_wrong_is_named(lead, warnings):
    diagnostics = Diagnostics(flatten(resolve({}).record()))
    found = [text for _ in range(6) for text in diagnostics(HEALTHY | {"confidence/lead_if_right": lead})]
    assert ["method.confidence_over" in text for text in found] == [True] * warnings


def test_preferred_replies_that_become_unlikely_are_named():
    def found(first, last):
        diagnostics, logprobs = Diagnostics(flatten(resolve({}).record())), [0, None, *np.linspace(first, last, 30)]
        return [text for value in logprobs for text in diagnostics(HEALTHY | {"preference/chosen_logprob": value})]

    [text] = found(-2, -12)
    assert "both sides of each pair" in text and not found(-200, -260) and not found(-0.5, -2)
