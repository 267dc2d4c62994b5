"""The verifiers on whole public test sets, through `jaxreflect grade`. Run with -s to see the counts."""

import gzip
import json
import random

import pytest

from jaxreflect.cli import main
from jaxreflect.tasks.graders import sandbox
from tests.helpers import DATA

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not DATA.is_dir(), reason="needs the public data sets")]
needs_sandbox = pytest.mark.skipif(sandbox.probe() is not None, reason="bubblewrap does not work here")


def read(name):
    content = (DATA / name).read_bytes()
    text = (gzip.decompress(content) if name.endswith(".gz") else content).decode()
    return json.loads(text) if text.startswith("[") else [json.loads(line) for line in text.split("\n") if line]


@pytest.fixture
def accepted(tmp_path, capsys):
    def count(label, verifier, rows, responses, *flags):
        file = tmp_path / "rows.jsonl"
        lines = (json.dumps({**row, "response": text}) + "\n" for row, text in zip(rows, responses, strict=True))
        file.write_text("".join(lines))
        assert main(["grade", str(file), "--verifier", verifier, *flags]) == 0
        verdicts = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
        assert len(verdicts) == len(rows)
        assert all(verdict["score"] is not None for verdict in verdicts)
        right = sum(verdict["correct"] for verdict in verdicts)
        with capsys.disabled():
            print(f"\n{label}: {right} of {len(rows)} accepted")
        return right

    return count


def shuffled(replies, answers):
    """For each row, the reply of a random row whose answer is written differently."""
    generator = random.Random(0)
    return [generator.choice([r for r, other in zip(replies, answers, strict=True) if other != own]) for own in answers]


def test_gsm8k(accepted):
    rows = read("gsm8k/test.jsonl")
    solutions = [row["answer"] for row in rows]
    answers = [solution.rpartition("#### ")[2].replace(",", "") for solution in solutions]
    assert accepted("GSM8K references", "math", rows, solutions) == 1319
    assert accepted("GSM8K bare answers", "math", rows, answers) == 1319
    assert accepted("GSM8K shuffled", "math", rows, shuffled(solutions, answers)) < 0.01 * 1319


def test_math_500(accepted):
    rows = read("math500/test.jsonl")
    solutions, answers = [row["solution"] for row in rows], [row["answer"] for row in rows]
    assert accepted("MATH-500 references", "math", rows, solutions) >= 495
    assert accepted("MATH-500 unboxed", "math", rows, [f"The answer is ${answer}$." for answer in answers]) >= 495
    assert accepted("MATH-500 shuffled", "math", rows, shuffled(solutions, answers)) < 0.01 * 500


@needs_sandbox
def test_humaneval(accepted):
    rows = read("humaneval/HumanEval.jsonl.gz")
    blocks = [f"```python\n{row['prompt']}{row['canonical_solution']}\n```" for row in rows]
    assert accepted("HumanEval bodies", "code", rows, [row["canonical_solution"] for row in rows]) == 164
    assert accepted("HumanEval whole functions", "code", rows, blocks) == 164
    assert accepted("HumanEval empty bodies", "code", rows, ["    pass\n"] * 164) == 0


@needs_sandbox
def test_mbpp(accepted):
    rows = read("mbpp/sanitized-mbpp.json")
    more_time = "--config.grading.sandbox.seconds=30"  # The reference of task 123 is slow, also outside the sandbox.
    assert accepted("MBPP references", "code", rows, [row["code"] for row in rows], more_time) == 427


def first_choice(value):
    """A value that BFCL's lists of accepted values allow."""
    if isinstance(value, dict):
        given = {key: [option for option in options if option != ""] for key, options in value.items()}
        return {key: first_choice(options[0]) for key, options in given.items() if options}
    return [first_choice(item) for item in value] if isinstance(value, list) else value


def test_bfcl(accepted):
    rows = [
        question | answer
        for name in ("BFCL_v4_simple_python.json", "BFCL_v4_multiple.json")
        for question, answer in zip(read(f"bfcl/{name}"), read(f"bfcl/possible_answer/{name}"), strict=True)
    ]
    calls = [(name, first_choice(own)) for row in rows for name, own in row["ground_truth"][0].items()]
    as_json = [json.dumps({"name": name, "arguments": arguments}) for name, arguments in calls]
    as_python = [f"[{name}({', '.join(f'{k}={v!r}' for k, v in arguments.items())})]" for name, arguments in calls]
    assert accepted("BFCL as JSON", "tool_call", rows, as_json) == 600
    assert accepted("BFCL as Python", "tool_call", rows, as_python) == 600
    assert accepted("BFCL shuffled", "tool_call", rows, shuffled(as_json, as_json)) < 0.01 * 600
