"""`eval`, `data` and `grade`, and training on what a user brings."""

import json

import pytest

import jaxreflect
from jaxreflect.cli import main
from tests.helpers import read_jsonl, smoke, write_jsonl


def run(capsys, *words):
    assert main([str(word) for word in words]) == 0
    return [json.loads(line) for line in capsys.readouterr().out.splitlines()]


def test_eval_of_a_run_repeats_its_last_evaluation(smoke_run, capsys):
    command = ["eval", "--model", str(smoke_run.workdir), "--data", "digits", "--config.mesh.fsdp=1"]
    [result] = run(capsys, *command, "--json")
    last = smoke_run.metrics[-1]
    assert (result["problems"], result["verifier"]) == (16, "digits")
    assert all(result[key] == last[f"eval/{key}"] for key in ("accuracy", "accuracy_low", "length", "cut_off"))
    assert main(command) == 0
    assert f"accuracy  {result['accuracy']:.1%} (95% interval" in capsys.readouterr().out


def test_eval_with_several_samples_and_grade_agree(tmp_path, capsys):
    (tmp_path / "r.py").write_text("def low(completions):\n    return [float(text < 'a') for text in completions]")
    verifier, replies = f"{tmp_path}/r.py:low", tmp_path / "replies.jsonl"
    flags = [
        "--samples=8",
        "--problems=4",
        "--max-new-tokens=8",
        "--config.rollout.cut_off=grade",
        "--config.mesh.fsdp=1",
    ]
    [result] = run(
        capsys, "eval", "--model=tiny", "--data=digits", "--verifier", verifier, "--replies", replies, "--json", *flags
    )
    assert result["temperature"] == 1 and result["cut_off"] > 0.5
    assert 0 < result["accuracy"] == result["pass@1"] < result["pass@2"] < result["pass@4"] <= result["pass@8"]
    graded = run(capsys, "grade", replies, "--verifier", verifier, "--prompt-column=prompt")
    assert [row["correct"] for row in graded] == [row["correct"] for row in read_jsonl(replies)]
    assert sum(row["correct"] for row in graded) / 32 == result["accuracy"]


def test_data_shows_what_was_read(tmp_path, capsys):
    (tmp_path / "d.csv").write_text("Frage;Antwort\nBond?;007\n")
    [row] = run(capsys, "data", tmp_path / "d.csv", "--prompt-column", "Frage", "--answer-column", "Antwort")
    assert (row["prompt"], row["answer"]) == ("Bond?", "007")


def test_grade_keeps_the_order_of_the_rows(tmp_path, capsys):
    rows = [{"answer": "1/2", "response": text} for text in (r"\boxed{0.5}", "", "The answer is 2.", "#### 1/2")]
    graded = run(capsys, "grade", write_jsonl(tmp_path / "r.jsonl", rows), "--verifier", "math")
    assert [row["correct"] for row in graded] == [True, False, False, True]


def test_a_local_judge_that_gives_no_verdict_is_an_error_and_not_a_score(tmp_path, capsys):
    file = write_jsonl(tmp_path / "r.jsonl", [{"prompt": "1+1?", "answer": "2", "response": "2"}] * 8)
    flags = ["--config.grading.judge.model=tiny", "--config.grading.judge.max_tokens=4", "--config.mesh.fsdp=1"]
    assert main(["grade", file, "--verifier=judge", *flags]) == 2
    assert "Loading the weights of tiny" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["eval", "--model=tiny", "--data=digits", "--samples=0"], "eval.samples must be at least 1"),
        (["eval", "--model=tiny", "--data=digits", "--config.steps=3"], "does not use the key steps"),
        (["eval", "--model=tiny", "--data=digits", "--max-new-tokens=5000"], "too long"),
        (["generate", "--model=tiny", "--prompt=a", "--temperature=hot"], "must be a number"),
        (["data", "missing.csv"], "missing.csv"),
        (["export", "missing", "out"], "not a run directory"),
    ],
)
def test_mistakes(words, cause, capsys):
    assert main(words) == 2
    assert cause in capsys.readouterr().err


def test_evaluation_problems_in_the_training_set_are_reported(tmp_path, capsys):
    train = write_jsonl(
        tmp_path / "train.jsonl", [{"question": f"Digits like {n}?", "answer": "1"} for n in (100, 101)]
    )
    test = write_jsonl(
        tmp_path / "test.jsonl", [{"problem": text, "answer": "1"} for text in ("digits  like 101?", "b")]
    )
    config = smoke(steps=1, data__train=train, data__eval=f"{test},digits", verifier="digits")
    last = jaxreflect.train(config, tmp_path / "run").metrics[-1]
    assert "1 of the 2 evaluation problems" in capsys.readouterr().err
    assert last["eval/reward"] == pytest.approx((last[f"eval/{test}/reward"] + last["eval/digits/reward"]) / 2)


def test_rewards_written_for_trl_and_verl_train_together(tmp_path):
    def short(completions, **columns):
        return [len(completion[0]["content"]) / 100 for completion in completions]

    (tmp_path / "verl.py").write_text(
        "def compute_score(data_source, solution_str, ground_truth, extra_info=None):\n"
        "    return {'score': float(data_source == 'mine' and ground_truth == '7')}"
    )
    record = {"data_source": "mine", "reward_model": {"ground_truth": "7"}}
    rows = [record | {"prompt": [{"role": "user", "content": f"Digits like {n}?"}]} for n in range(100, 104)]
    config = smoke(
        steps=1, data__train=write_jsonl(tmp_path / "d.jsonl", rows), eval__problems=0, grading__weights="1,2"
    )
    config.verifier = [short, f"{tmp_path}/verl.py:compute_score"]
    result = jaxreflect.train(config, tmp_path / "run")
    logged = read_jsonl(result.workdir / "rollouts" / "train-000001.jsonl")
    assert all(2 <= row["reward"] < 2.5 for row in logged) and result.metrics[0]["grad_norm"] > 0
    assert "short" in json.loads((result.workdir / "config.json").read_text())["verifier"]


def test_eval_reads_a_runs_own_file_as_the_run_did(tmp_path, capsys):
    file = write_jsonl(tmp_path / "d.jsonl", [{"prompt": "x" * 3000, "short": "Digits like 100?", "answer": "1"}] * 4)
    options = {"data__train": file, "data__columns__prompt": "short", "verifier": "digits", "eval__problems": 0}
    workdir = jaxreflect.train(smoke(steps=1, **options), tmp_path / "run").workdir
    [result] = run(capsys, "eval", "--model", workdir, "--data", file, "--json", "--config.mesh.fsdp=1")
    assert (result["verifier"], result["problems"]) == ("digits", 4)


def test_saved_replies_keep_an_answer_from_a_column_that_they_write_over(capsys, tmp_path):
    rows = [{"question": "Which is even?", "options": ["A)3", "B)4", "C)5"], "correct": "B"}]
    data, replies = write_jsonl(tmp_path / "quiz.jsonl", rows), tmp_path / "replies.jsonl"
    run(capsys, "eval", "--model=tiny", "--data", data, "--max-new-tokens=4", "--replies", replies, "--json")
    write_jsonl(replies, [{**row, "response": "B", "stopped": True} for row in read_jsonl(replies)])
    assert [row["correct"] for row in run(capsys, "grade", replies)] == [True]
