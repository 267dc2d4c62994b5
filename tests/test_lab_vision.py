"""The model lab-vision knows the words of its configs, has room to improve, and uses what a method tells it."""

import statistics

import pytest

import jaxreflect
from jaxreflect.configs.lab_vision import TASKS
from jaxreflect.model.source import open_model
from jaxreflect.tasks.lab import prompts

METHODS = ["grpo", "trace", "sdpo", "erl", "srpo", "svr_r1", "ahpo"]


def trained(method, workdir, steps=6, problems=48):
    """The metrics of each step."""
    keys = {"steps": steps, "eval.problems": 0, "mesh.fsdp": 1, "data.train": f"shapes:side=32:size={problems}"}
    metrics = jaxreflect.train(jaxreflect.load_config(f"lab_vision:{method}", keys), workdir).metrics
    return [line for line in metrics if line["step"]]


def mean(lines, key):
    return statistics.fmean(line[key] for line in lines)


@pytest.mark.parametrize("task", TASKS)
def test_the_vocabulary_has_the_tasks_present_wording(task):
    config, tokenizer = jaxreflect.load_config(f"lab_vision:{task}"), open_model("lab-vision").tokenizer()
    for problem in jaxreflect.load_problems(f"{config.data.train}:size=4"):
        text = [token for token in tokenizer.chat(problem.messages) if token >= 0]
        assert len(text) < 40  # An unknown question would take a token for most of its bytes.
        assert len(tokenizer.reply(problem.reference)) <= config.rollout.max_new_tokens


@pytest.mark.contract
@pytest.mark.parametrize("method", METHODS)
def test_a_method_of_each_family_gets_a_gradient_from_images(method, tmp_path):
    lines = trained(method, tmp_path, steps=2, problems=32)
    assert len(lines) == 2 and all(line["grad_norm"] > 0 and 0.2 < line["first_accuracy"] < 0.9 for line in lines)


@pytest.mark.experiments
def test_the_model_reflects_within_one_reply(tmp_path):
    assert mean(trained("srpo", tmp_path), "reflection/count") > 0.9


@pytest.mark.experiments
def test_the_model_rejects_more_of_its_wrong_answers_than_of_its_right_ones(tmp_path):
    lines = trained("svr_r1", tmp_path)
    assert mean(lines, "retry/first_accuracy") < mean(lines, "first_accuracy") - 0.05


@pytest.mark.experiments
def test_the_model_needs_the_image_and_uses_a_solution():
    model = jaxreflect.load_model("lab-vision", max_new_tokens=16)
    problems, shuffled = (jaxreflect.load_problems(f"shapes:count:side=32:shuffled={on}", "test") for on in (0, 1))
    told = [
        {"prompt": f"{it.question}\n\n{prompts.SOLUTION.format(solution=it.answer)}", "answer": it.answer}
        for it in problems
    ]
    blind, plain, helped = (
        model.evaluate(data, verifier="shapes", temperature=1.0)["accuracy"] for data in (shuffled, problems, told)
    )
    assert blind < 0.35 and 0.45 < plain < 0.85 and helped > plain + 0.1
