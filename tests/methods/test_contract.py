"""What every registered method has to do. `make test-contract` compiles them all, and `make test` a few."""

import dataclasses
import math

import numpy as np
import pytest

import jaxreflect
from jaxreflect.methods import Verdict
from jaxreflect.methods.parts.guarding import Labels
from jaxreflect.methods.reflection_method import ReflectionMethod
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage import method_state
from jaxreflect.run.storage.checkpoints import Checkpoints
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.trainer import Trainer
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.verifiers import load_verifier
from tests.guard.scripted import NAMES, Scripted, config
from tests.helpers import assert_trees_close
from tests.run.runs import contents, untimed

# One of each family. Between them: a moving average, a state, a top K, scoring on the host, and another model.
# Most have GRPO's loss, and so share its compiled programs.
EVERYDAY = ("drift", "failed_opd", "dr_grpo", "srt", "knapsack_rl", "sage", "starpo_s", "online_dpo")
EVERYDAY += ("ssr_zero", "seif", "safety_self_play", "erl_heuristics", "ditto", "sc_captioner")
# Their rewards hold more than the verifier's score, or they reinforce every success, or their baseline is a critic.
UNEQUAL = ("r3l", "erl", "srpo", "ppo", "spark", "triplay_rl")
UNEQUAL += ("d_core", "rlerr", "barl", "afterburner", "masa", "polychromic_ppo", "adaptive_effort")
# They need a verifier, and their first step also learns from the references, or from a judge.
FROM_REFERENCES = ("mr_rlvr", "self_redteam", "demo_regularised", "rubric_em")
COMPILED = [pytest.param(name, marks=() if name in EVERYDAY else pytest.mark.contract) for name in NAMES]
REFLECTING = [name for name, method in METHODS.items() if issubclass(method, ReflectionMethod)]
COMBINING = [pytest.param(name, marks=() if name in ("erl", "r3l") else pytest.mark.contract) for name in REFLECTING]
SECRET = "SECRET"


@pytest.fixture(params=NAMES)
def scripted(request, monkeypatch):
    return Scripted(config(request.param), monkeypatch)


def described(rows):
    return [repr([v.tolist() if isinstance(v, np.ndarray) else v for v in vars(row).values()]) for row in rows]


def has_teacher(method, step):
    return hasattr(method, "teacher_sees") and (
        method.hold_steps is None or step < method.hold_steps + method.decay_steps
    )


def test_a_step_has_work_and_follows_from_the_saved_state(scripted):
    for step in range(4):
        saved = method_state.decode(method_state.encode(scripted.state.method))
        restored = dataclasses.replace(scripted.state, method=saved)
        rows, metrics = scripted.step()
        assert described(scripted.trainer.step(restored)[1]) == described(rows)
        phased = metrics.keys() & {"round", "phase"}  # Some phases only sample.
        assert phased or bool(scripted.work[-1].batches) == bool(scripted.trainer.terms)
        if has_teacher(scripted.trainer.method, step):
            assert metrics["teacher/taught"] > 0
        else:
            assert "teacher/taught" not in metrics
        assert all(value is None or math.isfinite(value) for value in metrics.values())
    assert any(work.batches for work in scripted.work) == bool(scripted.trainer.terms)


def test_loads_cover_what_a_step_asks_for(scripted):
    rows, trainer = [row for _ in range(3) for row in scripted.step()[0]], scripted.trainer
    longest = max(len(trainer.model.tokenizer.chat(problem.messages)) for problem in trainer.problems)
    loads = trainer.method.loads(trainer.settings.rollout, longest)
    for contexts, n, length, _ in scripted.calls:
        asked = len(contexts), n, max(map(len, contexts)), length
        assert any(load.sampled and np.less_equal(asked, load[1:5]).all() for load in loads)
    for contexts in filter(None, scripted.scored):
        asked, scored = (len(contexts), max(map(len, contexts))), [own for own in loads if own.scored]
        assert any(np.less_equal(asked, (own.contexts * own.samples, own.context_tokens)).all() for own in scored)
    for row in (row for row in rows if row.covered.any()):
        [load] = [load for load in loads if load.trained and load.name == row.role]
        assert len(row.context) <= load.context_tokens and len(row.tokens) <= load.new_tokens
        assert all(len(context) <= load.teacher_tokens for context in row.contexts.values())


@pytest.mark.parametrize("name", COMBINING)
def test_a_reflection_paper_keeps_the_contract_with_refills_a_buffer_and_a_penalty(name, monkeypatch):
    keys = {"method.refills": 1, "method.replay": "buffer", "method.buffer_size": 999, "method.overlong_share": 0.9}
    keys |= {"method.explanations": "right"} if name == "expo" else {}
    scripted = Scripted(config(name, **keys), monkeypatch)
    test_a_step_has_work_and_follows_from_the_saved_state(scripted)
    test_loads_cover_what_a_step_asks_for(scripted)
    metrics = scripted.step()[1]
    assert min(metrics["refill/filled"], metrics["replay/age"], metrics["charges/overlong"]) > 0


def make_verifier_say(trainer, verdict):
    class Constant:
        def __call__(self, responses):
            return [verdict] * len(responses)

        def check(self, problem):
            pass

        def set_progress(self, finished, steps):
            pass

    trainer.verifier = Constant()


def is_verified(trainer):
    uses_references = isinstance(trainer.method, tuple(METHODS[name] for name in FROM_REFERENCES))
    return trainer.method.needs_verifier and not (trainer.settings.env.name or uses_references)


def needs_rewards(trainer):
    method = trainer.method
    return is_verified(trainer) and not isinstance(method, METHODS["sft"]) and getattr(method, "reward_weight", 1) > 0


@pytest.mark.parametrize("score", [None, *(pytest.param(score, marks=pytest.mark.contract) for score in (0.0, 1.0))])
def test_a_step_without_differences_in_reward_gives_finite_credit(scripted, score):
    make_verifier_say(scripted.trainer, Verdict(score, rewards=dict.fromkeys(Labels._fields, 0.0)))
    # As in a real first step, all weights are the same, so a KL takes nothing from the reward.
    scripted.state = dataclasses.replace(scripted.state, weights=dict.fromkeys(scripted.state.weights, "policy"))
    rows, _ = scripted.step()
    method = scripted.trainer.method
    if is_verified(scripted.trainer) and (
        score is None or not isinstance(method, tuple(METHODS[name] for name in UNEQUAL))
    ):
        assert not any(np.any(row.advantages) and np.any(row.mask) for row in rows)
    assert all(np.isfinite(own).all() for batch in scripted.work[0].batches for own in batch.weights)
    assert not (score is None and needs_rewards(scripted.trainer) and scripted.work[0].batches)


def test_no_privileged_text_reaches_an_evaluation_prompt(scripted):
    trainer = scripted.trainer
    for _ in range(2):
        scripted.step()  # So that its state holds whatever it keeps.
    name, own = next(iter(trainer.eval_sets.items()))
    hidden = {"answer": SECRET, "solution": SECRET, "columns": dict.fromkeys(own.problems[0].columns, SECRET)}
    problems = [dataclasses.replace(problem, **hidden) for problem in own.problems]
    verifier = load_verifier("exact") if problems[0].verifier == "shapes" else own.verifier  # It refuses that answer.
    trainer.eval_sets = {name: dataclasses.replace(own, problems=problems, verifier=verifier)}
    scripted.calls.clear()
    saved = method_state.encode(scripted.state.method)
    trainer.evaluate(scripted.state)
    assert method_state.encode(scripted.state.method) == saved
    shown = " ".join(text for *_, texts in scripted.calls for text in texts)
    if trainer.method.uses_memory:  # Without it, the prompts are the plain ones.
        alone = dataclasses.replace(trainer.settings.eval, memory=False)
        trainer.settings, scripted.calls[:] = dataclasses.replace(trainer.settings, eval=alone), []
        trainer.evaluate(scripted.state)
    assert scripted.calls[0][3] == [problem.question for problem in own.problems]
    assert SECRET not in shown and (trainer.method.uses_verdicts or "Step " not in shown)
    assert f"{prompts.REFLECT}\n" not in shown  # A memory would follow.


def test_the_everyday_tests_compile_a_method_of_each_family():
    def families(names):
        return {METHODS[name].__module__.rpartition(".")[0] for name in names} - {"jaxreflect.methods"}

    assert families(EVERYDAY) == families(METHODS)


def compiled_config(name, **overrides):
    """The everyday methods have smaller groups, to save time."""
    return config(name, **({"rollout.group_size": 4} if name in EVERYDAY else {}) | overrides)


def final_state(name, workdir):
    with Checkpoints(RunDirectory(workdir)) as checkpoints:
        return checkpoints.restore(Trainer(resolve(compiled_config(name))).model.programs)


@pytest.fixture(scope="module", params=COMPILED)
def trained(request, tmp_path_factory):
    return request.param, jaxreflect.train(compiled_config(request.param), tmp_path_factory.mktemp("contract"))


def test_it_trains_and_resumes_bit_for_bit(trained, tmp_path):
    name, whole = trained
    resolved = resolve(compiled_config(name))
    has_loss = bool(resolved.method.terms(resolved.settings.rollout))
    assert any(line.get("grad_norm") for line in whole.metrics) == has_loss
    assert not any(line.get("updates/non_finite") for line in whole.metrics)
    jaxreflect.train(compiled_config(name, steps=2), tmp_path)
    resumed = jaxreflect.train(compiled_config(name), tmp_path)
    trainings = [
        [{k: v for k, v in line.items() if "eval/" not in k} for line in untimed(own)] for own in (whole, resumed)
    ]
    assert trainings[0] == trainings[1] and untimed(whole)[-1] == untimed(resumed)[-1]
    assert contents(whole.workdir / "rollouts").items() <= contents(tmp_path / "rollouts").items()
    first, second = final_state(name, whole.workdir), final_state(name, tmp_path)
    assert (first.optimizer is not None) == has_loss
    assert_trees_close(*((it.weights, it.optimizer, it.optimizers) for it in (first, second)), 0)
    assert method_state.encode(first.method) == method_state.encode(second.method)


@pytest.mark.contract
def test_a_sharded_mesh_takes_the_same_steps(trained, tmp_path):
    name, whole = trained
    tensor = 1 if config(name).model.name == "puzzles" else 2  # That model has three key-value heads.
    mesh = {"mesh.data": 2, "mesh.fsdp": 2, "mesh.tensor": tensor, "steps": 2, "eval.problems": 0}
    for line, expected in zip(
        jaxreflect.train(compiled_config(name, **mesh), tmp_path).metrics, whole.metrics[1:], strict=False
    ):
        for key in ("reward", "tokens/sampled", "loss", "grad_norm"):
            assert (line[key] or 0) == pytest.approx(expected[key] or 0, rel=2e-3, abs=1e-4), key


def test_a_step_with_nothing_to_learn_from_changes_nothing(trained):
    trainer = Trainer(
        resolve(compiled_config(trained[0], **{"rollout.cut_off": "grade"}))
    )  # Or a cut-off reply has a score.
    trainer.load_other_models()
    state = trainer.prepare(trainer.initial_state())
    before = trainer.model.programs.copy(state.weights["policy"])
    make_verifier_say(trainer, Verdict(None))
    # These learn without scores, the last from a malformed attack, so their rows are masked instead.
    if not needs_rewards(trainer) or trained[0] == "triplay_rl":
        collect = trainer.method.collect

        def masked(*arguments):
            collected = collect(*arguments)
            return dataclasses.replace(collected, rows=[row.untrained() for row in collected.rows])

        object.__setattr__(trainer.method, "collect", masked)
    state, _, metrics = trainer.step(state)
    assert (metrics["rows/trained"], metrics["loss"], state.optimizer.count if trainer.terms else 0) == (0, 0, 0)
    for weights in (tree for name, tree in state.weights.items() if name != "marks"):  # Those of cpo are no copy.
        assert_trees_close(weights, before, 0)
