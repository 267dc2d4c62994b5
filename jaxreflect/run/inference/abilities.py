"""Finds the method that revises or rates answers at inference."""

from collections.abc import Mapping
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Method
from jaxreflect.methods.registry import METHODS, find_method, method_name
from jaxreflect.options import former_defaults
from jaxreflect.run.config import with_overrides
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.spelling import Spelling
from jaxreflect.run.settings import resolve

Choice = str | type[Method] | None

TRAINED = "trained"  # As a choice, it stands for the method that the run was trained with.

# For each option that names a method: the property that the method needs, and the error's words if it lacks it.
_ABILITIES = {
    "revise": ("answers_twice", "answers only once"),
    "best_of_n": ("rates_itself", "does not rate its own answers"),
}


def method_for(
    option: str, model: LazyModel, choice: Choice, overrides: Mapping[str, Any], spell: Spelling
) -> tuple[Method | None, dict[str, Any]]:
    """The method that an option asks for, and the overrides other than `method.*`."""
    method_keys = {key: value for key, value in overrides.items() if key.startswith("method.")}
    others = {key: value for key, value in overrides.items() if key not in method_keys}
    if choice is None:
        for key in method_keys:
            raise UserError(f"{key} is used only with {spell(option)}, or with a memory.")
        return None, others
    ability, lack = _ABILITIES[option]
    able = ", ".join(key for key, method in METHODS.items() if getattr(method(), ability))
    stored = model.stored.get("method", {})
    if choice == TRAINED and (choice := stored.get("name", "")) not in METHODS:  # A user's method must be asked for.
        raise UserError(f"Give {spell(option)} a method: {able}, or your own file.py:ClassName.")
    name = method_name(choice)
    options = {**(former_defaults(find_method(choice)) | stored if stored.get("name") == name else {}), "name": choice}
    method = resolve(with_overrides({"method": options}, method_keys)).method
    if not getattr(method, ability):
        raise UserError(f"{name} {lack}. Give {spell(option)} one of {able}.")
    if model.remote and option == "best_of_n":
        raise UserError(f"{name} needs token probabilities, and {model.remote} gives only text. Use a local model.")
    return method, others


def rater_for(
    model: LazyModel, choice: Choice, overrides: Mapping[str, Any], spell: Spelling
) -> tuple[Method | None, dict[str, Any]]:
    """The method that scores answers for best-of-n. By default it is the run's, if that has learnt to score them."""
    trained = METHODS.get(model.stored.get("method", {}).get("name", ""))
    choice = choice or (TRAINED if trained and trained().rates_itself else None)
    return method_for("best_of_n", model, choice, overrides, spell) if choice else (None, dict(overrides))
