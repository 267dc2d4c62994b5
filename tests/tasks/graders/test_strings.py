"""The comparisons of text, and what all graders share."""

import subprocess
import sys

import pytest

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import Problem


@pytest.mark.parametrize(
    ("name", "text", "score"),
    [
        ("exact", " 42\n", 1),
        ("exact", "42.", 0),
        ("exact", "<think>41?</think>\n42", 1),
        ("exact", "41?</think>42", 1),
        ("exact", "<think>42", 0),
        ("exact", "42<think>or is it", 0),
        ("verbatim", "42", 1),
        ("verbatim", "42\n", 0),
        ("verbatim", "</think>42", 0),
        ("digits", "12ab", 0.5),
        ("digits", "", 0),
    ],
)
def test_scores(name, text, score):
    assert GRADERS[name].grade(text, Problem("p", "?", "42"), SandboxConfig()).score == score


@pytest.mark.parametrize("name", [name for name in GRADERS if name != "unscored"])  # That one checks against nothing.
def test_a_problem_with_nothing_to_check_against_is_refused(name):
    with pytest.raises(UserError, match=f"line 3 .* the verifier '{name}' needs"):
        GRADERS[name].check(Problem("line 3", "?", " "), SandboxConfig())


def test_importing_loads_no_heavy_library():
    script = "import sys, jaxreflect.tasks.graders; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    assert not {"sympy", "reasoning_gym", "jax"} & set(loaded)
