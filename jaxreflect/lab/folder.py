"""A sweep's folder: `runs/ARM/seed-N/`, the small files in `results/`, the errors in `failed/`, and `tuning/`."""

import contextlib
import dataclasses
import json
import os
import time
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect import files, hosts
from jaxreflect.errors import UserError
from jaxreflect.lab.design import Job, Sweep
from jaxreflect.lab.records import FORMAT, Record, Tuning, read_json, read_record
from jaxreflect.run.settings import Resolved, Settings
from jaxreflect.run.storage import former_defaults
from jaxreflect.run.storage.code_fingerprint import code_fingerprints
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.storage.resuming import changed_code

_INDEX = "sweep.json"


def _length(settings: Settings) -> dict[str, float]:
    return {"steps": 1, "epochs": settings.epochs} if settings.epochs else {"steps": settings.steps}


class SweepFolder:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        """`path` may also be a copy of `results/` alone."""
        self.path = files.locate(path)
        with files.explained("read", self.path):
            self._results = self.path if _INDEX in files.names(self.path) else self.path / "results"

    def arms(self) -> dict[str, dict[str, Any]]:
        """The `seeds` and `steps` that were asked for, by arm, with the baseline first. Empty if this is no sweep."""
        return (read_json(self._results / _INDEX) or {}).get("arms", {})

    def register(self, sweep: Sweep, tunings: Mapping[str, Tuning] | None = None) -> None:
        """Arms and seeds of earlier commands stay, so that a sweep can grow, or be run in parts."""
        if files.is_file(self.path) or "config.json" in files.names(self.path):
            raise UserError(f"{self.path} is a file or a single run. Choose another workdir for the sweep.")
        earlier = self.arms()
        arms = {} if earlier.keys() <= sweep.arms.keys() else dict(earlier)  # A part does not change the order.
        for arm in sweep.arms:
            seeds = {job.seed for job in sweep.jobs}.union(earlier.get(arm, {}).get("seeds", ()))
            arms[arm] = {"seeds": sorted(seeds), **_length(sweep.resolve(Job(arm, 0)).settings)}
            if tunings and arm in tunings:
                arms[arm]["tuning"] = tunings[arm]._asdict()
        Sweep(sweep.config, {arm: {} for arm in arms})  # Refuses names that would share a folder.
        if list(arms.items()) != list(earlier.items()):
            self._write_json(self._results / _INDEX, {"arms": arms})

    def run(self, job: Job) -> files.Location:
        return self.path / "runs" / job.slug / f"seed-{job.seed}"

    def result(self, job: Job) -> Record | None:
        return read_record(self._results / _name(job))

    def _former_values(self, sweep: Sweep, job: Job) -> dict[str, Any]:
        """The former defaults that any seed of the job's arm began with, where `sweep` does not set those keys."""
        seeds = self.arms().get(job.arm, {}).get("seeds", ())
        if not (begun := [stored for seed in seeds if (stored := self._begun_with(job._replace(seed=seed)))]):
            return {}
        config, asked = sweep.resolve(job), sweep.overrides(job)
        return {key: value for stored in begun for key, value in former_defaults.kept(config, stored, asked).items()}

    def _begun_with(self, job: Job) -> Mapping[str, Any] | None:
        if record := self.result(job):
            return record.config
        run = RunDirectory(self.run(job))
        return stored if (stored := run.stored()) and run.has_begun() else None

    def as_begun(self, sweep: Sweep, jobs: Sequence[Job]) -> Sweep:
        """`sweep`, with the former defaults that the arms of `jobs` began with, so that new seeds run like the old."""
        by_arm = {job.arm: job for job in jobs}
        kept = hosts.on_leader(lambda: {arm: self._former_values(sweep, job) for arm, job in by_arm.items()})
        arms = {arm: {**overrides, **kept.get(arm, {})} for arm, overrides in sweep.arms.items()}
        return dataclasses.replace(sweep, arms=arms)

    def is_finished(self, job: Job, config: Resolved) -> bool:
        """Raises a UserError if the result that is there answers another question."""
        if (record := self.result(job)) is None:
            return False
        changes = record.changes(config.record(), former_defaults.defaults(config))
        if not (changes or config.settings.checkpoint.accept_changed_code):
            changes = [
                f"the code of {key} has changed" for key in changed_code(code_fingerprints(config), record.config)
            ]
        unit = "epochs" if config.settings.epochs else "steps"
        if (taken := record.config.get(unit) or 0) > (asked := getattr(config.settings, unit)):
            changes.append(f"{unit} was {taken} and is now {asked}")
        if changes:
            raise UserError(
                f"{self.path} holds a result for {job} with another config: {'; '.join(changes)}. "
                "Use the same values, rename the arm, or choose another workdir."
            )
        return taken == asked

    def finish(self, job: Job, record: Record) -> None:
        self._write(self._results / _name(job), record.encode())
        with files.explained("write to", self.path):
            files.remove(self._failure(job))

    def fail(self, job: Job, error: str, details: str = "") -> None:
        self._write_json(self._failure(job), {"time": time.time(), "error": error, "details": details.splitlines()})

    def failure(self, job: Job, since: float = 0) -> str | None:
        found = read_json(self._failure(job))
        return found["error"] if found and found["time"] >= since else None

    def _failure(self, job: Job) -> files.Location:
        return self.path / "failed" / _name(job)

    def _write_json(self, file: files.Location, fields: Mapping[str, Any]) -> None:
        self._write(file, json.dumps({"format_version": FORMAT, **fields}, indent=1).encode() + b"\n")

    def _write(self, file: files.Location, content: bytes) -> None:
        # Another machine that writes the same file at the same moment takes our partial copy with it.
        with files.explained("write to", self.path), contextlib.suppress(FileNotFoundError):
            files.write(file, content)


def _name(job: Job) -> str:
    return f"{job.slug}.seed-{job.seed}.json"
