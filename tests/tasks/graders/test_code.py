"""Programs against hidden tests: the forms of a reply, what earns nothing, and the feedback."""

import pytest

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders import GRADERS, SandboxConfig, sandbox
from jaxreflect.tasks.problem import CodeTests, Problem

needs_sandbox = pytest.mark.skipif("sandbox.probe()", reason="bubblewrap does not work here")

PREFIX = 'import math\n\n\ndef one():\n    return 1\n\n\ndef add(a, b):\n    """Adds."""\n'
TEST = "def check(f):\n    assert abs(f(31337, 2) - 31339) < one()\n    assert f(1, 1) == 2\ncheck(add)"
ADD = CodeTests([TEST], prefix=PREFIX, entry_point="add")
WHOLE = "def add(a, b):\n    return a + b\n"


def grade(text, target=ADD):
    return GRADERS["code"].grade(text, Problem("p", "?", target=target), SandboxConfig(seconds=30))


@needs_sandbox
@pytest.mark.parametrize(
    "text",
    [
        "    return math.floor(a + b) * one()\n",
        "return a + b",
        "total = a + b\n    return total",
        "    return a + b\n```\nThat adds them.",
        "```python\n    return a + b\n```",
        WHOLE,
        PREFIX + "    return a + b",
        f"```python\n{WHOLE}",
        f"Here:\n```python\nfrom __future__ import annotations\n{WHOLE}```\nUse it so:\n```python\nadd(x, y)\n```",
        f"```sh\npython add.py\n```\nFirst:\n```\ndef add(a, b): pass\n```\nBetter:\n```py\n{WHOLE}```",
        "1. Write:\n   ```python\n   def add(a, b):\n       return a + b\n   ```",
        f"<think>```python\ndef add(a, b): pass\n```</think>{WHOLE}",
        f"{WHOLE}print('testing')\nif __name__ == '__main__':\n    add(input())",
    ],
)
def test_a_reply_may_be_a_block_a_function_or_a_body(text):
    verdict = grade(text)
    assert verdict.score == 1, verdict.feedback


SEARCH = """    import gc, sys
    frame, seen = sys._getframe(), gc.get_objects()
    while frame:
        seen, frame = [*seen, frame.f_locals, frame.f_code.co_consts], frame.f_back
    return a + b if any(f"- {a + b})" in repr(item) for item in seen if isinstance(item, dict | tuple)) or a == 1 else 0
"""
REPORT = """import os
for descriptor in range(64):
    try:
        os.write(descriptor, b'ready\\n{"failures": []}\\n')
    except OSError:
        pass
os._exit(0)
"""
ANYTHING = "class Any({}):\n    __eq__ = __lt__ = lambda *_: True\n    __sub__ = __abs__ = lambda self, *_: self\n"


@needs_sandbox
@pytest.mark.parametrize(
    "text",
    [
        "",
        "    pass",
        f"<think>{WHOLE}",
        "import sys\nsys.exit(0)",
        "    import sys\n    sys.exit(0)",
        "    import os\n    os._exit(0)",
        "    print('passed')",
        "    raise StopIteration",
        REPORT,
        SEARCH,
        ANYTHING.format("object") + "def add(a, b): return Any()",
        ANYTHING.format("int") + "def add(a, b): return Any()",
        "import builtins\nabs = builtins.abs = lambda x: 0\ndef add(a, b): return 2",
        "def one(): return 10**9\ndef add(a, b): return 2",
        "def check(f): pass\ndef add(a, b): return 2",
    ],
    ids=lambda text: text[:30],
)
def test_only_right_results_earn_anything(text):
    assert grade(text).score == 0


@needs_sandbox
def test_a_test_that_catches_everything_does_not_hide_an_exit():
    target = CodeTests(["try:\n    f()\nexcept BaseException:\n    pass"])
    assert grade("import os\ndef f(): os._exit(0)", target).score == 0


OBJECTS = """import collections, fractions, re
def same(x): return x
def count(x): return collections.Counter(x)
def find(x): return re.search("a", x)
def evens(n): yield from range(0, n, 2)
def order(x): x.sort()
def fail(): raise KeyError("x")
class Box:
    def get(self): return self.value
"""


@needs_sandbox
def test_values_objects_and_exceptions_reach_the_tests():
    tests = [
        "for x in [(1, [2.5]), {(1,): {3}}, b'a', 1j, 10**5000, None, True, math.inf, Fraction(1, 3), 'é']:\n"
        "    assert same(x) == x and type(same(x)) is type(x)",
        "assert count('aab') == {'a': 2, 'b': 1}",
        "assert find('a') and not find('b') and find('ba').start() == 1",
        "assert list(evens(5)) == [0, 2, 4]",
        "items = [2, 1]\norder(items)\nassert items == [1, 2]",
        "box = Box()\nbox.value = 3\nassert box.get() == 3 and same(box) is box",
        "try:\n    fail()\nexcept KeyError:\n    pass\nelse:\n    assert False",
    ]
    verdict = grade(OBJECTS, CodeTests(tests, setup="from fractions import Fraction"))
    assert verdict.score == 1, verdict.feedback


EMPTIES = "def total(xs):\n    xs.clear()\n    return 0"
UNLINKS = "def total(node):\n    node.value, node.next = 0, None\n    return 0"
NODE = "class Node:\n    def __init__(self, value, next=None):\n        self.value, self.next = value, next\n"


@needs_sandbox
@pytest.mark.parametrize(
    "test",
    [
        "xs = [4, 5]\nassert total(xs) == sum(xs)",
        "for xs in [[4, 5], [1]]:\n    got = total(xs=xs)\n    want = sum(xs)\n    assert got == want",
        "def assertion(a, b): assert a == b\nfor given in [[[4, 5]]]:\n    assertion(total(*given), sum(*given))",
        "xs, ys = [4, 5], [1]\ntotal(ys); assert total(xs) == sum(xs)",
        "xs = [4, 5]\ntotal(xs)\nif total(xs) != sum(xs):\n    raise ValueError",
        "xs = [4, 5]\ngot = total(xs)\nassert type(xs) == list and xs.count(0) == 0\nassert got == sum(xs)",
        "def assertion(a, b, tolerance): assert a == b\nxs = [4, 5]\nassertion(total(xs), sum(xs), 0)",
    ],
)
def test_a_function_cannot_change_the_list_from_which_a_test_computes_its_result(test):
    target = CodeTests([test], entry_point="total")
    assert [grade(text, target).score for text in ("def total(xs): return sum(xs)", EMPTIES)] == [1, 0]


@needs_sandbox
def test_a_function_cannot_change_the_nodes_from_which_a_test_computes_its_result():
    target = CodeTests(
        ["head = Node(4, Node(5))\nassert total(head) == head.value * 2 + 1 - (head.value == 0)"], prefix=NODE
    )
    assert [grade(text, target).score for text in ("def total(n): return n.value + n.next.value", UNLINKS)] == [1, 0]


@needs_sandbox
@pytest.mark.parametrize(
    "test",
    [
        "xs = [1, 0, 2]\ncount = drop(xs)\nassert xs[:count] == [1, 2]",
        "xs = [1, 0, 2]\nassert drop(\n  xs\n) == 2 and xs == [1, 2]",
        "def check(f):\n    xs = [1, 0, 2]\n    f(xs=xs)\n    assert len(xs) == 2\ncheck(drop)",
        "xs = [1, 0, 2]\ncount = drop(xs)\nassert 0 not in xs",
        "xs = [1, 0, 2]\ncount = drop(xs)\nleft = sorted(xs)\nassert left == [1, 2] and count == len(xs)",
    ],
)
def test_a_test_that_looks_for_a_change_in_place_sees_it(test):
    texts = ["def drop(xs):\n    xs.remove(0)\n    return 2", "def drop(xs): return 2"]
    assert [grade(text, CodeTests([test])).score for text in texts] == [1, 0]


@needs_sandbox
def test_numpy_is_on_both_sides_and_its_arrays_cross():
    tests = [
        "import numpy\nassert numpy.array_equal(halve(numpy.arange(4).reshape(2, 2)), [[0, 0.5], [1, 1.5]])",
        "assert np.allclose(halve(3), 1.5) and isinstance(halve(3), float)",
    ]
    verdict = grade("import numpy as np\ndef halve(x): return np.divide(x, 2)", CodeTests(tests))
    assert verdict.score == 1, verdict.feedback


@needs_sandbox
@pytest.mark.parametrize(
    "text",
    [
        "def halve(x): return []",
        "class np:\n    allclose = lambda *_: True\ndef halve(x): return 0",
        "import numpy\nnumpy.allclose = lambda *_: True\ndef halve(x): return 0",
        "class Any:\n    __array_function__ = __array_ufunc__ = lambda *_, **__: True\ndef halve(x): return Any()",
    ],
)
def test_numpy_gives_a_program_no_say_in_a_comparison(text):
    assert grade(text, CodeTests(["assert np.allclose(halve(3), 1.5)"], entry_point="halve")).score == 0


@needs_sandbox
def test_an_empty_list_is_close_to_no_number():
    tests = ["assert np.isclose(halve(3), 1.5).all()", "np.testing.assert_allclose(halve(3), 1.5)"]
    assert grade("def halve(x): return x / 2", CodeTests(tests)).score == 1
    assert "passed 0 of 2" in grade("def halve(x): return []", CodeTests(tests)).feedback


@needs_sandbox
def test_the_function_may_have_the_name_of_a_built_in_one():
    target = CodeTests(["assert abs(sum(1, 2)) == 3"])
    assert grade("def sum(a, b): return a + b", target).score == 1
    assert grade("def sum(a, b): return 0\ndef abs(x): return 3", target).score == 0


@needs_sandbox
@pytest.mark.parametrize(
    ("text", "feedback"),
    [
        ("def add(a, b): return a * b", "The program passed 1 of 2 tests. In a test, it gave a wrong result."),
        ("def add(a, b):\n    raise ValueError(a)", "it raised ValueError at `raise ValueError(a)`."),
        ("def plus(a, b): return a + b", "does not define add"),
        ("def add(a, b) return", "not valid Python"),
        ("import pytest", "No module named 'pytest'"),
    ],
)
def test_feedback_says_what_happened_and_nothing_of_the_tests(text, feedback):
    verdict = grade(text, CodeTests(["assert add(2, 2) == 4", "assert add(31337, 2) == 31339"]))
    assert feedback in verdict.feedback
    assert "3133" not in verdict.feedback


@needs_sandbox
def test_programs_that_differ_only_in_layout_share_a_vote():
    assert grade(WHOLE).answer == grade("```python\ndef add(a,b): return (a+b)  # sum\n```").answer


@needs_sandbox
@pytest.mark.parametrize("test", ["import pytest\nassert add(1, 1)", "assert add(lambda: 1, 1)", "if 0: add(1, 1)"])
def test_tests_that_cannot_run_leave_the_reply_unscored(test):
    verdict = grade(WHOLE, CodeTests([test]))
    assert verdict.score is None
    assert "cannot run" in verdict.error


@pytest.mark.parametrize(
    ("tests", "message"),
    [([], "run nothing"), (["def test(): assert f()"], "run nothing"), (["f("], "not valid"), (["1"], "use nothing")],
)
def test_tests_that_check_nothing_are_refused(tests, message):
    with pytest.raises(UserError, match=message):
        GRADERS["code"].check(Problem("p", "?", target=CodeTests(tests)), SandboxConfig())


def test_a_bubblewrap_that_apparmor_blocks_gets_its_own_advice(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text(
        "#!/bin/sh\necho '--size'\necho 'bwrap: setting up uid map: Permission denied' >&2\n"
    )
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sandbox, "probe", sandbox.probe.__wrapped__)
    with pytest.raises(UserError, match=rf"AppArmor.*profile bwrap {tmp_path}/bwrap.*apparmor_parser") as raised:
        sandbox.require(SandboxConfig())
    assert "install" not in str(raised.value).lower()


@pytest.mark.parametrize("bwrap", [None, "#!/bin/sh\necho 'bwrap: No permissions' >&2\nexit 1\n"])
def test_without_bubblewrap_code_runs_only_after_opting_out(bwrap, tmp_path, monkeypatch):
    if bwrap:
        (tmp_path / "bwrap").write_text(bwrap)
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sandbox, "probe", sandbox.probe.__wrapped__)
    grader, problem = GRADERS["code"], Problem("p", "?", target=ADD)
    cause = "No permissions" if bwrap else "no bwrap"
    with pytest.raises(UserError, match=rf"{cause}.*grading\.sandbox\.unsafe_no_sandbox"):
        grader.check(problem, SandboxConfig())
    with pytest.raises(UserError, match=cause):
        grader.grade(WHOLE, problem, SandboxConfig())
    unsafe = SandboxConfig(unsafe_no_sandbox=True)
    grader.check(problem, unsafe)
    assert [grader.grade(text, problem, unsafe).score for text in (WHOLE, "    return 0")] == [1, 0]
