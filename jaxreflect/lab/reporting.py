"""One HTML page for runs or sweeps. It loads nothing, and runs no script but its own."""

import base64
import dataclasses
import hashlib
import html
import json
import os
import string
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxreflect import files
from jaxreflect.errors import UserError
from jaxreflect.lab import memories
from jaxreflect.lab.comparison import Comparison, compare_arms
from jaxreflect.lab.episodes import embedded, load_episodes
from jaxreflect.lab.estimates import mean_curve
from jaxreflect.lab.figures import AXIS_NAMES, COLOURS
from jaxreflect.lab.loading import Folder, differing_keys, load_arms, with_origins
from jaxreflect.lab.readings import is_share
from jaxreflect.lab.records import Arm, short
from jaxreflect.lab.tables import Table
from jaxreflect.lab.thumbnails import thumbnails
from jaxreflect.run.storage.directory import RunDirectory

_PAGE = Path(__file__).with_name("page")
_MARK = '<meta name="generator" content="jaxreflect">'
_CURVE_BYTES, _ROLLOUT_BYTES, _IMAGE_BYTES = 3_000_000, 5_000_000, 4_000_000
_LONGEST_VALUE = 200


@dataclasses.dataclass(frozen=True)
class Report:
    """An HTML page about runs. A notebook shows it inline."""

    html: str = dataclasses.field(repr=False)
    comparison: Comparison

    def save(self, path: str | os.PathLike[str]) -> files.Location:
        """Replaces an earlier report, and no other file."""
        file = files.locate(path)
        with files.explained("write", file):
            if files.names(file) or _MARK.encode() not in (files.read(file) or _MARK.encode())[:1000]:
                raise UserError(f"{file} exists and is not a report. Choose another file.")
            files.write(file, self.html.encode(errors="backslashreplace"))
        return file

    def _repr_html_(self) -> str:
        source = self.html.replace("&", "&amp;").replace("'", "&#39;").replace("<", "&lt;")
        return f"<iframe sandbox='allow-scripts' style='width:100%;height:800px;border:0' srcdoc='{source}'></iframe>"


def report(*folders: Folder, metric: str | None = None, at: str = "end", baseline: str | None = None) -> Report:
    """The table, curves, warnings, config differences, memory and rollouts of sweeps or runs.

    It takes what `compare` takes. A run may be in progress. A fork is shown beside its origin.
    """
    arms = load_arms(with_origins(folders))
    comparison = compare_arms(arms, metric, at, baseline)
    curves, thinned = _curves(arms)
    rollouts, omissions = _rollouts(arms)
    memory, unshown = memories.section(arms)
    names = [arm.name for arm in arms]
    data: dict[str, Any] = {"metric": comparison.metric, "axes": AXIS_NAMES, "colours": COLOURS, "arms": names}
    data |= {"curves": curves, "shares": [key for key in curves if is_share(key)], "rollouts": rollouts}
    script, style = ((_PAGE / name).read_text() for name in ("page.js", "page.css"))
    page = string.Template((_PAGE / "page.html").read_text()).substitute(
        mark=_MARK,
        title=html.escape(", ".join(files.locate(folder).name for folder in folders)),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        style=style,
        data=embedded(data),
        comparison=comparison._repr_html_(),
        warnings=_list([*comparison.warnings(), *_warnings(arms)]),
        config=_config(arms).html(),
        memory=memory,
        omissions=_list([*thinned, *omissions, *unshown]),
    )
    return Report(page, comparison)


def _list(items: Sequence[str]) -> str:
    return "<ul>" + "".join(f"<li>{html.escape(item)}</li>" for item in items) + "</ul>" if items else "<p>None.</p>"


def _warnings(arms: Sequence[Arm]) -> Iterator[str]:
    for arm in arms:
        for record in arm.records:
            yield from (f"{arm.name}, seed {record.seed}, step {step}: {text}" for step, text in record.warnings)


def _config(arms: Sequence[Arm]) -> Table:
    """The keys that differ. A single arm shows them all."""

    def shown(value: Any) -> str:
        text = value if isinstance(value, str) else json.dumps(value)
        return text[:_LONGEST_VALUE] + "..." * (len(text) > _LONGEST_VALUE)

    configs = {arm.name: arm.records[0].config for arm in arms if arm.records}
    keys = differing_keys(arms) if len(configs) > 1 else [key for config in configs.values() for key in config]
    rows = [[key, *(shown(config[key]) if key in config else "" for config in configs.values())] for key in keys]
    return Table(["Key", *configs], rows)


def _curves(arms: Sequence[Arm]) -> tuple[dict[str, Any], list[str]]:
    """By metric, a curve for each arm. Also what they leave out."""
    records = [record for arm in arms for record in arm.records]
    metrics = dict.fromkeys(key for record in records for key in record.metrics)
    whole = {metric: [mean_curve(arm.records, metric) for arm in arms] for metric in metrics}

    def every(stride: int) -> dict[str, Any]:
        def thin(column: Sequence[Any]) -> list[Any]:
            return [short(value) for value in column[::-stride][::-1]]

        return {
            key: [{name: thin(column) for name, column in curve.items()} for curve in each]
            for key, each in whole.items()
        }

    stride = -(-len(embedded(curves := every(1))) // _CURVE_BYTES)
    width = max((steps[0] for record in records if (steps := record.training.get("step"))), default=1)
    notes = [f"A point of a training curve is a mean of up to {width} steps."] * (width > 1)
    return every(stride) if stride > 1 else curves, notes + [f"Curves show one point in {stride}."] * (stride > 1)


def _rollouts(arms: Sequence[Arm]) -> tuple[list[dict[str, Any]], list[str]]:
    """Those of each arm's first seed whose run directory is at hand. Also what they leave out."""
    runs, notes = {}, []
    for arm in arms:
        places = ((record.seed, RunDirectory(record.run)) for record in arm.records if record.run)
        if found := next(((seed, run) for seed, run in places if run.rollout_steps("train")), None):
            runs[f"{arm.name}, seed {found[0]}"] = found[1]
        else:
            notes.append(f"The rollouts of {arm.name}: no run directory holds any.")
    if runs and any(len(arm.records) > 1 for arm in arms):
        notes.append("The rollouts of all but one seed of each arm. Give a run's own directory to see them.")
    episodes = {name: load_episodes(run, _ROLLOUT_BYTES // len(runs)) for name, run in runs.items()}
    notes += [
        f"From the rollouts of {name}: {loaded.left_out}." for name, loaded in episodes.items() if loaded.left_out
    ]
    shown = []
    for name, groups in ((name, loaded.groups) for name, loaded in episodes.items() if loaded.groups):
        pictures, lacking = thumbnails(groups, _IMAGE_BYTES // len(runs))
        shown.append({"name": name, "groups": groups, "images": pictures})
        notes += [f"{lacking:,} images of {name}, which stand as tags. They are in its folder images."] * bool(lacking)
    return shown, notes
