"""The verifiers of the self-supervised visual tasks.

Each computes its paper's reward, and divides that by the least that a right reply earns. So a reply is right if it
scores 1 or more, and advantages that are standardised in the group stay as the paper has them. They read only a
problem's answer and its columns `kind` and `transform`, so they also grade files of real screens or videos.
"""

import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders.reply import after_thinking, tagged
from jaxreflect.tasks.graders.sandbox import SandboxConfig
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.problem import Problem, Verdict, loosely

Numbers = Sequence[float]

_NUMBER = re.compile(r"[0-9]{1,9}(?:\.[0-9]{1,9})?")
_LINES_IN_A_LOOP, _WORDS_IN_A_LINE = 4, 7  # For Visual Jigsaw's penalty on repetition.
_BARE_ACTIONS, _ACTIONS_WITH_TEXT = ("back", "home", "wait"), ("scroll", "type", "open")


def right_places(order: Numbers, truth: Numbers) -> float:
    """The share of the pieces that are in their place, or 0 if `order` is no permutation of them."""
    if sorted(order) != sorted(truth):
        return 0.0
    return sum(said == true for said, true in zip(order, truth, strict=True)) / len(truth)


def near_places(order: Numbers, truth: Numbers) -> float:
    """1 less the pieces' summed distance from their places, as a share of the most that this can be."""
    if sorted(order) != sorted(truth):
        return 0.0
    return 1 - sum(abs(order.index(piece) - place) for place, piece in enumerate(truth)) / (len(truth) ** 2 // 2)


def interval_iou(interval: Numbers, truth: Numbers) -> float:
    if len(interval) != 2:
        return 0.0
    starts, ends = zip(interval, truth, strict=True)
    return max(min(ends) - max(starts), 0) / (max(ends) - min(starts))


def near_counts(counts: Numbers, truth: Numbers) -> float:
    if len(counts) != len(truth):
        return 0.0
    errors = [abs(said - true) / true if true else float(said != 0) for said, true in zip(counts, truth, strict=True)]
    return sum(max(1 - error, 0) for error in errors) / len(truth)


def is_inside(point: Numbers, box: Numbers) -> bool:
    return len(point) == 2 and box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def closeness(point: Numbers, box: Numbers) -> float:
    """1 at the box's centre and 0 in the screen's farthest corner, as in SE-GUI. Both are in percent of the screen."""
    centre = ((box[0] + box[2]) / 2, (box[1] + box[3]) / 2)
    if len(point) != 2 or (distance := math.dist(point, centre)) > 100:
        return 0.0
    return 1 - (distance / math.hypot(*(max(along, 100 - along) for along in centre))) ** 2


class _Reply(NamedTuple):
    answer: str  # Empty unless there is exactly one.
    has_format: bool

    def verdict(self, reward: float, *, right: float, **parts: float) -> Verdict:
        """`right` is the least reward of a right reply."""
        rewards = {name: float(value) for name, value in {**parts, "format": self.has_format}.items()}
        feedback = prompts.RIGHT if reward >= right else prompts.WRONG
        return Verdict(reward / right, feedback, _plain(self.answer) or None, rewards=rewards)


def jigsaw(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    reply, truth = _read(text, problem), _numbers(problem.answer)
    places = right_places(_numbers(reply.answer), truth)
    # As in the authors' code, a puzzle of up to four pieces has no partial credit.
    accuracy = 1.0 if places == 1 else 0.2 * places * (len(truth) > 4)
    reward = accuracy + 0.2 - 0.5 * _is_looping(text) if reply.has_format else 0.0
    return reply.verdict(reward, right=1.2, places=places)


def spatial_ssrl(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    reply = _read(text, problem)
    is_right = _plain(reply.answer) == _plain(problem.answer)
    return reply.verdict(0.9 * is_right + 0.1 * reply.has_format, right=1.0, answer=is_right)


_VIDEO_REWARDS = {"grounding": interval_iou, "counting": near_counts, "order": near_places}


def video_ssr(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    reply, measure = _read(text, problem), _VIDEO_REWARDS[problem.aliased_columns["kind"]]
    return reply.verdict(reply.has_format * measure(_numbers(reply.answer), _numbers(problem.answer)), right=1.0)


def viss_r1(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    reply = _read(text, problem, tags=("transform", "answer"))
    is_right = _plain(reply.answer) == _plain(problem.answer)
    is_named = _plain(_only(text, "transform")) == _plain(str(problem.aliased_columns["transform"]))
    return reply.verdict(is_right + 0.5 * is_named + reply.has_format, right=2.5, answer=is_right, transform=is_named)


def ui_shift(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    reply = _read(text, problem)
    (action, argument), (true_action, true_argument) = _action(reply.answer), _action(problem.answer)
    if true_action == "click":
        is_right = action == "click" and is_inside(_numbers(argument), _numbers(true_argument))
    else:
        is_right = (action, argument) == (true_action, true_argument)
    return reply.verdict(is_right + reply.has_format, right=2.0, action=is_right)


def click(text: str, problem: Problem, sandbox: SandboxConfig) -> Verdict:
    """Closeness is added to a hit too, which so scores up to 1.5."""
    reply, box = _read(text, problem), _numbers(problem.answer)
    point = _numbers(reply.answer)
    inside, near = is_inside(point, box), closeness(point, box)
    return reply.verdict(inside + near + reply.has_format, right=2.0, inside=inside, closeness=near)


def _read(text: str, problem: Problem, tags: Sequence[str] = ("answer",)) -> _Reply:
    """The format is each of `tags` once and nothing else, after the reasoning, which a question may require."""
    pattern = r"\s*".join(rf"<{tag}>(?:(?!</?{tag}>).)+</{tag}>" for tag in tags)
    has_tags = bool(re.fullmatch(pattern, after_thinking(text).strip(), re.DOTALL))
    has_thought = text.lstrip().startswith("<think>") and text.count("</think>") == 1
    is_thought_due = "<think>" in problem.question or "</think>" in text
    answer = _only(text, "answer")
    return _Reply(answer, has_tags and bool(answer) and (has_thought or not is_thought_due))


def _only(text: str, tag: str) -> str:
    found = tagged(after_thinking(text), tag)
    return found[0] if len(found) == 1 else ""


def _plain(text: str | None) -> str:
    return loosely(re.sub(r"\s*,\s*", ", ", text or "")).strip(".")


def _numbers(text: str | None) -> list[float]:
    """Those of a list with commas or spaces, which may stand in brackets. Nothing if it holds anything else."""
    parts = re.split(r"[\s,]+", (text or "").strip("()[]. \n\t"))
    return [float(part) for part in parts] if all(map(_NUMBER.fullmatch, parts)) else []


def _action(text: str | None) -> tuple[str, str]:
    action, argument = re.split(r"(?![a-z])", _plain(text), maxsplit=1)
    return action, argument.strip()


def _is_looping(text: str) -> bool:
    lines = [line.strip().lower() for line in text.splitlines() if line.strip()]
    runs = (lines[start : start + _LINES_IN_A_LOOP] for start in range(len(lines) - _LINES_IN_A_LOOP + 1))
    return any(len(set(run)) == 1 and len(run[0].split()) >= _WORDS_IN_A_LINE for run in runs)


def _is_order(problem: Problem) -> bool:
    order = _numbers(problem.answer)
    return len(order) == len(set(order)) > 1


def _is_box(text: str | None) -> bool:
    box = _numbers(text)
    return len(box) == 4 and box[0] < box[2] <= 100 and box[1] < box[3] <= 100


def _is_of_a_video(problem: Problem) -> bool:
    truth = _numbers(problem.answer)
    fits = {"grounding": len(truth) == 2 and truth[0] < truth[1], "counting": bool(truth), "order": _is_order(problem)}
    return fits.get(str(problem.aliased_columns.get("kind")), False)


def _has_transform(problem: Problem) -> bool:
    return bool(_plain(problem.answer)) and problem.aliased_columns.get("transform") not in (None, "")


def _is_action(problem: Problem) -> bool:
    action, argument = _action(problem.answer)
    return _is_box(argument) if action == "click" else action in (_ACTIONS_WITH_TEXT if argument else _BARE_ACTIONS)


_BOX = "left, top, right, bottom in percent of the screen"
_NEEDS: dict[str, tuple[Callable[[Problem], bool], str]] = {
    "jigsaw": (_is_order, "an answer such as 2, 3, 1"),
    "spatial_ssrl": (lambda problem: bool(_plain(problem.answer)), "an answer"),
    "video_ssr": (
        _is_of_a_video,
        "a column kind (grounding, counting or order) with numbers of that kind as its answer",
    ),
    "viss_r1": (_has_transform, "an answer with a column transform"),
    "ui_shift": (_is_action, f"an action (click {_BOX}; scroll, type or open with its text; back, home or wait)"),
    "click": (lambda problem: _is_box(problem.answer), f"a box as its answer ({_BOX})"),
}


def check(verifier: str, problem: Problem, sandbox: SandboxConfig) -> None:
    has_it, needed = _NEEDS[verifier]
    if not has_it(problem):
        raise UserError(f"{problem.id} lacks {needed}, which the verifier {verifier!r} needs.")
