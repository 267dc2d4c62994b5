"""DRO's filter: its two stages, its rounds, and the ranks that it reads."""

import math

import numpy as np
import pytest

from jaxreflect.losses.self_judging import hardest_rank
from jaxreflect.methods import Actor, Problem
from jaxreflect.methods.parts.problem_filter import Finding, passing
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout.models import Model
from jaxreflect.tasks.data.mixtures import Mixture, pick_places
from tests.helpers import all_logits, scripted, tiny_model
from tests.methods.reflecting import shown

DRO = METHODS["dro_r3"]
TRACES = ["good</think>4", "bad</think>4"]
# By question: the rank of the reference's first token after a good trace, and what a bad trace costs it.
FACTS = {"hard": (9, 5.0), "steady": (1, 0.1), "a": (2, 1.0), "b": (3, 2.0), "c": (1, 3.0)}
PROBLEMS = [Problem(name, name, "4") for name in FACTS]


def test_the_hardest_tokens_mean_rank():
    ranks = np.array([[1, 9, 1, 3], [2, 2, 2, 2]])
    assert [hardest_rank(ranks, share).tolist() for share in (0, 0.5, 1)] == [[9, 2], [6, 2], [3.5, 2]]


def test_the_share_with_the_least_spread_is_taken_of_those_within_reach():
    findings = [Finding(4, 9.0), Finding(3, 2.0), Finding(math.inf, 0.0), Finding(1, 0.5), Finding(2, 1.0)]
    assert passing(findings, DRO(max_rank=3, steady_share=0.4)) == [4, 1]
    assert passing(findings, DRO(max_rank=4, steady_share=0)) == [3, 4, 1, 0]


@pytest.fixture
def step(monkeypatch):
    """Takes a step of five prompts, and returns the ids of the trained problems with the state and the metrics."""

    def facts(contexts):
        texts = [*map(shown, contexts)]
        return [(*FACTS[text.removeprefix("<|user|>").partition("<")[0]], "bad" in text) for text in texts]

    def ranks(model, contexts, continuations):
        return [np.array([rank + 50 * is_bad, 1]) for rank, _, is_bad in facts(contexts)]

    def score(actor, contexts, continuations, **options):
        return [np.array([-cost * is_bad, -1]) for _, cost, is_bad in facts(contexts)]

    monkeypatch.setattr(Model, "ranks", ranks)
    monkeypatch.setattr(Actor, "score", score)

    def take(number, state, calls, problems=PROBLEMS, **options):
        method = DRO(**{"reference_form": "={answer}", "filter_every": 2, "max_rank": 3} | options)
        script = [TRACES * count for count in calls]
        actor = scripted(*script, step=number, problems=problems, prompts=5, group_size=2)
        collected = method.collect(actor, [problems[0]] * 5, state)
        assert not actor.model.script
        return [row.notes["problem"] for row in collected.rows[::2]], collected.state, actor.noted

    return take


def test_a_round_keeps_what_passes_and_a_share_of_the_last_rounds_problems(step):
    first, state, metrics = step(0, None, [5, 5])
    assert set(first) == {"a", "b", "c"} and (metrics["filter/examined"], metrics["filter/too_hard"]) == (5, 0.2)
    second, state, metrics = step(1, state, [5])
    assert first + second == (first[:3] * 4)[:10] and "filter/examined" not in metrics
    third, state, _ = step(2, state, [5, 5], max_rank=1, steady_share=0.5, carried_share=0)
    assert set(third) == {"c"}
    carried, _, _ = step(4, state, [5, 5], max_rank=9, steady_share=0.8, carried_share=1)
    assert set(carried) == {"hard", "c"}


def test_other_data_brings_a_new_round_and_an_empty_round_leaves_the_steps_problems(step):
    trained, state, metrics = step(1, {"filtered": [(0, "a"), (4, "c")]}, [1, 5], problems=PROBLEMS[:1])
    assert trained == ["hard"] * 5 and state == {"filtered": []} and metrics["filter/too_hard"] == 1


def test_without_the_filter_a_step_samples_once(step):
    assert step(0, None, [5], filter_every=0)[:2] == (["hard"] * 5, {})
    assert not DRO().lagging().filters and not DRO(reward="verifier").picks_problems


def test_candidates_follow_a_mixtures_weights():
    mixture = Mixture([PROBLEMS[:2], PROBLEMS[2:]], [1e-9, 1])
    assert sorted(pick_places(mixture, 3, np.random.default_rng(0))) == [2, 3, 4]


@pytest.mark.contract
def test_the_engines_ranks_are_those_of_the_dense_logits():
    model, context, continuations = tiny_model(), (5, 6, 7), [(8, 9, 10, 11), (12,)]
    for tokens, ranks in zip(continuations, model.ranks([context] * 2, continuations), strict=True):
        logits = all_logits(model.programs.arch, model.weights["policy"], context + tokens)[len(context) - 1 : -1]
        assert ranks.tolist() == [np.argsort(-row).tolist().index(t) + 1 for row, t in zip(logits, tokens, strict=True)]
