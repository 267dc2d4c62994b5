"""How a corrected default is declared, and when a stored run keeps the former one. `tests/released` has real runs."""

import copy
import dataclasses
import json
from pathlib import Path

import pytest

import jaxreflect
from jaxreflect import options
from jaxreflect.methods import GRPO, option
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.config import assigned_keys
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage import former_defaults
from jaxreflect.run.storage.directory import config_changes


@dataclasses.dataclass(frozen=True)
class Mended(GRPO):
    note: str = option("new", "A new option.", formerly="old")
    clip_high: float = options.corrected(0.3, formerly=0.2)


@dataclasses.dataclass(frozen=True)
class Preset(Mended):
    note: str = "newer"
    clip_high: float = options.corrected(0.4, formerly=0.1)


def config(**keys):
    return resolve({"method": {"name": Mended, **keys}})


def stored(**keys):
    """As a release without `note` wrote it."""
    record = json.loads(json.dumps(config(**{"clip_high": 0.2} | keys).record()))
    if "note" not in keys:
        del record["method"]["note"]
    return record


def test_a_subclass_inherits_or_replaces_a_former_default_and_keeps_the_documentation_and_bounds():
    assert options.former_defaults(Preset) == {"note": "old", "clip_high": 0.1}
    assert options.describe(Preset)["clip_high"] == options.describe(GRPO)["clip_high"] | {"default": 0.4}
    with pytest.raises(jaxreflect.UserError, match="at least 0"):
        options.build(Preset, {"clip_high": -1})


@pytest.mark.parametrize(
    ("begun", "given", "asked", "kept", "refused"),
    [
        ({}, {}, (), {"note": "old", "clip_high": 0.2}, []),
        ({}, {"note": "a config file's"}, (), {"note": "old", "clip_high": 0.2}, []),
        ({}, {"note": "old", "clip_high": 0.2}, ("note", "clip_high"), {}, []),
        ({}, {}, ("note",), {"clip_high": 0.2}, ["note was 'old' and is now 'new'"]),
        ({}, {}, ("clip_high",), {"note": "old"}, ["clip_high was 0.2 and is now 0.3"]),
        ({}, {"clip_high": 0.5}, (), {"note": "old"}, ["clip_high was 0.2 and is now 0.5"]),
        ({"clip_high": 0.5}, {}, (), {"note": "old"}, ["clip_high was 0.5 and is now 0.3"]),
        ({"note": "new", "clip_high": 0.3}, {}, (), {}, []),
    ],
)
def test_a_stored_run_keeps_what_it_began_with_unless_another_value_is_asked_for(begun, given, asked, kept, refused):
    arguments = config(**given), stored(**begun), [f"method.{name}" for name in asked]
    assert former_defaults.kept(*arguments) == {f"method.{name}": value for name, value in kept.items()}
    going_on = former_defaults.as_begun(*arguments)
    changes = config_changes(stored(**begun), going_on.record(), former_defaults.defaults(going_on))
    assert changes == [f"method.{change}" for change in refused]


@pytest.mark.parametrize(("asked", "kept"), [((), {"method.note": "old"}), (["method.note"], {})])
def test_a_run_that_is_older_than_a_key_keeps_the_former_value_at_every_launch(asked, kept):
    from_file, begun = config(note="a config file's"), stored(clip_high=0.3)
    going_on = former_defaults.as_begun(from_file, begun, asked)
    for past in (begun, former_defaults.completed(begun, going_on)):  # A resume's, and a fork's.
        rewritten = json.loads(json.dumps(going_on.record() | former_defaults.record(going_on, past)))
        assert former_defaults.kept(from_file, rewritten) == kept
    # A run that chose the former value itself is no such run, so there an edit to the file counts.
    assert not former_defaults.kept(from_file, stored(note="old", clip_high=0.3))
    assert not former_defaults.record(going_on, {})


def test_the_manual_lists_every_former_default_that_differs_from_todays():
    manual = (Path(__file__).parents[2] / "docs/guides/checkpoints.md").read_text().splitlines()
    for name, kind in METHODS.items():
        listed = "".join(line for line in manual if line.startswith(f"| `{name}` |"))
        for key, former in options.former_defaults(kind).items():
            assert former == getattr(kind, key) or f"`method.{key}={former}`" in listed


def test_a_config_knows_which_options_its_caller_has_set():
    loaded = jaxreflect.load_config("lab:grpo", {"method.clip_high": 0.2, "steps": 3})
    assert assigned_keys(loaded) == {"method.clip_high"}
    loaded.method.kl_weight = 0.0
    assert assigned_keys(copy.deepcopy(loaded)) == {"method.clip_high", "method.kl_weight"}
    assert "_assigned" not in loaded.method.to_dict()
    loaded.method.name = "dapo"
    assert not assigned_keys(loaded)
