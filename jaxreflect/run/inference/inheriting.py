"""What a run directory passes on when it is the model. Its own code runs only if the caller names that again."""

import copy
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jaxreflect import plugins
from jaxreflect.errors import UserError
from jaxreflect.options import build
from jaxreflect.rollout import env_config
from jaxreflect.run.config import with_overrides
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.inference.spelling import Spelling
from jaxreflect.run.settings import Settings
from jaxreflect.tasks.data import specs
from jaxreflect.tasks.graders import GRADERS

logger = logging.getLogger(__name__)

_REPLY_KEYS = ("max_new_tokens", "cut_off", "cut_off_score", "stop")
_SERVER_KEYS = ("url", "helper_url", "concurrency", "timeout", "retries", "window")
_EPISODE_KEYS = ("max_turns", "turn_tokens", "history")


def for_prompts(model: LazyModel, overrides: Mapping[str, Any]) -> Settings:
    """Prompts are built, and replies end, as in training."""
    return _settings(model, _prompting(model.stored), overrides)


def for_data(model: LazyModel, spec: str, overrides: Mapping[str, Any], spell: Spelling) -> Settings:
    """`for_prompts`, with the run's environment, columns and built-in verifier where they suit the data."""
    values = _prompting(stored := model.stored)
    if stored:
        # A game's environment applies only to levels, so that other data measures transfer from the game.
        if (env := stored.get("env", {})).get("name") and _is_levels(stored["data"]["train"]) == _is_levels(spec):
            values["rollout"] |= {key: stored["rollout"][key] for key in _EPISODE_KEYS}
            values["env"] = _environment(env, overrides, spell)
        # Columns and verifier belong to the run's data, so other data does not get them.
        sources = (entry for listed in (stored["data"]["train"], *stored["data"]["eval"]) for entry in _sources(listed))
        if source := next(
            (entry for entry in sources if Path(entry["source"]).resolve() == Path(spec).resolve()), None
        ):
            verifier = source.get("verifier", stored["verifier"])
            columns = {"images": None} | stored["data"].get("columns", {})  # A run from before that key read only text.
            values["data"]["columns"] = columns | source.get("columns", {})
            values["verifier"] = verifier if verifier in GRADERS else None
        if not overrides.get("verifier"):
            _warn_of_own_verifier(stored, [source] if source else _sources(stored["data"]["train"]), spec, spell)
    settings = _settings(model, values, overrides)
    env_config.require_objects(settings.env.options, "evaluate")
    return settings


def _warn_of_own_verifier(stored: Mapping[str, Any], trained: list[dict[str, Any]], spec: str, spell: Spelling) -> None:
    """Another verifier gives another accuracy than the run's own evaluations."""
    used = (source.get("verifier", stored["verifier"]) for source in trained)
    custom = next((verifier for verifier in used if verifier and verifier not in GRADERS), None)
    if custom and not all(source.verifier for source in specs.sources_in(spec)):
        logger.warning(
            "The run was graded by %s, but this evaluation takes the verifier that suits the data. To use the run's, "
            "give it again as %s.",
            custom,
            spell("verifier"),
        )


def _prompting(stored: Mapping[str, Any]) -> dict[str, Any]:
    if not stored:
        return {}
    rollout = {key: value for key, value in stored["rollout"].items() if key in _REPLY_KEYS}
    endpoint = {key: value for key, value in stored.get("endpoint", {}).items() if key in _SERVER_KEYS}
    system = {"system": stored["data"]["system"]}
    return {"model": stored["model"], "data": system, "rollout": rollout, "endpoint": endpoint}


def _settings(model: LazyModel, values: dict[str, Any], overrides: Mapping[str, Any]) -> Settings:
    # A copy, or one call's overrides would stay in the stored config for the next.
    return build(Settings, with_overrides(copy.deepcopy(values), {**overrides, "model.name": model.name}))


def _sources(spec: str) -> list[dict[str, Any]]:
    """The data as a whole, and then each source if it lists several."""
    return [{"source": spec}, *(specs.parsed(spec, "the data") if specs.is_json(spec) else ())]


def _is_levels(spec: str) -> bool:
    return any(source["source"].startswith("levels") for source in _sources(spec))


def _environment(stored: dict[str, Any], overrides: Mapping[str, Any], spell: Spelling) -> dict[str, Any]:
    """The run's environment config, unless another environment is asked for."""
    is_asked = "env.name" in overrides
    if is_asked and env_config.name_of(overrides["env.name"]) != stored["name"]:
        return {}
    for key, names in env_config.stored_objects(stored).items():
        if key not in overrides and key.rpartition(".")[0] not in overrides:
            argument = "env=..." if key == "env.name" else f"overrides={{{key!r}: [...]}}"
            raise UserError(
                f"This run's {key} was given in Python ({names}), and only its name is stored. Give it again with "
                f"jaxreflect.evaluate(..., {argument}), or add {spell('env', 'none')} to evaluate single replies."
            )
    functions = str(stored["options"].get("functions"))
    names_files = plugins.is_plugin(stored["name"]) or ".py" in functions or ":" in functions
    if names_files and not is_asked:
        raise UserError(
            f"This run's environment runs code of its own. To allow that, add {spell('env', stored['name'])}."
        )
    return stored
