"""`generate`, `evaluate` and `load_model`, as Python programs call them."""

import itertools
import numbers
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxreflect import hosts
from jaxreflect.errors import UserError
from jaxreflect.methods.base import Method
from jaxreflect.model.hub import BUILT_IN
from jaxreflect.run.evaluation.result import Evaluation
from jaxreflect.run.inference import abilities, evaluating, generating, inheriting, keys, remembering
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.prompts import Prompt, read_prompts
from jaxreflect.run.inference.spelling import as_argument
from jaxreflect.run.monitoring import console
from jaxreflect.run.monitoring.summary import Result
from jaxreflect.run.xla import determinism
from jaxreflect.tasks.environments import Environment
from jaxreflect.tasks.verifiers import Spec, load_verifier

# For calls that sample without a seed. A count, so that a script repeats itself and all hosts agree.
_SEEDS = itertools.count()


class LoadedModel:
    """A model whose weights stay on the devices until this object is dropped. `load_model` makes one."""

    _model: LazyModel
    _overrides: Mapping[str, Any]

    def generate(self, prompts: Prompt | Iterable[Prompt], **options: Any) -> Any:
        """`jaxreflect.generate` with this model."""
        return generate(self, prompts, **options)

    def evaluate(self, data: Any, **options: Any) -> Evaluation:
        """`jaxreflect.evaluate` with this model."""
        return evaluate(self, data, **options)

    def __repr__(self) -> str:
        return f"LoadedModel({self._model.name!r})"


def load_model(
    name: str | os.PathLike[str] | Result,
    *,
    max_new_tokens: int | None = None,
    system: str | None = None,
    stop: str | Sequence[str] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> LoadedModel:
    """Loads a model once, for many calls. The other arguments become the defaults of those calls.

    Args:
      name: a hub id, a model folder, a run directory, `RUN@STEP`, `RUN@best`, `endpoint:NAME` or what `train` gave.
      max_new_tokens: the longest reply. Default: that of the run, or 256.
      system: a system message for the prompts that have none. Default: that of the run.
      stop: one or more strings that end a reply. Default: those of the run.
      overrides: further config keys, such as `{"mesh.fsdp": 4}`.
    """
    given = keys.merged("load_model", keys.LOADING, overrides, _prompting(max_new_tokens, system, stop))
    with console.messages(), hosts.together():
        model = LazyModel(_name_of(name))
        settings = inheriting.for_prompts(model, given)
        determinism.configure(settings.engine.deterministic)
        model.with_weights(model.checker(settings, load_verifier("unscored")))
        _ = model.remembered  # Now, so that it is that of these weights.
    loaded = LoadedModel()
    loaded._model, loaded._overrides = model, given
    return loaded


def generate(
    model: str | os.PathLike[str] | Result | LoadedModel,
    prompts: Prompt | Iterable[Prompt],
    *,
    samples: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    system: str | None = None,
    stop: str | Sequence[str] | None = None,
    tools: Sequence[Mapping[str, Any]] = (),
    revise: bool | str | type[Method] = False,
    memory: bool | str | os.PathLike[str] = True,
    overrides: Mapping[str, Any] | None = None,
) -> Any:
    """The text of a model's reply to a prompt, or a list of replies to a list of prompts.

    Args:
      model: whatever `load_model` takes or returns.
      prompts: a text, a conversation as a list of messages, or a `Problem`; or a list of these, for one batch.
        A message's content may be a list of parts with images, and a text may hold what `image` returns.
      samples: gives a list of this many replies in place of each one.
      max_new_tokens: the longest reply. Default: that of the run, or 256.
      temperature: 0 is greedy. Default: 1 with several samples, `top_k` or `top_p`, else 0.
      top_k: sample among the k likeliest tokens.
      top_p: sample among the likeliest tokens that hold this probability.
      seed: makes the call repeatable. Without it, each call that samples draws new replies.
      system: a system message for the prompts that have none. Default: that of the run.
      stop: one or more strings that end a reply. Default: those of the run.
      tools: JSON schemas of the functions that the model may call, for the chat template.
      revise: answer again, as this method does. True stands for the run's method.
      memory: True answers with the model's memory if it has one, and False without. A file, a run or an export gives
        another memory.
      overrides: further config keys, such as `{"rollout.repetition_penalty": 1.1}`.
    """
    count = 1 if samples is None else samples
    if isinstance(count, bool) or not isinstance(count, numbers.Integral) or count < 1:
        raise UserError(f"`samples` must be a whole number of at least 1, not {samples!r}.")
    arguments = {"seed": seed, **_decoding("rollout", temperature, top_k, top_p)}
    given = keys.merged("generate", keys.GENERATING, overrides, arguments | _prompting(max_new_tokens, system, stop))
    if given.setdefault("rollout.temperature", 1.0 if count > 1 or _narrows("rollout", given) else 0.0):
        given["seed"] = given["seed"] if "seed" in given else next(_SEEDS)
    problems, is_single = read_prompts(prompts, tools)
    with console.messages(), hosts.together():
        opened, given = _open(model, given)
        repeated = [problem for problem in problems for _ in range(count)]
        texts = generating.replies(opened, repeated, given, as_argument, _choice(revise), _source(memory))
    replies = texts if samples is None else [texts[start : start + count] for start in range(0, len(texts), count)]
    return replies[0] if is_single else replies


def evaluate(
    model: str | os.PathLike[str] | Result | LoadedModel,
    data: Any,
    *,
    verifier: Spec | None = None,
    env: str | type[Environment] | None = None,
    problems: int | None = None,
    samples: int | None = None,
    max_new_tokens: int | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    system: str | None = None,
    stop: str | Sequence[str] | None = None,
    revise: bool | str | type[Method] = False,
    attempts: int | None = None,
    best_of_n: bool | str | type[Method] = False,
    memory: bool | str | os.PathLike[str] = True,
    overrides: Mapping[str, Any] | None = None,
) -> Evaluation:
    """Measures a model's accuracy, as the command `eval` does.

    Args:
      model: whatever `load_model` takes or returns.
      data: whatever `load_problems` takes or returns. A task with splits gives its test split.
      verifier: a built-in verifier, a reward function, or several of these. Default: the one that suits the data.
      env: play episodes in this environment, or single replies with "none". Default: that of the run.
      problems: take this many, always the same ones. Default: all.
      samples: replies to each problem. Default: 1.
      max_new_tokens: the longest reply. Default: that of the run, or 256.
      temperature: 0 is greedy. Default: 1 with several samples, `top_k` or `top_p`, else 0.
      top_k: sample among the k likeliest tokens.
      top_p: sample among the likeliest tokens that hold this probability.
      seed: the random seed. Default: 0, so that a measurement repeats.
      system: a system message for the problems that have none. Default: that of the run.
      stop: one or more strings that end a reply. Default: those of the run.
      revise: also measure a second attempt, as this method makes it. True stands for the run's method.
      attempts: with `revise`, the most attempts in a row. Default: 2.
      best_of_n: also take the sample that the model rates highest, as this method does. True is as for `revise`.
      memory: as for `generate`.
      overrides: further config keys, such as `{"data.columns.answer": "label"}`.
    """
    arguments = {"verifier": verifier, "env.name": env, "seed": seed, **_decoding("eval", temperature, top_k, top_p)}
    arguments |= {"eval.problems": problems, "eval.samples": samples, "eval.attempts": attempts}
    given = keys.merged("evaluate", keys.EVALUATING, overrides, arguments | _prompting(max_new_tokens, system, stop))
    if _narrows("eval", given):
        given.setdefault("eval.temperature", 1.0)
    with console.messages(), hosts.together():
        opened, given = _open(model, given)
        choices = _choice(revise), _choice(best_of_n)
        return evaluating.evaluation(opened, data, given, as_argument, *choices, memory=_source(memory))


def _prompting(max_new_tokens: int | None, system: str | None, stop: str | Sequence[str] | None) -> dict[str, Any]:
    stops = [stop] if isinstance(stop, str) and stop else stop  # As a key's value, text could be a list to be parsed.
    return {"rollout.max_new_tokens": max_new_tokens, "data.system": system, "rollout.stop": stops}


def _decoding(section: str, temperature: float | None, top_k: int | None, top_p: float | None) -> dict[str, Any]:
    return {f"{section}.temperature": temperature, f"{section}.top_k": top_k, f"{section}.top_p": top_p}


def _narrows(section: str, given: Mapping[str, Any]) -> bool:
    """These keys ask for sampling, since they do nothing to greedy decoding."""
    return f"{section}.top_k" in given or f"{section}.top_p" in given


def _choice(method: bool | str | type[Method]) -> abilities.Choice:
    return abilities.TRAINED if method is True else method or None


def _source(memory: bool | str | os.PathLike[str]) -> remembering.Source:
    return os.fspath(memory) if isinstance(memory, str | os.PathLike) else bool(memory)


def _open(model: Any, overrides: dict[str, Any]) -> tuple[LazyModel, dict[str, Any]]:
    """The model, and the call's overrides on top of those that it was loaded with."""
    if not isinstance(model, LoadedModel):
        return LazyModel(_name_of(model)), overrides
    for key in overrides:
        if key.startswith(keys.PLACING) and overrides[key] != model._overrides.get(key):
            raise UserError(f"{key} cannot change once a model is loaded. Give it to load_model, in `overrides`.")
    return model._model, {**model._overrides, **overrides}


def _name_of(model: Any) -> str:
    if isinstance(model, LoadedModel):
        raise UserError(f"{model!r} is loaded already. Call its generate or evaluate, or give load_model its name.")
    if not isinstance(model, str | os.PathLike):
        raise UserError(
            f"A model is a hub id, a folder, RUN@STEP or the result of train, not a {type(model).__name__}. "
            "Save another library's model as a Hugging Face folder first."
        )
    name = os.fspath(model)
    is_namesake = not isinstance(model, str) and name in BUILT_IN  # A path always means the folder.
    return f"./{name}" if is_namesake else name
