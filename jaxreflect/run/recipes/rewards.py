"""A recipe's `reward_funcs`: functions, or their names in TRL's script, in open-r1's or here."""

import importlib.util
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect import plugins
from jaxreflect.errors import UserError, unknown
from jaxreflect.run.recipes.fields import REWARD_OPTIONS, Recipe, no_counterpart
from jaxreflect.run.recipes.notices import say_once
from jaxreflect.tasks.data import generated
from jaxreflect.tasks.graders import GRADERS
from jaxreflect.tasks.verifiers.config import JUDGE

_OPEN_R1_CHECKS = ("accuracy", "code", "binary_code", "ioi_code", "cf_code")
_OPEN_R1 = (
    *_OPEN_R1_CHECKS,
    *("format", "tag_count", "code_format", "reasoning_steps"),
    *("cosine", "length", "repetition_penalty", "soft_overlong_punishment"),
)
_TRL_CHECKS = ("accuracy_reward", "reasoning_accuracy_reward")
_TRL = (*_TRL_CHECKS, "think_format_reward", "get_soft_overlong_punishment")


def entries_of(recipe: Recipe) -> list[Any]:
    given = recipe.reward_funcs
    if isinstance(given, str):
        return [name.strip(" '\"") for name in given.strip("[]").split(",")]
    return [] if given is None else list(given) if isinstance(given, list | tuple) else [given]


def names_open_r1(recipe: Recipe) -> bool:
    return any(entry in _OPEN_R1 for entry in entries_of(recipe))


def reward_keys(recipe: Recipe, fields: Mapping[str, Any]) -> dict[str, Any]:
    entries, weights = entries_of(recipe), recipe.reward_weights or ()
    if not entries:
        say_once("The recipe has no reward_funcs, so the verifier that suits the data gives the reward")
        return {}
    if weights and len(weights) != len(entries):
        raise UserError(f"The recipe has {len(weights)} reward_weights for {len(entries)} reward_funcs. Give one each.")
    packaged = _from_open_r1([entry for entry in entries if entry in _OPEN_R1], fields)
    verifiers = [packaged[entry] if entry in _OPEN_R1 else _verifier(entry) for entry in entries]
    keys = {"verifier": verifiers, "grading.weights": weights}
    # Training uses the sum. Accuracy should count only the reward that checks the answer.
    checks = [f"{entry}_reward" for entry in entries if entry in _OPEN_R1_CHECKS]
    checks += [entry for entry in entries if entry in _TRL_CHECKS]
    return keys | {"grading.decided_by": checks[0]} if len(checks) == 1 else keys


def _verifier(entry: Any) -> Any:
    if hasattr(entry, "forward") or (isinstance(entry, str) and "/" in entry and not plugins.is_plugin(entry)):
        advice = "a reward model; use verifier=reward_model with grading.reward_model"
        raise no_counterpart({"reward_funcs": (entry if isinstance(entry, str) else type(entry).__name__, advice)})
    if not isinstance(entry, str) or plugins.is_plugin(entry) or entry in (*GRADERS, JUDGE):
        return entry
    if entry in _TRL:
        _require("trl", entry, "Run: pip install trl")
        name = f"trl.rewards:{entry}"
        if entry == "get_soft_overlong_punishment":
            return plugins.load_object(name)(max_completion_len=1280, soft_punish_cache=256)  # As TRL's script does.
        return name
    if "." in entry:
        return ":".join(entry.rsplit(".", 1))
    for_our_tasks = {"digits", "lab", "puzzles", "vault", *generated.VISUAL}
    suggested = {*_OPEN_R1, *_TRL, *GRADERS} - for_our_tasks
    raise unknown("reward function", entry, suggested, "Or give your own as module.function.")


def _require(package: str, name: str, fix: str) -> None:
    if not importlib.util.find_spec(package):
        raise UserError(
            f"The recipe's reward {name!r} comes from {package}, which is not installed. {fix}, or choose another "
            "reward, as in --config.verifier=math."
        )


def _from_open_r1(names: Sequence[str], fields: Mapping[str, Any]) -> dict[str, Any]:
    if not names:
        return {}
    _require("open_r1", names[0], "Install it from github.com/huggingface/open-r1")
    options = {name: _typed(name, fields[name]) for name in REWARD_OPTIONS if fields.get(name) is not None}
    module = plugins.load_place("open_r1.rewards")
    with plugins.blame("open_r1"):
        make_arguments = plugins.load_object("open_r1.configs:GRPOScriptArguments")
        functions: list[Any] = module.get_reward_funcs(
            make_arguments(dataset_name="unused", reward_funcs=names, **options)
        )
    # A plain function goes by its name, so that the stored config alone can resume the run.
    specs = {id(value): f"open_r1.rewards:{name}" for name, value in vars(module).items()}
    return {name: specs.get(id(function), function) for name, function in zip(names, functions, strict=True)}


def _typed(name: str, value: Any) -> Any:
    try:
        return REWARD_OPTIONS[name](value)
    except (TypeError, ValueError):
        raise UserError(f"The recipe's {name} must be a number, not {value!r}.") from None
