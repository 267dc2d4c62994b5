"""Programming tasks in the layouts in which they are published, from the row to the verdict."""

import base64
import json
import pickle
import random
import zlib

import pytest

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import Columns, load_problems
from jaxreflect.tasks.graders import GRADERS, SandboxConfig, sandbox
from jaxreflect.tasks.graders.harness.compare import has_decimals, same_output, same_value
from jaxreflect.tasks.problem import Cases, CodeTests, Problem

needs_sandbox = pytest.mark.skipif(sandbox.probe() is not None, reason="bubblewrap does not work here")
CONFIG = SandboxConfig(seconds=30)

TASK = "Give the widest gap."
INPUTS, OUTPUTS = ["2\n1 4\n", "3\n9 2 5\n"], ["3\n", "7\n"]
PAIRS = [{"input": given, "output": printed} for given, printed in zip(INPUTS, OUTPUTS, strict=True)]
SCRIPT = "input()\nxs = list(map(int, input().split()))\nprint(max(xs) - min(xs))"
FUNCTION = "def gap(xs):\n    return max(xs) - min(xs)"
STARTER = "class Solution:\n    def gap(self, xs: List[int]) -> int:\n        "
METHOD = STARTER + "return max(xs) - min(xs)"
CALLS = [{"input": "[1, 4]", "output": "3"}, {"input": "[9, 2, 5]", "output": "7"}]
CHECK = "def check(candidate):\n    assert candidate(xs=[1, 4]) == 3\n    assert candidate(xs=[9, 2, 5]) == 7\n"
SECOND = "assert gap([9, 2, 5]) == 7"
UNITTEST = """import unittest
class Gaps(unittest.TestCase):
    def test_gap(self):
        self.assertEqual(gap([9, 2, 5]), 7)
if __name__ == "__main__":
    unittest.main()
"""


def packed(tests):
    return base64.b64encode(zlib.compress(pickle.dumps(json.dumps(tests)))).decode()


def columns(index):
    return {"input": [INPUTS[index]], "output": [OUTPUTS[index]]}


@pytest.fixture
def read(tmp_path):
    def problem(row):
        (tmp_path / "d.jsonl").write_text(json.dumps(row))
        return load_problems(str(tmp_path / "d.jsonl"))[0]

    return problem


def grade(text, problem):
    GRADERS["code"].check(problem, CONFIG)
    return GRADERS["code"].grade(text, problem, CONFIG)


LAYOUTS = {
    "pairs": (SCRIPT, {"problem": TASK, "tests": PAIRS}),
    "APPS": (SCRIPT, {"question": TASK, "input_output": json.dumps({"inputs": INPUTS, "outputs": OUTPUTS})}),
    "APPS in lines": (
        SCRIPT,
        {
            "question": TASK,
            "input_output": {"inputs": [given.splitlines() for given in INPUTS], "outputs": [["3"], [7]]},
        },
    ),
    "APPS with a function": (
        FUNCTION,
        {
            "question": TASK,
            "starter_code": "def gap(xs):\n\t",
            "input_output": json.dumps({"fn_name": "gap", "inputs": [[[1, 4]], [[9, 2, 5]]], "outputs": [[3], [7]]}),
        },
    ),
    "CodeContests": (
        SCRIPT,
        {
            "description": TASK,
            "public_tests": columns(0),
            "private_tests": {"input": [], "output": []},
            "generated_tests": columns(1),
        },
    ),
    "Codeforces": (SCRIPT, {"description": TASK, "input_format": "n", "examples": PAIRS[:1], "official_tests": PAIRS}),
    "LiveCodeBench": (
        SCRIPT,
        {
            "question_content": TASK,
            "starter_code": "",
            "public_test_cases": json.dumps(PAIRS[:1]),
            "private_test_cases": packed(PAIRS[1:]),
            "metadata": "{}",
        },
    ),
    "LiveCodeBench with a method": (
        METHOD,
        {
            "question_content": TASK,
            "starter_code": STARTER,
            "public_test_cases": json.dumps(CALLS[:1]),
            "private_test_cases": packed(CALLS[1:]),
            "metadata": '{"func_name": "gap"}',
        },
    ),
    "verl": (
        SCRIPT,
        {
            "data_source": "taco",
            "prompt": [{"role": "user", "content": TASK}],
            "reward_model": {"ground_truth": json.dumps({"inputs": INPUTS, "outputs": OUTPUTS})},
        },
    ),
    "verification_info": (SCRIPT, {"prompt": TASK, "verification_info": str({"test_cases": PAIRS})}),
    "asserts": (FUNCTION, {"question": TASK, "test_cases": ["assert gap([1, 4]) == 3", "assert gap([9, 2, 5]) == 7"]}),
    "pytest": (FUNCTION, {"question": f"{TASK} Write gap(xs).", "tests": f"def test_gap():\n    {SECOND}"}),
    "pytest's class": (
        FUNCTION,
        {
            "question": f"{TASK} Write gap(xs).",
            "tests": f"assert gap([1, 4]) == 3\nclass TestGap:\n    def test_gap(self):\n        {SECOND}",
        },
    ),
    "a test that names itself": (
        FUNCTION,
        {"question": f"{TASK} Write gap(xs).", "tests": f"def test_gap(n=1):\n    {SECOND}, 'test_gap failed'"},
    ),
    "a check beside asserts": (
        FUNCTION,
        {"question": TASK, "entry_point": "gap", "tests": f"assert gap([1, 4]) == 3\n{CHECK}"},
    ),
    "calls with no name": (
        METHOD,
        {"problem": TASK, "starter_code": STARTER, "tests": [call | {"testtype": "functional"} for call in CALLS]},
    ),
    "verl with Python": (
        FUNCTION,
        {"prompt": TASK, "reward_model": {"ground_truth": json.dumps({"functional": SECOND})}},
    ),
    "EvalPlus with tuples": (
        FUNCTION,
        {
            "prompt": f'"""{TASK}"""\n',
            "entry_point": "gap",
            "canonical_solution": "def gap(xs):\n    return max(xs + ()) - min(xs)\n",
            "base_input": [[[1, 4]], [[9, 2, 5]]],
            "assertion": "assert gap((1, 4)) == 3",
        },
    ),
    "unittest": (FUNCTION, {"prompt": f"{TASK} Write gap(xs).", "entry_point": "gap", "test": UNITTEST}),
    "MBPP+ as a script": (
        FUNCTION,
        {"prompt": TASK, "test_list": ["assert gap([1, 4]) == 3"], "test": f"if __name__ == '__main__':\n    {SECOND}"},
    ),
    "LeetCodeDataset": (
        METHOD,
        {
            "problem_description": TASK,
            "prompt": "from typing import *\n",
            "starter_code": STARTER,
            "entry_point": "Solution().gap",
            "test": CHECK,
        },
    ),
    "a method by its name": (
        METHOD,
        {"prompt": f"# {TASK}\nfrom typing import List\n{STARTER}", "entry_point": "gap", "test": CHECK},
    ),
    "a test without check": (
        FUNCTION,
        {"prompt": f"{TASK} Write gap(xs).", "entry_point": "gap", "test": "assert gap([9, 2, 5]) == 7"},
    ),
    "MBPP+": (
        FUNCTION,
        {"prompt": TASK, "test_list": ["assert gap([1, 4]) == 3"], "test": "assert gap([9, 2, 5]) == 7"},
    ),
    "MBPP": (
        FUNCTION,
        {"text": TASK, "test_list": ["assert gap([1, 4]) == 3"], "challenge_test_list": ["assert gap([9, 2, 5]) == 7"]},
    ),
    "EvalPlus": (
        FUNCTION,
        {
            "prompt": f'def gap(xs):\n    """{TASK}"""\n',
            "entry_point": "gap",
            "canonical_solution": "    return max(xs) - min(xs)\n",
            "test": "def check(f):\n    assert f([1, 4]) == 3",
            "base_input": [[[1, 4]]],
            "plus_input": [[[]], [[9, 2, 5]]],
            "atol": 0,
        },
    ),
}


@needs_sandbox
@pytest.mark.parametrize(("right", "row"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_program_must_pass_every_test_of_its_row(read, right, row):
    problem = read(row)
    assert problem.verifier == "code"
    assert TASK in problem.question and "9" not in problem.question
    assert right == SCRIPT or "gap" in problem.question.replace(TASK, "")
    passes_the_first = right.replace("max(xs) - min(xs)", "xs[-1] - xs[0]")
    verdicts = [grade(f"```python\n{text}\n```", problem) for text in (right, passes_the_first)]
    assert [verdict.score for verdict in verdicts] == [1, 0], verdicts


@needs_sandbox
@pytest.mark.parametrize(
    "text",
    [
        "import sys\n_, *xs = map(int, sys.stdin.buffer.read().split())\nsys.stdout.write(f'{max(xs) - min(xs)} ')",
        "_, *xs = map(int, open(0).read().split())\nprint(max(xs) - min(xs))\nexit()\nprint(1)",
        "import os\n_, *xs = map(int, os.read(0, os.fstat(0).st_size).split())\n"
        "os.write(1, b'%d' % (max(xs) - min(xs)))",
        "import numpy as np, sys\nprint('reading', file=sys.stderr)\ninput()\n"
        "print(np.ptp(np.array(input().split(), int)))",
        f"import threading\ndef main(): exec({SCRIPT!r})\n"
        "if __name__ == '__main__': threading.Thread(target=main).start()",
        f"import math\nassert not hasattr(math, 'seen')\nmath.seen = 1\n{SCRIPT}",
        f"```python\nprint(input())\n```\nNo:\n```python\n{SCRIPT}\n```\nOn\n```\n2\n1 4\n```\nit prints 3.",
        f'```python title="gap.py"\n{SCRIPT}\n```\n```\nstdin: 2\n```',
    ],
    ids=lambda text: text[:30],
)
def test_a_script_runs_as_it_would_at_a_contest(text):
    verdict = grade(text, Problem("p", "?", target=CodeTests([], cases=Cases(INPUTS, OUTPUTS))))
    assert verdict.score == 1, verdict.feedback


@needs_sandbox
@pytest.mark.parametrize(
    ("text", "feedback"),
    [
        ("print(3)", "passed the first 1 of 2 tests. In a test, it gave a wrong result."),
        ("pass", "wrong result"),
        (f"{SCRIPT}\nprint(0)", "wrong result"),
        (f"{SCRIPT}\nraise SystemExit(1)", "exited or crashed"),
        (f"{SCRIPT}\nraise KeyError(xs)", "raised KeyError at `raise KeyError(xs)`."),
    ],
)
def test_a_script_must_print_the_output_and_end_well(text, feedback):
    verdict = grade(text, Problem("p", "?", target=CodeTests([], cases=Cases(INPUTS, OUTPUTS))))
    assert verdict.score == 0
    assert feedback in verdict.feedback


def test_a_restyled_output_is_always_accepted_and_a_changed_one_never():
    rng = random.Random(0)
    for _ in range(300):
        count, real = rng.randint(1, 10 ** rng.randint(1, 30)), rng.uniform(1, 100)
        expected = f"YES\n{count} {real:.7f}\n"
        right = [expected.strip(), expected.replace("\n", " \r\n"), f"YES\n{count}  {real}\n\n"]
        wrong = [
            *(expected.replace(str(count) + " ", f"{other} ") for other in (count + 1, -count, f"0{count}", "nan")),
            *(f"YES\n{count} {other}" for other in (real * 1.0001, round(real) + 0.5 + 1e-3, "nan", "inf", "")),
            *(expected + "0", expected * 2, expected.replace("YES", "NO"), ""),
        ]
        accepted = [same_output(text, expected, has_decimals([expected])) for text in right + wrong]
        assert accepted == [True] * len(right) + [False] * len(wrong), expected
    assert not same_output("7.0", "7", has_decimals(["7"]))


def test_a_result_is_compared_as_json_could_keep_it():
    assert same_value({1: (0.1 + 0.2, "a")}, {"1": [0.3, "a"]}, 1e-6)
    for value, expected in [
        ([], 0.5),
        ([1], 1),
        ([1, 2], [1]),
        ("1", 1),
        (0.501, 0.5),
        (10**20 + 1, 10**20),
        (None, 0),
    ]:
        assert not same_value(value, expected, 1e-6)


@needs_sandbox
def test_linked_lists_cross_to_a_method_and_back(read):
    helpers = """class Link:
    def __init__(self, value, rest=None):
        self.value, self.rest = value, rest
def chain(values):
    head = None
    for value in reversed(values):
        head = Link(value, head)
    return head
def values(head):
    while head:
        yield head.value
        head = head.rest
"""
    test = "def check(f):\n    assert list(values(f(chain(range(3000))))) == list(range(2999, -1, -1))"
    starter = "class Solution:\n    def flip(self, head):\n        "
    problem = read(
        {"query": "Flip.", "prompt": helpers, "starter_code": starter, "entry_point": "Solution().flip", "test": test}
    )
    assert "Link" not in problem.prompt and "def flip" in problem.prompt
    body = "        done = None\n        while head:\n"
    body += "            done, head = Link(head.value, done), head.rest\n        return done"
    assert [grade(text, problem).score for text in (body, "        return head")] == [1, 0]


@needs_sandbox
def test_a_method_may_come_without_its_class(read):
    assert grade(METHOD.partition("\n")[2], read(LAYOUTS["LeetCodeDataset"][1])).score == 1


@needs_sandbox
@pytest.mark.parametrize(
    ("test", "wrong"),
    [
        ("assert np.all(np.array(pair()) == 3)", "[]"),
        ("assert (pair() == np.array([3])).all()", "[]"),
        ("assert np.allclose(pair(), [3.0, 3.0])", "[3]"),
    ],
)
def test_broadcasting_passes_no_result_of_another_shape(read, test, wrong):
    rightly_empty = "xs = np.array([1])\nassert np.all(xs[xs > 1] == 0) and np.all(np.diff(xs) > 0)"
    problem = read({"question": "Write pair().", "entry_point": "pair", "tests": f"{rightly_empty}\n{test}"})
    assert [grade(f"def pair(): return {result}", problem).score for result in ("[3, 3]", wrong)] == [1, 0]


@needs_sandbox
def test_tests_that_ask_nothing_of_a_program_leave_it_unscored(read):
    in_place = LAYOUTS["LeetCodeDataset"][1] | {"test": "def check(f):\n    assert f(xs=[4, 1]) == None"}
    verdict = grade(STARTER + "pass", read(in_place))
    assert verdict.score is None and "returns nothing" in verdict.error
    verdict = grade(FUNCTION, read(LAYOUTS["EvalPlus"][1] | {"canonical_solution": "    raise KeyError\n"}))
    assert verdict.score is None and "fails on every input" in verdict.error


def test_a_row_that_is_not_read_whole_keeps_its_prompt_and_answer(tmp_path):
    """A stored run's fingerprint holds them."""
    (tmp_path / "d.jsonl").write_text(json.dumps(LAYOUTS["APPS with a function"][1] | {"solutions": [FUNCTION]}))
    (problem,) = load_problems(str(tmp_path / "d.jsonl"), "train", Columns(whole=False))
    assert (problem.prompt, problem.answer, problem.solution, problem.verifier) == (TASK, None, None, None)


def test_the_first_solution_in_python_3_is_the_reference(read):
    solutions = {"language": [2, 1, 3], "solution": ["int main;", "print 1", SCRIPT]}
    assert read(LAYOUTS["CodeContests"][1] | {"solutions": solutions}).solution == SCRIPT
    assert read(LAYOUTS["APPS"][1] | {"solutions": json.dumps([SCRIPT, "pass"])}).solution == SCRIPT


@pytest.mark.parametrize(
    ("tests", "cause"),
    [
        ({"input_output": ""}, "no tests"),
        ({"input_output": {"inputs": ["1", "2"], "outputs": ["1"]}}, "each input one output"),
        ({"tests": [{"input": [[1]], "output": 1}]}, "entry_point"),
        ({"tests": [{"input": "x = 1", "output": "1"}], "entry_point": "f"}, "list of arguments"),
        ({"tests": PAIRS, "unit_tests": f"import math\n{SECOND}"}, "asserts as well"),
        ({"tests": [CALLS[0] | {"testtype": "functional"}]}, "does not name"),
        ({"tests": CHECK}, "does not name"),
        ({"private_test_cases": "eJAAAA=="}, "packed as in LiveCodeBench"),
    ],
)
def test_tests_that_cannot_be_read_are_refused_by_the_verifier_alone(read, tests, cause):
    problem = read({"question": TASK, **tests})
    with pytest.raises(UserError, match=f"line 1: .*{cause}"):
        GRADERS["code"].check(problem, CONFIG)


@pytest.mark.parametrize("tests", [None, "blood count", ["X-ray"], {"passed": 3}])
def test_another_column_called_tests_makes_no_programming_task(read, tests):
    problem = read({"question": TASK, "answer": "4", "tests": tests})
    assert (problem.prompt, problem.target, problem.verifier) == (TASK, None, None)
