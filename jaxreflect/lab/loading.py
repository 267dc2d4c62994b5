"""Reads sweeps, their result files and single runs as arms."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from typing import Any

from jaxreflect import files
from jaxreflect.errors import UserError
from jaxreflect.lab.design import Job
from jaxreflect.lab.folder import SweepFolder
from jaxreflect.lab.records import Arm, Record, Tuning, summarise
from jaxreflect.lab.result_file import read_arms, write_arms
from jaxreflect.run.storage.directory import RunDirectory

Folder = str | os.PathLike[str]

_POINTS = 250


def load_arms(folders: Sequence[Folder]) -> list[Arm]:
    """Single runs that differ only in their seed make one arm."""
    if not folders:
        raise UserError("Give at least one run directory or sweep folder.")
    arms, runs = list[Arm](), list[Record]()
    for path in dict.fromkeys(map(files.locate, folders)):
        if saved := read_arms(path):
            arms += [arm._replace(name=f"{path.stem}: {arm.name}") for arm in saved] if len(folders) > 1 else saved
        elif (run := RunDirectory(path)).stored():
            name = f"{path.parent.name} {path.name}" if path.name.startswith("seed-") else path.name
            runs.append(summarise(run, name, _POINTS))
        elif (sweep := SweepFolder(path)).arms():
            arms += _of_sweep(sweep, f"{path.name}: " if len(folders) > 1 else "")
        else:
            raise UserError(f"{path} is neither a run directory nor the folder or result file of a sweep.")
    arms += _grouped(runs)
    names = [arm.name for arm in arms]
    repeats = (names[:index].count(name) for index, name in enumerate(names))
    return [
        arm._replace(name=f"{arm.name} ({count + 1})") if count else arm
        for arm, count in zip(arms, repeats, strict=True)
    ]


def with_origins(folders: Sequence[Folder]) -> list[Folder]:
    """`folders`, with each fork's origin before it, if that is still at hand."""
    found: dict[files.Location, Folder] = {}

    def add(path: files.Location, forks: tuple[files.Location, ...]) -> None:
        if origin := (RunDirectory(path).stored() or {}).get("origin"):
            run = RunDirectory(origin["run"])
            if run.path not in (path, *forks) and run.stored() and run.metrics():
                add(run.path, (path, *forks))
        found.setdefault(files.canonical(path), path)

    for folder in folders:
        add(files.locate(folder), ())
    return [*found.values()]


def save_results(folder: Folder, file: str | os.PathLike[str]) -> None:
    """Writes a sweep's results to one JSON file, to commit or to send. It holds no weights and no rollouts.

    `compare`, `report`, `figure` and `dataframe` take that file in place of the folder.

    Args:
      folder: the folder of a sweep, or a run directory.
      file: a name that ends in `.json`. An earlier result file is replaced, and any other file is refused.
    """
    write_arms(files.locate(file), load_arms([folder]))


def _of_sweep(folder: SweepFolder, prefix: str) -> Iterator[Arm]:
    for name, asked in folder.arms().items():
        tuning = Tuning(**asked["tuning"]) if "tuning" in asked else None
        if tuning and tuning.chosen is None:
            yield Arm(prefix + name, [], dict.fromkeys(asked["seeds"], tuning.error), tuning)
            continue
        jobs = (Job(name, seed, (tuning and tuning.chosen) or "") for seed in asked["seeds"])
        found = {job: folder.result(job) for job in jobs}
        # A result from before `steps` was raised cannot be compared with the others.
        unit = "epochs" if "epochs" in asked else "steps"
        done = {job: run for job, run in found.items() if run and (run.config.get(unit) or 0) >= asked[unit]}
        records = [dataclasses.replace(record, run=folder.run(job)) for job, record in done.items()]
        yield Arm(prefix + name, records, {job.seed: folder.failure(job) for job in found if job not in done}, tuning)


def _grouped(runs: Sequence[Record]) -> Iterator[Arm]:
    def is_twin(first: Record, second: Record) -> bool:
        changes = first.changes({**second.config, "seed": first.seed}, {})
        differences = [change for change in changes if not change.startswith("versions.")]
        return first.seed != second.seed and first.total("step") == second.total("step") and not differences

    groups: list[list[Record]] = []
    for run in runs:
        if group := next((members for members in groups if all(is_twin(member, run) for member in members)), None):
            group.append(run)
        else:
            groups.append([run])
    for group in groups:
        common = os.path.commonprefix([run.arm for run in group])  # noqa: RUF071
        name = common if len(group) == 1 else common.rstrip("-_. ").removesuffix("seed").rstrip("-_. ")
        yield Arm(name or group[0].config["method.name"], group, {})


def dataframe(*folders: Folder) -> Any:
    """A pandas DataFrame with a row for each `arm`, `seed` and `step`.

    Its other columns are the sampled `tokens`, the `problems` and the `seconds` so far, the metrics, and the config
    keys in which the arms differ. A sweep's training metrics are means since the row before.
    """
    try:
        import pandas
    except ImportError:
        raise UserError("A DataFrame needs pandas. Run: pip install pandas") from None
    arms, rows = load_arms(folders), []
    keys = differing_keys(arms)
    for name, record in ((arm.name, run) for arm in arms for run in arm.records):
        lines: dict[int, dict[str, Any]] = {}
        for columns in (record.training, record.evaluations):
            for index, step in enumerate(columns.get("step", ())):
                lines.setdefault(step, {}).update({key: column[index] for key, column in columns.items()})
        config = {f"config.{key}": record.config.get(key) for key in keys}
        rows += [{"arm": name, "seed": record.seed, **lines[step], **config} for step in sorted(lines)]
    return pandas.DataFrame(rows)


def differing_keys(arms: Sequence[Arm]) -> list[str]:
    """The config keys that have several values among the arms that have them."""
    configs = [arm.records[0].config for arm in arms if arm.records]
    keys = dict.fromkeys(key for config in configs for key in config if key not in ("seed", "data_fingerprint"))
    return [key for key in keys if len({repr(config[key]) for config in configs if key in config}) > 1]
