"""Says what is public. The reference documents it, and tests/released keeps every release to it."""

import argparse
import dataclasses
import importlib
import inspect
from typing import Any

from jaxreflect.cli.arguments import make_parser
from jaxreflect.environments import Environment
from jaxreflect.methods import Method
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.config import shipped_configs
from jaxreflect.tasks.data import sources
from jaxreflect.tasks.environments import serving
from jaxreflect.tasks.graders import GRADERS
from jaxreflect.tasks.verifiers.judge import Judge

MODULES = ["jaxreflect", *(f"jaxreflect.{name}" for name in ("cli", "methods", "environments", "lab", "losses"))]
# What a class offers beside its constructor's arguments and the members of a listed base. The rest is internal.
MEMBERS = {
    "Actor": "step problems rollout prompt sample verify grade attempt play reply ask score said other rng note count "
    "once timed acting_as values",
    "Comparison": "markdown latex csv",
    "Difference": "metric at mean margin seeds verdict value baseline_value",
    "Environment": "rules seats constants uses_verifier reset step instructions tools study random_action snapshot "
    "restore",
    "Episode": "turns end rewards",
    "GRPO": "credit learn_from",
    "Graded": "failed row",
    "Group": "problem samples verdicts members rewards accuracy",
    "Method": "paper uses_verdicts needs_environment needs_verifier picks_problems collect terms first_state snapshots "
    "other_models loads check check_environment ends_of_rounds self_scores second_attempts two_answers lagging "
    "trained_models held_out_metrics memory_of answer_with shares_state",
    "Problem": "messages question reference",
    "Report": "save",
    "Result": "workdir metrics examples",
    "Row": "replace",
    "Sample": "tokens logprobs entropies stopped context text row without_help",
    "Situation": "problem turns position",
    "Staged": "prompts request credit",
    "Term": "loss reduce compares_rows reads_logits",
    "TokenValues": "logprobs old_logprobs sampler_logprobs teacher_logprobs advantages mask reduced active extras "
    "values over_tie",
    "Turn": "position reward valid outcome danger hidden_reward view",
    "Verdict": "correct",
}
# A user is handed these, and does not make them.
RECEIVED = {"Actor", "Comparison", "Episode", "Group", "Report", "Result", "Rollout", "Sample", "TokenValues", "Turn"}
RECEIVED |= {"Difference", "Entry", "Situation"}
INTERNAL_ARGUMENTS = {
    "Problem": {"target", "verifier", "raw_answer", "opening", "opening_of", "reading"},
    "load_verifier": {"ask", "rate"},
}
INTERNAL_ARGUMENTS |= {"load_problems": {"columns"}, "GradingConfig": {"judge", "sandbox"}}


def exported(module_name: str) -> dict[str, Any]:
    module = importlib.import_module(module_name)
    return {name: getattr(module, name) for name in module.__all__}


def arguments(name: str, value: Any) -> list[inspect.Parameter] | None:
    """Those that it may be called with, or None if it is not for calling. A method's are its config keys."""
    if name in RECEIVED or not (inspect.isclass(value) or inspect.isfunction(value)):
        return None
    if inspect.isclass(value) and issubclass(value, Method | Environment | Exception):
        return None
    hidden = {"self", *INTERNAL_ARGUMENTS.get(name, ())}
    return [parameter for parameter in inspect.signature(value).parameters.values() if parameter.name not in hidden]


def members(name: str, value: Any) -> dict[str, Any]:
    fields = {field.name for field in dataclasses.fields(value)} if dataclasses.is_dataclass(value) else ()
    listed = MEMBERS.get(name, "").split()
    return {member: getattr(value, member, None) for member in listed if member in fields or hasattr(value, member)}


def starred(parameter: inspect.Parameter) -> str:
    """Its name, as in `*folders` or `**fields`."""
    stars: dict[Any, str] = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}
    return stars.get(parameter.kind, "") + parameter.name


def commands() -> dict[str, argparse.ArgumentParser]:
    [choice] = [action for action in make_parser()._actions if isinstance(action, argparse._SubParsersAction)]
    return choice.choices


def flags(command: argparse.ArgumentParser) -> dict[str, argparse.Action]:
    """Its flags and its positional arguments, by name."""
    return {(action.option_strings or [action.dest])[0]: action for action in command._actions if action.dest != "help"}


def built_in() -> dict[str, list[str]]:
    return {
        "Configs": [*shipped_configs()],
        "Methods": [*METHODS],
        "Tasks": [*sources.BUILT_IN, *sources.WITH_OPTIONS],
        "Verifiers": [*GRADERS, Judge.name],
        "Environments": [*serving.BUILT_IN],
    }
