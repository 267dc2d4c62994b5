"""The built-in rules that grade one reply. Each loads its libraries only when it first needs them."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from jaxreflect.tasks.graders import (
    code,
    countdown,
    gym,
    lab,
    math,
    puzzles,
    shapes,
    sql,
    strings,
    tool_call,
    vault,
    visual,
)
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.problem import Problem, Verdict

__all__ = ["GRADERS", "Grader", "SandboxConfig"]


class Grader(NamedTuple):
    """One built-in verifier.

    Attributes:
      grade: judges the text of a reply.
      check: raises a UserError if the problem lacks what `grade` needs. It runs for every problem, so it is cheap.
      isolated: whether `grade` belongs in a process that is killed at a deadline. It then has no timeout of its own.
      warm_up: does the slow imports, so that they do not count against the first deadline.
    """

    grade: Callable[[str, Problem, SandboxConfig], Verdict]
    check: Callable[[Problem, SandboxConfig], None]
    isolated: bool = True
    warm_up: Callable[[], None] = lambda: None


GRADERS: dict[str, Grader] = {
    "exact": Grader(strings.exact, strings.needs_answer("exact"), isolated=False),
    "verbatim": Grader(strings.verbatim, strings.needs_answer("verbatim"), isolated=False),
    "digits": Grader(strings.digits, strings.needs_answer("digits"), isolated=False),
    "unscored": Grader(lambda *_: Verdict(None), lambda *_: None, isolated=False),
    "lab": Grader(lab.grade, lab.check, isolated=False),
    "puzzles": Grader(puzzles.grade, puzzles.check, isolated=False),
    "vault": Grader(vault.grade, vault.check, isolated=False),
    "shapes": Grader(shapes.grade, shapes.check, isolated=False),
    **{
        grade.__name__: Grader(grade, functools.partial(visual.check, grade.__name__), isolated=False)
        for grade in (
            visual.jigsaw,
            visual.spatial_ssrl,
            visual.video_ssr,
            visual.viss_r1,
            visual.ui_shift,
            visual.click,
        )
    },
    "math": Grader(math.grade, math.check, warm_up=math.warm_up),
    "countdown": Grader(countdown.grade, countdown.check),
    "gym": Grader(gym.grade, gym.check, warm_up=gym.warm_up),
    "tool_call": Grader(tool_call.grade, tool_call.check),
    "code": Grader(code.grade, code.check),
    "code_cost": Grader(code.grade_with_cost, functools.partial(code.check, verifier="code_cost")),
    "sql": Grader(sql.grade, sql.check),
    "rouge_l": Grader(strings.rouge_l, strings.needs_answer("rouge_l"), isolated=False),
}
