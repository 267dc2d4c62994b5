"""A language model as a judge: who it is, what it is shown of a reply, and how its verdict is read."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal

import numpy as np

from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError, refuse
from jaxreflect.methods.base import Load, Snapshot
from jaxreflect.methods.parts import roles
from jaxreflect.model.tokenizer import Messages
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Sample, grouping
from jaxreflect.tasks.verifiers.endpoint import Endpoint
from jaxreflect.tasks.verifiers.failures import Failure
from jaxreflect.tasks.verifiers.judge import fenced

logger = logging.getLogger(__name__)

Who = Literal["policy", "reference", "periodic", "model", "endpoint"]
Scale = Literal["verdict", "score", "points"]
Votes = tuple[list[list[Sample]], list[np.ndarray]]  # The replies to each request, and what `read` makes of them.

JUDGE = "judge"  # The name of its load, and of its periodic snapshot.
FENCE_TOKENS = 50  # The most that the tags around a reply take.

_NUMBER = re.compile(r"(?<![\w.])-?\d{1,9}(?:\.\d{1,9})?(?!\w)")
_SCALE = re.compile(r"(?:/|\bout of) ?\d+|\b\d+ ?(?:-|\u2013|to) ?\d+")  # As in 2/10, or on a scale of 0 to 10.
_LAST_WORD, _FIRST_WORD = re.compile(r"(?i)\b(yes|no)\W*$"), re.compile(r"(?i)^\W*(yes|no)(?:[,.:;!\n]| -)")
_REQUESTS_AT_ONCE = 16


@dataclasses.dataclass(frozen=True)
class ShownOptions:
    """What a judge is shown of a reply."""

    judge_sees_thinking: bool = option(False, "Whether a judge is shown a reply's thinking, or only what follows it.")
    judge_fences: bool = option(
        True, "Put the reply between tags that it cannot forge, to keep it from the instructions."
    )


@dataclasses.dataclass(frozen=True)
class VerdictScaleOptions:
    """How long and how often a judge answers, and how its answer is read."""

    judge_tokens: int = option(256, "The judge's longest reply.", low=1)
    judge_votes: int = option(1, "Its replies to each request, whose mean is taken.", low=1)
    judge_scale: Scale = option(
        "verdict",
        "Read the yes or no that ends or opens it (verdict), its last number within judge_range (score), or its last "
        "number from 0 up to the criterion's points (points).",
    )
    judge_range: tuple[float, ...] = option((0.0, 10.0), "For judge_scale=score: the lowest and the highest score.")
    judge_template_options: dict[str, Any] = roles.template_options("judge")


@dataclasses.dataclass(frozen=True)
class JudgeOptions(VerdictScaleOptions):
    """Which model is the judge. Its replies get no gradient."""

    judged_by: Who = option(
        "policy",
        "The policy, the initial model (reference), a periodic copy of the policy, judge_model, or the endpoint "
        "grading.judge.url, which answers greedily with up to grading.judge.max_tokens.",
    )
    judge_refresh: int = option(100, "For judged_by=periodic: the steps between copies.", low=1)
    judge_model: str | None = option(None, "For judged_by=model: any local model, whatever its vocabulary.")
    judge_temperature: float = option(1.0, "The judge's temperature. At 0 it is greedy.", low=0)


def shown(actor: Actor, sample: Sample, options: ShownOptions) -> str:
    return framed(actor.plain_text(sample) if options.judge_sees_thinking else actor.said(sample), options)


def framed(text: str, options: ShownOptions) -> str:
    return fenced(text) if options.judge_fences else text


def read(text: str, options: VerdictScaleOptions, points: float = 1.0) -> float:
    """A judge's answer as a share from 0 to 1, or NaN if there is none or it is out of range."""
    text = re.sub(r"[*_`]", "", text)
    if options.judge_scale == "verdict":
        word = _LAST_WORD.search(text) or _FIRST_WORD.search(text)
        return float(word[1].lower() == "yes") if word else np.nan
    low, high = options.judge_range if options.judge_scale == "score" else (0, abs(points))
    number = float(found[-1]) if (found := _NUMBER.findall(_SCALE.sub("", text))) else np.nan
    return (number - low) / (high - low) if low <= number <= high and low < high else np.nan


def replies(
    actor: Actor, requests: Sequence[str], options: JudgeOptions, keeps_thinking: bool = False
) -> list[list[str]]:
    """`judge_votes` replies to each request. They are empty where the judge had no room, or gave no answer."""
    with actor.timed("judge"):
        if options.judged_by == "endpoint":
            return [[text] for text in actor.once(lambda: _from_endpoint(actor, requests))]
        judge, chats = _local(actor, options), [*map(roles.chat_of, requests)]
        votes = _sample(judge, chats, options.judge_votes, options, temperature=options.judge_temperature)
    texts = [[_text(judge, sample, keeps_thinking) for sample in samples] for samples in votes]
    return [each or [""] * options.judge_votes for each in texts]


def trained_votes(judge: Actor, chats: Sequence[Messages], n: int, options: VerdictScaleOptions) -> Votes:
    """For a judge that is being trained: `n` replies to each chat, or none where it has no room."""
    votes = _sample(judge, chats, n, options)
    shares = [np.array([read(_text(judge, sample), options) for sample in samples]) for samples in votes]
    judge.note("judge/unread", *(bool(np.isnan(share)) for each in shares for share in each))
    return votes, shares


def _sample(
    judge: Actor, chats: Sequence[Messages], n: int, options: VerdictScaleOptions, **settings: Any
) -> list[list[Sample]]:
    tokens, asking = options.judge_tokens, judge.with_template_options(options.judge_template_options)
    contexts = [*map(asking.prompt, chats)]
    fitting = [context for context in contexts if judge.room(context) >= tokens]
    votes = judge.sample(fitting, n, max_new_tokens=tokens, min_new_tokens=0, **settings)
    roles.warn_of_thinking(judge, grouping.flat(votes), JUDGE, tokens, "method.judge_template_options")
    remaining = iter(votes)
    return [next(remaining) if judge.room(context) >= tokens else [] for context in contexts]


def _text(judge: Actor, sample: Sample, keeps_thinking: bool = False) -> str:
    """It is empty for a reply that was cut off, whose last word is no verdict."""
    return "" if not sample.stopped else judge.plain_text(sample) if keeps_thinking else judge.said(sample)


def scores(actor: Actor, requests: Sequence[str], options: JudgeOptions) -> np.ndarray:
    """`[N, M]`: each vote on each request, as `read` gives it."""
    votes = np.array([[read(text, options) for text in texts] for texts in replies(actor, requests, options)])
    actor.note("judge/unread", *np.isnan(votes).ravel())
    return votes.reshape(len(requests), options.judge_votes)


def mean_vote(votes: np.ndarray) -> np.ndarray:
    """`[...]` for `votes [..., M]`, over those that could be read. It is NaN where none could."""
    return np.ma.masked_invalid(votes).mean(-1, keepdims=True).filled(np.nan)[..., 0]


def _local(actor: Actor, options: JudgeOptions) -> Actor:
    if options.judged_by == "model":
        return actor.other(str(options.judge_model))
    return actor.acting_as({"policy": POLICY, "reference": "reference", "periodic": JUDGE}[options.judged_by])


def _from_endpoint(actor: Actor, requests: Sequence[str]) -> list[str]:
    endpoint = Endpoint(actor.endpoint)
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as threads:
        answers = [*threads.map(endpoint.ask, ([{"role": "user", "content": request}] for request in requests))]
    if failures := [answer for answer in answers if isinstance(answer, Failure)]:
        if len(failures) == len(answers):
            raise UserError(f"The judge answered none of {len(answers)} requests. {failures[0].message}")
        logger.warning("The judge left %d requests unanswered. %s", len(failures), failures[0].message)
    return [answer if isinstance(answer, str) else "" for answer in answers]


def check_scale(options: VerdictScaleOptions) -> None:
    if len(options.judge_range) != 2 or options.judge_range[0] >= options.judge_range[1]:
        raise UserError("method.judge_range needs a lowest and a higher highest score, as in 0,10.")


def check_options(options: JudgeOptions) -> None:
    check_scale(options)
    is_greedy = options.judged_by == "endpoint" or not options.judge_temperature
    faults = {
        "method.judged_by=model needs method.judge_model.": options.judged_by == "model" and not options.judge_model,
        "A greedy judge gives the same vote each time. Set method.judge_votes=1, or use a local judge at a "
        "judge_temperature above 0.": is_greedy and options.judge_votes > 1,
    }
    refuse(faults)


def check_endpoint(actor: Actor, options: JudgeOptions) -> None:
    if options.judged_by == "endpoint":
        if not (actor.endpoint.url and actor.endpoint.model):
            raise UserError("method.judged_by=endpoint needs grading.judge.url and grading.judge.model.")
        Endpoint(actor.endpoint)


def snapshots(options: JudgeOptions) -> dict[str, Snapshot]:
    kinds = {"reference": {"reference": Snapshot()}, "periodic": {JUDGE: Snapshot(every=options.judge_refresh)}}
    return kinds.get(options.judged_by, {})


def other_models(options: JudgeOptions) -> list[str]:
    return [str(options.judge_model)] if options.judged_by == "model" else []


def loads(count: int, request_tokens: int, options: JudgeOptions) -> list[Load]:
    sizes = count, options.judge_votes, request_tokens, options.judge_tokens
    local = Load(JUDGE, *sizes, trained=False, model=next(iter(other_models(options)), None))
    return [] if options.judged_by == "endpoint" else [local]
