"""Reward functions in verl's forms, which take one row or a batch."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.verifiers import functions, results
from jaxreflect.tasks.verifiers.batch import BatchReward
from jaxreflect.tasks.verifiers.combined import Progress, reply_keys
from jaxreflect.tasks.verifiers.config import GradingConfig
from jaxreflect.tasks.verifiers.failures import Outcome
from jaxreflect.tasks.verifiers.pool import Pool

logger = logging.getLogger(__name__)

ARGUMENTS = ("data_source", "solution_str", "ground_truth", "extra_info")
BATCH_ARGUMENTS = {f"{name}s": name for name in ARGUMENTS}

# verl calls its scorers by position, so they name their arguments freely. The first that a function has is taken.
_VERL_REPLIES = ("solution_str", "model_output", "predict_str", "completion")
_SYNONYMS = {
    "ground_truth": (
        *("ground_truth_str", "test_cases", "reference", "gold", "gold_answer", "gt", "truth", "label", "target"),
        *("expected", "expected_answer", "correct_answer", "answer"),
    ),
    "solution_str": (
        *_VERL_REPLIES,
        *("response", "response_str", "model_response", "model_answer", "llm_output", "output", "generation"),
        *("prediction", "predict", "pred", "reply", "text", "solution", "answer"),
    ),
    "data_source": ("task",),
    "extra_info": ("task_extra_info", "extra"),
}


def _keywords(function: functions.UserFunction) -> dict[str, str]:
    """What the function calls each of verl's arguments. One with a default is its own option, and no synonym."""
    keywords: dict[str, str] = {}
    for name, synonyms in _SYNONYMS.items():
        free = (synonym for synonym in synonyms if synonym in function.required and synonym not in keywords.values())
        keywords[name] = name if name in function.listed else next(free, name)
    if (keywords["solution_str"], keywords["ground_truth"]) == ("solution", "answer"):  # Either may mean the reply.
        keywords["solution_str"], keywords["ground_truth"] = sorted(("solution", "answer"), key=function.listed.index)
    return keywords


def takes_a_row(function: functions.UserFunction) -> bool:
    """Whether it is in verl's form for one reply. Many of the names could also be columns, for TRL's form."""
    reply = _keywords(function)["solution_str"]
    if function.takes_any and function.name.endswith(functions.VERL_NAME):
        return True
    is_named_so = function.name.rpartition(":")[2].rpartition(".")[2].startswith(functions.VERL_NAME)
    has_verl_argument = not function.takes_any and any(name in function.listed for name in ARGUMENTS)
    return reply in function.listed and (reply in _VERL_REPLIES or is_named_so or has_verl_argument)


def _set_up(function: functions.UserFunction) -> Callable[[Mapping[str, Any]], Outcome]:
    call = functions.start(function)
    return lambda arguments: results.read_row(call(arguments))


def _ground_truth(problem: Problem) -> Any:
    return problem.answer if problem.raw_answer is None else problem.raw_answer


def _row(response: Response) -> dict[str, Any]:
    columns = response.problem.aliased_columns
    extra_info = columns.get("extra_info") or {}
    if isinstance(extra_info, Mapping):  # verl counts the prompt as a turn, and keeps the count under this name.
        extra_info = {"num_turns": columns.get("__num_turns__", 2), "rollout_reward_scores": {}, **extra_info}
    return {
        "data_source": columns.get("data_source", ""),
        "solution_str": response.text,
        "ground_truth": _ground_truth(response.problem),
        "extra_info": extra_info,
    }


def _require_known(function: functions.UserFunction, given: Sequence[str]) -> None:
    if missing := function.required.difference(given):
        raise UserError(
            f"{function.name} needs the argument {min(missing)!r}, but a function in verl's form is called by "
            f"keyword with {', '.join(given)}. Rename the argument, or give it a default or a value in "
            "grading.reward_kwargs."
        )


def _answer_check(function: functions.UserFunction, keyword: str) -> Callable[[Problem], None]:
    """Warns once. It is no error, since verl makes a function list ground_truth whether or not it uses it."""
    is_due = keyword in function.listed

    def check(problem: Problem) -> None:
        nonlocal is_due
        if is_due and _ground_truth(problem) is None:
            is_due = False
            logger.warning("%s has no answer, so %s gets None as its %s.", problem.id, function.name, keyword)

    return check


class VerlReward:
    def __init__(self, function: functions.UserFunction, config: GradingConfig) -> None:
        self._keywords = _keywords(function)
        _require_known(function, [self._keywords[name] for name in ARGUMENTS])
        self.name, self._function, self._seconds = function.name, function, config.timeout
        self._pool = Pool(self.name, functools.partial(_set_up, function), config.workers)
        self._check = _answer_check(function, self._keywords["ground_truth"])

    def start(self, responses: Sequence[Response], progress: Progress) -> None:
        self._pool.start(self._rows(responses), self._seconds, reply_keys(responses))

    def grade(self, responses: Sequence[Response], progress: Progress) -> list[Outcome]:
        return self._pool.map(self._rows(responses), self._seconds, keys=reply_keys(responses))

    def _rows(self, responses: Sequence[Response]) -> list[dict[str, Any]]:
        rows = ({self._keywords[name]: value for name, value in _row(response).items()} for response in responses)
        return [self._function.select(row) for row in rows]

    def check(self, problem: Problem) -> None:
        self._check(problem)

    def forget(self) -> None:
        self._pool.forget()

    def close(self) -> None:
        self._pool.close()


class VerlBatchReward(BatchReward):
    """The form of verl's batch reward manager."""

    def __init__(self, function: functions.UserFunction, config: GradingConfig) -> None:
        _require_known(function, list(BATCH_ARGUMENTS))
        super().__init__(function, config)
        self._check = _answer_check(function, "ground_truths")

    def check(self, problem: Problem) -> None:
        self._check(problem)

    def _arguments(self, responses: Sequence[Response], progress: Progress) -> dict[str, Any]:
        rows = [_row(response) for response in responses]
        return self._function.select({plural: [row[name] for row in rows] for plural, name in BATCH_ARGUMENTS.items()})
