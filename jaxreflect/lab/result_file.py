"""A whole sweep's results as one JSON file, with a line for each arm and for each run."""

import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect import files
from jaxreflect.errors import UserError
from jaxreflect.lab.records import FORMAT, Arm, Record, Tuning, read_json, with_problems

SUFFIX = ".json"

_compact = functools.partial(json.dumps, separators=(",", ":"))


def read_arms(file: files.Location) -> list[Arm] | None:
    """None if there is no such file."""
    if file.suffix != SUFFIX or (fields := read_json(file)) is None:
        return None
    try:
        return [_decode(name, **arm) for name, arm in fields["arms"].items()]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"{file} is not the result file of a sweep, which lab.save_results writes.") from None


def write_arms(file: files.Location, arms: Sequence[Arm]) -> None:
    """Replaces an earlier result file, and no other file."""
    if file.suffix != SUFFIX:
        raise UserError(f"The name of a result file must end in {SUFFIX}, and {file} does not.")
    read_arms(file)  # Refuses any other file.
    body = ",\n".join(map(_encode, arms))
    with files.explained("write", file):
        files.write(file, f'{{"format_version":{FORMAT},"arms":{{\n{body}\n}}}}\n'.encode())


def _encode(arm: Arm) -> str:
    """The config is half of a record, so an arm holds it once and its runs hold only what differs."""
    configs = [record.config for record in arm.records] or [{}]
    shared = {key: value for key, value in configs[0].items() if all(key in config for config in configs)}

    def line(record: Record) -> str:
        fields = {key: value for key, value in vars(record).items() if key not in ("arm", "run")}
        changed = {key: value for key, value in record.config.items() if key not in shared or value != shared[key]}
        return "\n " + _compact(fields | {"config": changed})

    runs = ",".join(map(line, arm.records))
    fields = {"missing": arm.missing, **({"tuning": arm.tuning._asdict()} if arm.tuning else {}), "config": shared}
    return f'{_compact(arm.name)}:{_compact(fields).removesuffix("}")},"runs":[{runs}\n]}}'


def _decode(
    name: str,
    missing: Mapping[str, str | None],
    config: Mapping[str, Any],
    runs: Sequence[dict[str, Any]],
    tuning: Mapping[str, Any] | None = None,
) -> Arm:
    whole: list[dict[str, Any]] = [run | {"config": {**config, **run["config"]}} for run in runs]
    records = [with_problems(Record(name, **fields)) for fields in whole]
    return Arm(
        name, records, {int(seed): error for seed, error in missing.items()}, Tuning(**tuning) if tuning else None
    )
