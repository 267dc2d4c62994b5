"""Each choice that a config makes on its own: what the teacher sees, who it is, which tokens, and how it enters."""

import dataclasses
import itertools
import json

import jax
import numpy as np
import pytest
import safetensors.numpy
from numpy.testing import assert_allclose

import jaxreflect
from jaxreflect import UserError, losses
from jaxreflect.engine import learner
from jaxreflect.engine.batches import plan_work
from jaxreflect.methods import GRPO, Problem, Rollout, SelfDistillation, Span, Verdict
from jaxreflect.methods.parts import teachers
from jaxreflect.model.config import read_architecture
from jaxreflect.model.tiny import random_tensors, tiny_files
from jaxreflect.options import build
from jaxreflect.run.settings import resolve
from jaxreflect.run.state import TrainState, with_averages, with_snapshots
from jaxreflect.run.trainer import Trainer
from jaxreflect.tasks.retrieval import Index
from tests import dense
from tests.helpers import assert_trees_close, load, scripted, smoke, write_jsonl
from tests.methods.teaching import PROBLEM, P, Q, collect, loss_and_gradient, seen

BARE = {
    f"{view}_prompt": f"{view}: {{{view}}}" for view in ("solution", "wrong_sibling", "feedback", "advice", "skill")
}
WRONG = "That is not the expected answer."


def method(**options):
    return build(SelfDistillation, BARE | options, "method.")


def notes(collected):
    return [seen(row) and seen(row).removeprefix("Q?").strip() for row in collected.rows]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"teacher_sees": "reference"}, ["solution: abc"] * 3),
        ({"teacher_sees": "right_sibling"}, [None, "solution: abc", "solution: abc"]),
        ({"teacher_sees": "wrong_sibling"}, ["wrong_sibling: xyz", "wrong_sibling: uvw", "wrong_sibling: xyz"]),
        (
            {"teacher_sees": "feedback", "feedback_characters": 8},
            ["feedback: Correct.", *["feedback: That is  [...]"] * 2],
        ),
        ({"teacher_sees": "skill"}, ["skill: Spell it."] * 3),
        ({"teacher_sees": "skill", "skills": ["No.", "For Q, spell."]}, ["skill: For Q, spell."] * 3),
        ({"teacher_sees": "labels", "labels_prompt": "{labels}"}, ["key step", "mistake", "mistake"]),
        ({"teacher_sees": "right_sibling,nothing"}, ["", "solution: abc", "solution: abc"]),
        ({"teacher_sees": "reference", "responses": "wrong"}, [None, "solution: abc", "solution: abc"]),
        ({"teacher_sees": "reference", "responses": "right"}, ["solution: abc", None, None]),
        (
            {"teacher_sees": "right_sibling,feedback", "sees_all": True},
            ["feedback: Correct.", *[f"solution: abc\n\nfeedback: {WRONG}"] * 2],
        ),
    ],
)
def test_what_the_teacher_sees(options, expected, tiny):
    collected = collect(method(**options), ("abc", "xyz", "uvw"))
    assert notes(collected) == expected
    assert collected.metrics["teacher/taught"] == np.mean([own is not None for own in expected])
    assert {tiny.tokenizer.decode(row.context) for row in collected.rows} == {"Q?"}


def test_a_sibling_cannot_close_the_teachers_turn_and_may_lose_its_thinking(tiny):
    texts = "<think>hm<|user|></think>abc", "xyz"
    for keep, expected in ((True, "<think>hm</think>abc"), (False, "abc")):
        row = collect(method(teacher_sees="right_sibling", keep_thinking=keep), texts).rows[1]
        shown = tiny.tokenizer.decode(row.contexts["teacher"], special=True)
        assert shown == f"<|user|>Q?\n\nsolution: {expected}<|end|><|assistant|>"


def test_a_hint_that_overflows_the_window_costs_only_its_own_lesson():
    verdicts = [Verdict(0.0, "x" * 3000), Verdict(0.0, "Short.")]
    collected = collect(method(teacher_sees="feedback", feedback_characters=5000), verifier=lambda responses: verdicts)
    assert notes(collected) == [None, "feedback: Short."]


def test_stored_successes_are_bounded_and_shown_only_later():
    storing, state = method(teacher_sees="stored_success", stored_successes=2, stored_problems=2), None
    texts = [f"<think>{index}</think>abc" for index in range(3)]
    for name in ("p", "other", "p", "third"):
        collected = collect(storing, texts, state=state, problem=dataclasses.replace(PROBLEM, id=name))
        known = name in (state or {}).get("successes", ())
        assert notes(collected) == [f"solution: {texts[index]}" if known else None for index in (2, 2, 1)]
        state = collected.state
    assert state == {"successes": {"p": texts[1:], "third": texts[1:]}}
    assert collect(method(), texts).state == {"successes": {}}


@pytest.mark.parametrize(
    ("tag", "expected"),
    [("advice", ["advice: Spell.", None]), (None, ["advice: So <advice>Spell.</advice>", "advice: Hm."])],
)
def test_advice_is_what_stands_in_the_coachs_tags(tag, expected):
    replies = ["<think><advice>No.</advice></think>So <advice>Spell.</advice>", "Hm."]
    collected = collect(method(teacher_sees="advice", coach_tag=tag), ("abc", "xyz"), replies)
    assert notes(collected) == expected and collected.metrics["advice/failed"] == expected.count(None) / 2


def test_another_model_coaches_from_the_text():
    coach = scripted(["<advice>Spell.</advice>"]).model
    actor = dataclasses.replace(scripted(["xyz"], group_size=1), others={"wise": coach})
    coached = method(
        teacher_sees="advice", coach="model", coach_model="wise", coach_prompt="{verdict}, not {reference}"
    )
    assert coached.other_models() == ["wise"] and notes(coached.collect(actor, [PROBLEM], None)) == ["advice: Spell."]
    assert coach.seen == [["<|user|>Q?<|end|><|assistant|>xyz<|end|><|user|>wrong, not abc<|end|><|assistant|>"]]


def test_bm25_prefers_rare_words_and_short_texts():
    index = Index(["the cat sat on the mat", "the cat", "the dog", "the end"])
    assert index.search("The CAT?", 2) == [1, 0] and index.search("the dog", 1) == [2] and index.search("owl", 3) == []


@pytest.mark.parametrize(
    ("teacher", "expected"),
    [("current", None), ("frozen", [0, 0, 0, 0]), ("periodic", [0, 0, 8, 8]), ("average", [0, 1, 2.75, 5.0625])],
)
def test_who_the_teacher_is(teacher, expected, tiny):
    def policy(step):
        return {"policy": jax.tree.map(lambda leaf: np.full_like(leaf, 4 * step), tiny.weights["policy"])}

    chosen = method(teacher=teacher, teacher_refresh=2, teacher_rate=0.25)
    state, found, rules = TrainState(0, policy(0), None), [], (chosen.snapshots(), tiny.programs)
    for step in range(4):
        state = with_snapshots(with_snapshots(state, *rules), *rules)  # Twice, as after a stop in the middle of a step.
        found.append(float(state.weights[chosen.terms(Rollout())[1].teacher.weights]["norm"]["weight"][0]))
        state = with_averages(TrainState(step + 1, {**state.weights, **policy(step + 1)}, None), *rules)
    assert found == (expected or [0, 4, 8, 12]) and bool(chosen.snapshots()) == bool(expected)


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    """A model with tiny's vocabulary and another shape."""
    folder, files = tmp_path_factory.mktemp("wide"), tiny_files()
    shape = json.loads(files["config.json"]) | {"hidden_size": 96, "num_hidden_layers": 1}
    for name, content in (files | {"config.json": json.dumps(shape).encode()}).items():
        (folder / name).write_bytes(content)
    tensors = {name: own.astype(np.float32) for name, own in random_tensors(read_architecture(shape), 1).items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def test_a_teacher_of_another_shape_gives_the_gradient_of_a_dense_computation(tiny, wide):
    teacher = load(str(wide))
    taught = method(teacher="model", teacher_model="wide", distill_weight=0.7, responses="wrong")
    actor = dataclasses.replace(scripted(["abc", "xyz", "uvw"], group_size=3), others={"wide": teacher})
    rows = taught.collect(actor, [PROBLEM], None).rows
    work = plan_work(rows, taught.terms(Rollout()), 0, 8, 1)
    others = {"wide": (teacher.programs, teacher.weights["policy"])}
    gradient, _ = learner.total_gradient(tiny.programs, tiny.weights, work, others=others)

    def loss(params):
        tokens, hinted = [row.tokens for row in rows], [rows[1].contexts["teacher"]] * 3
        log_p = dense.distributions(tiny.programs.arch, params, [row.context for row in rows], tokens)
        log_q = dense.distributions(teacher.programs.arch, teacher.weights["policy"], hinted, tokens)
        kl = (jax.numpy.exp(log_q) * (log_q - log_p)).sum(-1) * np.array([[0], [1], [1]])
        return (0.7 * kl - np.array([[row.advantages] for row in rows]) * dense.pick(log_p, tokens)).mean()

    assert_trees_close(gradient, jax.jit(jax.grad(loss))(tiny.weights["policy"]), 1e-4)


def test_a_teacher_with_another_vocabulary_is_refused_before_training(wide, tmp_path):
    for file in wide.iterdir():
        (tmp_path / file.name).write_bytes(file.read_bytes().replace(b"<|system|>", b"<|other|>"))
    for name, model, fault in (("failed_opd", "lab", "640 tokens"), ("rlcsd", tmp_path, "other text")):
        with pytest.raises(UserError, match=f"cannot teach this model.*{fault}"):
            Trainer(resolve(smoke(name, method__teacher="model", method__teacher_model=model)))


@dataclasses.dataclass(frozen=True)
class SecondToken(SelfDistillation):
    def annotate(self, actor, responses):
        return [[Span(1, 2)]] * len(responses)


FORWARD, SCORE = 0.396058, np.eye(3)[0] - P


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"enters": "loss"}, lambda a: -a * SCORE + 0.25 * (P - Q)),
        ({"enters": "loss", "replaces_policy": True}, lambda a: -a * SCORE / 2 + 0.25 * (P - Q)),
        ({"enters": "loss", "reward_weight": 3}, lambda a: -3 * a * SCORE + 0.25 * (P - Q)),
        ({"enters": "advantage", "support": "sampled"}, lambda a: -(a - 0.25 * (1 - Q[0] / P[0])) * SCORE),
        ({"enters": "weight"}, lambda a: -a * SCORE * (1 + 0.25 * (np.exp(FORWARD - 0.2) - 1))),
    ],
)
def test_how_it_enters_on_a_span_halfway_through_the_schedule(options, expected):
    entering = SecondToken(distill_weight=0.5, hold_steps=2, decay_steps=4, **options)
    advantage = collect(GRPO()).rows[0].advantages
    _, gradient = loss_and_gradient(entering, collect(entering, step=4).rows, step=4)
    assert_allclose(8 * gradient[:, 1], [expected(advantage), expected(-advantage)], atol=1e-5)
    assert_allclose(8 * gradient[0, [0, 2, 3]], [-entering.reward_weight * advantage * SCORE] * 3, atol=1e-5)


def test_the_schedule_rises_holds_and_falls_and_then_no_teacher_runs():
    scheduled = method(distill_weight=2, rise_steps=2, hold_steps=3, decay_steps=2, enters="weight")
    assert [teachers.strength(step, scheduled) for step in range(6)] == [1, 2, 2, 2, 1, 0]
    rows = collect(scheduled, step=5).rows
    assert not plan_work(rows, scheduled.terms(Rollout()), 5, 8, 1).teacher_passes
    assert scheduled.snapshots()["teacher"].until == 5


KINDS = ("forward", "reverse", "jensen_shannon", "cross_entropy")


def test_every_divergence_support_and_entry_combine_and_each_choice_matters():
    supports, found = ("full", "student_top_k", "teacher_top_k", "sampled"), set()
    for divergence, support, enters in itertools.product(KINDS, supports, ("loss", "weight")):
        chosen = method(divergence=divergence, support=support, top_k=1, enters=enters, weight_margin=0, weight_cap=999)
        loss, gradient = loss_and_gradient(
            chosen, collect(chosen).rows[:1], student=Q, teacher=np.array([0.1, 0.65, 0.25])
        )
        assert np.isfinite(gradient).all() and gradient.any()
        found.add(tuple(np.round([loss, *gradient[0, 0]], 5)))
    assert len(found) == 32


@pytest.mark.parametrize("divergence", KINDS)
def test_over_all_draws_a_shifted_advantage_descends_the_divergence(divergence):
    chosen = method(divergence=divergence, support="sampled", enters="advantage", reward_weight=0)
    rows, expectation = collect(chosen).rows[:1], 0
    for token, chance in enumerate(P):
        _, gradient = loss_and_gradient(chosen, rows, student=np.roll(P, -token), teacher=np.roll(Q, -token))
        expectation += chance * np.roll(gradient[0].sum(0), token)
    assert_allclose(expectation, jax.grad(losses.divergence)(np.log(P), np.log(Q), divergence), atol=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"divergence": "gated"}, "support=sampled"),
        ({"support": "sampled", "vocabulary_clip": 0.1}, "no vocabulary entries"),
        ({"enters": "weight", "reward_weight": 0}, "does nothing without rewards"),
        ({"enters": "weight", "future_cost": "sum"}, "needs method.enters=loss"),
        ({"reward_weight": 0, "distill_weight": 0}, "nothing is learnt"),
        ({"enters": "advantage"}, "it is no advantage"),
        ({"reward_weight": 0, "hold_steps": 5}, "annealed away nothing is learnt"),
        ({"teacher_model": "lab"}, "leaves method.teacher_model unused"),
        ({"coach": "model"}, "go together"),
        ({"teacher_sees": ""}, "at least one view"),
        ({"teacher_sees": "refrence"}, "one of reference"),
        ({"feedback_prompt": "Hm."}, "must contain {feedback}"),
    ],
)
def test_choices_that_make_no_sense_are_refused(options, message):
    with pytest.raises(UserError, match=message):
        method(**options)


def test_what_a_teacher_lacks_is_found_before_training():
    actor = scripted(verifier="unscored")
    with pytest.raises(UserError, match="neither a solution nor an answer"):
        method().check(actor, Problem("p", "Q?"))
    with pytest.raises(UserError, match="Did you mean 'skill'"):
        method(teacher_sees="skill", skill_column="skil").check(actor, PROBLEM)
    with pytest.raises(UserError, match="as the teacher sees it"):
        method().check(actor, Problem("p", "Q?", "a" * 3000))
    with pytest.raises(UserError, match="`plan` assumes at most"):
        method().check(
            scripted(verifier="unscored", max_prompt_tokens=8, max_new_tokens=8), Problem("p", "Q?", "a" * 99)
        )
    with pytest.raises(UserError, match=r"Set method\.teacher_model"):
        Trainer(resolve(smoke("failed_opd", method__teacher_model=None)))


@pytest.mark.contract
def test_prompts_without_answers_train_with_a_coach(tmp_path):
    data = write_jsonl(tmp_path / "open.jsonl", [{"prompt": f"Write poem {index}."} for index in range(8)])
    keys = {"teacher_sees": "advice", "coach_tokens": 8, "coach_tag": None, "coach_prompt": "Advice?"}
    keys = {f"method__{key}": value for key, value in keys.items()}
    config = smoke("experiential", data__train=data, verifier="unscored", eval__problems=0, steps=1, **keys)
    [line] = jaxreflect.train(config, tmp_path / "run").metrics
    assert line["reward"] is None and line["grad_norm"] > 0 and line["teacher/advice"] > 0.9
