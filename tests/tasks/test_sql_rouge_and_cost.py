"""The verifiers `sql`, `rouge_l` and `code_cost`."""

import contextlib
import dataclasses
import sqlite3

import pytest

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders import GRADERS, SandboxConfig, sandbox
from jaxreflect.tasks.problem import Cases, CodeTests, Problem, Response
from jaxreflect.tasks.verifiers import load_verifier

SCHEMA = "CREATE TABLE pets (name TEXT, age INT); INSERT INTO pets VALUES ('Ré', 3), ('Bo', 5), ('Al', 5);"
needs_sandbox = pytest.mark.skipif(bool(sandbox.probe()), reason="needs bubblewrap")


@pytest.fixture(params=["schema", "database"])
def pets(request, tmp_path):
    with contextlib.closing(sqlite3.connect(path := tmp_path / "my pets?#.db")) as database:
        database.executescript(SCHEMA)
    return Problem(
        "p", "Q?", "SELECT age FROM pets", columns={request.param: SCHEMA if request.param == "schema" else str(path)}
    )


def grade(name, text, problem, **limits):
    return GRADERS[name].grade(text, problem, SandboxConfig(**limits))


@pytest.mark.parametrize(
    ("reply", "score", "answer"),
    [
        ("SELECT DISTINCT age FROM pets ORDER BY age DESC;", 1, "[(3,), (5,)]"),
        ("<think>```sql\nSELECT 1\n```</think>So:\n```SQL\nSELECT age * 1.0 FROM pets\n```", 1, "[(3,), (5,)]"),
        ("<answer>WITH a AS (SELECT age FROM pets) SELECT * FROM a</answer>", 1, "[(3,), (5,)]"),
        ("```sql\nSELECT value FROM json_each('[3, 5]')\n```\nIt gives:\n```\n3\n5\n```", 1, "[(3,), (5,)]"),
        ("SELECT name FROM pets WHERE age = 3", 0, "[('Ré',)]"),
        ("SELECT nothing FROM pets", 0, None),
        ("", 0, None),
        ("SELECT '\0'", 0, None),
    ],
)
def test_a_query_is_judged_by_its_set_of_rows(pets, reply, score, answer):
    verdict = grade("sql", reply, pets)
    assert (verdict.score, verdict.answer) == (score, answer)


def test_an_empty_reply_does_not_equal_an_empty_result(pets):
    assert grade("sql", "-- none", dataclasses.replace(pets, answer="SELECT 1 WHERE 0")).score == 0


def test_a_query_can_change_nothing(pets, tmp_path):
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    writing = ["DELETE FROM pets RETURNING age", "SELECT 1; DROP TABLE pets", "PRAGMA user_version=2"]
    for query in [*writing, f"ATTACH '{tmp_path}/new.db' AS new", f"VACUUM INTO '{tmp_path}/copy.db'"]:
        assert grade("sql", query, pets).feedback.startswith("The query failed")
    assert before == {file: file.read_bytes() for file in tmp_path.iterdir()}


def test_an_endless_query_is_wrong_and_a_broken_gold_one_gives_no_score(pets):
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
    assert "did not finish within 0.1 seconds" in grade("sql", endless, pets, seconds=0.1).feedback
    verdict = grade("sql", "SELECT 1", dataclasses.replace(pets, answer="SELECT * FROM cats"))
    assert verdict.score is None and "no such table: cats" in verdict.error


@pytest.mark.parametrize(
    ("columns", "message"), [({}, "column 'schema'"), ({"database": "gone.db"}, "gone.db is no file")]
)
def test_a_problem_without_a_database_is_refused(columns, message):
    with pytest.raises(UserError, match=message):
        GRADERS["sql"].check(Problem("p", "Q?", "SELECT 1", columns=columns), SandboxConfig())


def test_rouge_l_is_the_f_measure_of_the_longest_common_subsequence():
    problem = Problem("p", "Q?", "The cat sat on the mat.")
    scores = [
        grade("rouge_l", text, problem).score for text in ("the CAT on a mat", "<think>a</think>" + problem.answer, "")
    ]
    assert scores == pytest.approx([2 * 4 / 11, 1, 0])


LOOP = "def total(n):\n    result = 0\n    for i in range(n):\n        result += i\n    return result"
FUNCTION = Problem("p", "Q?", target=CodeTests(["assert total(10) == 45", "assert total(0) == 0"]))


@needs_sandbox
def test_a_program_that_executes_fewer_lines_scores_higher():
    replies = [LOOP, "def total(n):\n    return n * (n - 1) // 2", "def total(n):\n    return 1"]
    with contextlib.closing(load_verifier("code_cost")) as verifier:
        slow, fast, wrong = verifier([Response(FUNCTION, reply) for reply in replies])
    assert (slow.rewards["lines"], fast.rewards["lines"]) == (2 + 23 + 3, 4)  # The first two load the program.
    assert fast.score > slow.score > wrong.score == 0 and slow.correct


@needs_sandbox
@pytest.mark.parametrize("ending", ["", "\nraise SystemExit(0)"])
def test_a_scripts_lines_are_counted_over_its_cases(ending):
    problem = Problem("p", "Q?", target=CodeTests([], cases=Cases(["10", "0"], ["45", "0"])))
    verdict = grade("code_cost", f"{LOOP}\nprint(total(int(input()))){ending}", problem)
    assert verdict.rewards == {"lines": 2 * (2 + bool(ending)) + 23 + 3}


@needs_sandbox
@pytest.mark.parametrize(
    "running", ["exec('print(total(1000))')", "threading.Thread(target=lambda: print(total(1000))).start()"]
)
def test_lines_in_a_thread_or_in_a_string_count_too(running):
    problem = Problem("p", "Q?", target=CodeTests([], cases=Cases([""], ["499500"])))
    assert grade("code_cost", f"import threading\nexec({LOOP!r})\n{running}", problem).rewards["lines"] > 2000


@needs_sandbox
def test_a_program_cannot_switch_the_count_off():
    assert grade("code_cost", f"import sys\nsys.settrace(None)\n{LOOP}", FUNCTION).score == 0
