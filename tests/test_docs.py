"""The docs' examples run, and the page of keys is what the code says."""

import dataclasses
import os
import re
import shlex
import typing

from jaxreflect.cli import main
from jaxreflect.options import describe
from jaxreflect.run.settings import Settings
from tests.helpers import ROOT

DOCS = ROOT / "docs"
INTRODUCTION = """# Config keys

Set a key in a config file, or with `--config.KEY=VALUE`. `jaxreflect methods NAME` lists a method's own keys, which
stand under `method.`. This page is made by `make keys`.

| Key | Default | Meaning |
|---|---|---|
| `method.name` | `'grpo'` | A built-in method, or file.py:ClassName. |
"""


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def all_keys(group, prefix=""):
    keys = {key: entry for key, entry in describe(group, prefix).items() if entry["doc"]}
    for name, kind in typing.get_type_hints(group).items():
        if dataclasses.is_dataclass(kind):
            keys |= all_keys(kind, f"{prefix}{name}.")
    return keys


def default(value):
    return f"`{value!r}`" if len(repr(value)) < 100 else "see the source"


def test_the_page_of_keys_is_current():
    keys = all_keys(Settings)
    page = INTRODUCTION + "".join(
        f"| `{key}` | {default(own['default'])} | {own['doc']} |\n" for key, own in keys.items()
    )
    if os.environ.get("WRITE_KEYS"):
        (DOCS / "keys.md").write_text(page)
    assert (DOCS / "keys.md").read_text() == page, "run `make keys`"


def test_the_example_method_trains(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keep_right.py").write_text(blocks("methods.md", "python")[0])
    command = shlex.split(blocks("methods.md", "sh")[0])[1:]
    assert main([*command, "--config.steps=2", "--config.mesh.fsdp=1"]) == 0
    assert "Trained for 2 steps" in capsys.readouterr().out


def test_the_example_loss_has_a_gradient(capsys):
    exec(blocks("methods.md", "python")[1], {})
    assert "-0.1178" in capsys.readouterr().out
