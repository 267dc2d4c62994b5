"""A recipe's fields as plain values, from a YAML file, a mapping or one of TRL's dataclasses."""

import contextlib
import dataclasses
import enum
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from jaxreflect.errors import UserError
from jaxreflect.run.recipes.fields import REFUSED, REWARD_OPTIONS, TRANSLATED


def is_recipe_file(name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml"))


def read_fields(source: Any) -> dict[str, Any]:
    if isinstance(source, str | os.PathLike):
        fields = _from_file(os.fspath(source))
    elif dataclasses.is_dataclass(source) and not isinstance(source, type):
        fields = _from_dataclass(source)
    elif isinstance(source, Mapping):
        fields = source
    else:
        raise UserError(f"A recipe must be a GRPOConfig, a dict or a YAML file's path, not {type(source).__name__}.")
    return _without_derived({str(name): _plain(str(name), value) for name, value in fields.items()})


def parse_value(name: str, value: Any) -> Any:
    """A field's value from the command line. Translated fields are typed later, so that a prompt stays text."""
    if isinstance(value, str) and name in REFUSED:
        with contextlib.suppress(yaml.YAMLError):
            return None if value == "None" else yaml.safe_load(value)
    return value


def _plain(name: str, value: Any) -> Any:
    if isinstance(value, str) and name in REFUSED:
        with contextlib.suppress(ValueError):
            return float(value)  # To YAML 1.1, 1e-8 is text.
    return value.value if isinstance(value, enum.Enum) else value


def _from_file(path: str) -> Mapping[Any, Any]:
    try:
        content = Path(path).expanduser().read_bytes()  # From bytes, PyYAML finds the encoding and skips a BOM.
        fields, tree = yaml.safe_load(content), yaml.compose(content, yaml.SafeLoader)
    except OSError as error:
        advice = "" if is_recipe_file(path) else " To name a model, write model=..."
        raise UserError(f"Cannot read the recipe {path}: {error.strerror}.{advice}") from None
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise UserError(f"{path}{line}: this is not plain YAML: {error.problem}.") from None
    except yaml.reader.ReaderError:
        raise UserError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, RecursionError) as error:  # Such as a date that does not exist.
        raise UserError(f"{path} is not plain YAML: {error}.") from None
    if not isinstance(fields, dict):
        raise UserError(f"{path} is not a recipe. It needs lines such as `learning_rate: 1e-6`.")
    _refuse_repeats(path, tree)
    return fields


def _refuse_repeats(path: str, tree: yaml.MappingNode) -> None:
    """PyYAML would take the last value silently, which loses an edit to the first."""
    seen: dict[str, tuple[int, str]] = {}
    for key, node in tree.value:
        line, text = key.start_mark.line + 1, yaml.serialize(node)
        first_line, first_text = seen.setdefault(key.value, (line, text))
        if text != first_text:
            raise UserError(f"{path} sets {key.value} twice, in lines {first_line} and {line}. Remove one of them.")


def _from_dataclass(source: Any) -> dict[str, Any]:
    """The fields that matter, since another release of TRL has other defaults, and any others that were set."""
    fields = {}
    for field in (field for field in dataclasses.fields(source) if field.init):
        value = getattr(source, field.name)
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.name in TRANSLATED or field.name in REWARD_OPTIONS or value != default:
            fields[field.name] = value
    if "beta" in fields:
        fields.setdefault("use_bias_correction_kl", False)  # Older releases have no such field, and no correction.
    return fields


def _without_derived(fields: dict[str, Any]) -> dict[str, Any]:
    """A GRPOConfig fills in both sizes of generation. They give its number of processes, and must follow a change."""
    names = "generation_batch_size", "steps_per_generation", "per_device_train_batch_size"
    total, steps, per_device = (fields.get(name, 0) for name in names)
    if not all(type(size) is int and size > 0 for size in (total, steps, per_device)) or total % (steps * per_device):
        return fields
    follows = steps == fields.get("gradient_accumulation_steps", 1)
    sizes = {"generation_batch_size": None, "steps_per_generation": None if follows else steps}
    return {"num_processes": total // (steps * per_device)} | fields | sizes
