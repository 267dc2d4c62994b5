"""verl's other forms of a reward function."""

import json

import pytest

from jaxreflect import UserError
from jaxreflect.tasks.problem import Problem

BATCH = """
import json

async def together(data_sources, solution_strs, ground_truths, extra_infos, scale=1):
    rows = zip(data_sources, map(int, solution_strs), ground_truths, extra_infos)
    return [{"score": scale * len(solution_strs), "feedback": json.dumps(row)} for row in rows]
"""


def scores(verdicts):
    return [verdict.score for verdict in verdicts]


@pytest.mark.parametrize(
    ("signature", "seen"),
    [
        ("check(model_output, ground_truth, timeout_score=0)", "model_output, ground_truth"),
        ("check(ground_truth, predict_str, **options)", "predict_str, ground_truth"),
        ("check(completion, test_cases, continuous=False)", "completion, test_cases"),
        ("check(task, completion, reference, extra)", "completion, reference"),
        ("check(response, ground_truth)", "response, ground_truth"),
        ("compute_score_exact(solution, answer)", "solution, answer"),
        ("compute_score(answer, solution)", "answer, solution"),
        ("compute_score(answer, ground_truth)", "answer, ground_truth"),
        ("compute_score(solution_str, ground_truth, target='', text='')", "solution_str + text, ground_truth + target"),
    ],
)
def test_the_arguments_may_have_other_names(signature, seen, in_process, load, write, replies):
    path = write(f"def {signature}: return ({seen}) == ('a reply', '42')")
    assert scores(load(f"{path}:{signature.partition('(')[0]}")(replies("a reply", "another"))) == [1, 0]


@pytest.mark.parametrize("signature", ["compute_score(a, b)", "compute_score(prediction, solution)"])
def test_an_unknown_name_is_not_guessed_from_its_place(signature, load, write):
    with pytest.raises(UserError, match=r"data_source, .*ground_truth"):
        load(write(f"def {signature}: return 1"))


def test_a_function_that_reads_columns_stays_in_trls_form(load, write, replies):
    path = write("def reward(solution, ground_truth, **batch): return [len(batch['completions'])] * len(solution)")
    assert scores(load(f"{path}:reward")(replies("a", "b", columns={"ground_truth": 1}))) == [2, 2]


def test_the_batch_form_gets_lists_and_loses_only_faulty_rows(load, write, replies):
    batch = replies("1", "x", "3", columns={"data_source": "sums", "extra_info": {"index": 4}})
    verdicts = load(write(BATCH) + ":together")(batch)
    assert scores(verdicts) == [2, None, 2]
    extra_info = {"index": 4, "num_turns": 2, "rollout_reward_scores": {}}
    assert json.loads(verdicts[2].feedback) == ["sums", 3, "42", extra_info]
    assert batch[0].problem.columns["extra_info"] == {"index": 4}


def test_the_batch_form_may_be_called_for_each_reply(load, write, replies, caplog):
    verifier, batch = load(write(BATCH) + ":together", per_reply=True), replies("1", "2")
    verifier.start(batch[:1])
    assert scores(verifier(batch)) == [1, 1]
    verifier.check(Problem("p", "?"))
    assert "gets None as its ground_truths" in caplog.text


def test_a_tuple_begins_with_its_score(load, write, replies):
    verifier = load(write("def compute_score(solution_str): return eval(solution_str)"))
    verdicts = verifier(replies("False, True, '7'", "0.5, [{'passed': 1}]", "()", "'7', True"))
    assert scores(verdicts) == [0, 0.5, None, None] and "must be a finite number" in verdicts[3].error


def test_reward_kwargs_reach_each_function_that_takes_them(load, write, replies):
    path = write(
        BATCH
        + "def compute_score(solution_str, bonus): return bonus\n"
        + "def trl(completions, bonus, **rest): return [bonus + rest['scale']]\n"
    )
    verifier = load(f"exact,{path},{path}:together,{path}:trl", reward_kwargs={"bonus": 0.5, "scale": 3})
    [response] = replies("42")
    verifier.check(response.problem)
    assert verifier([response])[0].rewards == {"exact": 1, "compute_score": 0.5, "together": 3, "trl": 3.5}


def test_an_argument_that_nothing_takes_or_gives_is_refused(load, write):
    for spec in "exact", write(BATCH) + ":together":
        with pytest.raises(UserError, match="reward_kwargs has 'scael', but no function"):
            load(spec, reward_kwargs={"scael": 2})
    with pytest.raises(UserError, match=r"needs the argument 'rubric'.*solution_strs.*reward_kwargs"):
        load(write("def compute_score(solution_strs, rubric): ..."))
