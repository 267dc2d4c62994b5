"""The commands `sweep` and `report`."""

import dataclasses
import io
import re
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxreflect.errors import UserError

if TYPE_CHECKING:
    from jaxreflect.lab import Sweep


def sweep(arguments: Namespace) -> None:
    from jaxreflect import lab

    design = _design(arguments)
    if arguments.plan:
        _plan(design, arguments.plan)
        return
    if not arguments.workdir or arguments.workers < 1:
        raise UserError("A sweep needs --workdir, and at least one worker.")
    comparison = lab.sweep(design, arguments.workdir, arguments.workers)
    print(comparison, flush=True)
    if any(row.arm.missing.get(job.seed) for row in comparison.rows for job in design.jobs if job.arm == row.arm.name):
        raise SystemExit(1)


def _design(arguments: Namespace) -> "Sweep":
    from jaxreflect.lab.design import Sweep, grid, load_sweep
    from jaxreflect.run.config import load_config

    if arguments.file:
        if arguments.config or arguments.methods or arguments.vary:
            raise UserError(
                f"{arguments.file} gives the config and the arms. Leave out --config, --methods and --vary."
            )
        design = load_sweep(arguments.file)
        design = dataclasses.replace(design, shared={**design.shared, **arguments.overrides})
    elif arguments.config:
        values = _listed("vary", arguments.vary)
        methods = arguments.methods.split(",") if arguments.methods else [load_config(arguments.config).method.name]
        design = Sweep(arguments.config, grid([own.strip() for own in methods], values), shared=arguments.overrides)
    else:
        raise UserError("Give --config, or a Python file that defines get_sweep.")
    changes: dict[str, Any] = {
        "seeds": _seeds("--seeds", arguments.seeds),
        "tune": {**design.tune, **_listed("tune", arguments.tune)},
        "tune_on": arguments.tune_on,
        "tune_metric": _tune_metrics(design, arguments.tune_metric),
        "tune_seeds": _seeds("--tune-seeds", arguments.tune_seeds),
    }
    return dataclasses.replace(design, **{field: value for field, value in changes.items() if value is not None})


def _listed(flag: str, given: Sequence[str]) -> dict[str, list[str]]:
    values = {}
    for key, equals, listed in (word.partition("=") for word in given):
        if not equals or key in ("method", "method.name"):
            raise UserError(f"Cannot {flag} {key}. Use --{flag} KEY=VALUE,VALUE, or --methods for methods.")
        values[key] = [value.strip() for value in listed.split(",")]
    return values


def _seeds(flag: str, given: str | None) -> int | list[int] | None:
    if given is None:
        return None
    try:
        return [int(seed) for seed in given.split(",") if seed] if "," in given else int(given)
    except ValueError:
        raise UserError(f"{flag} takes a count, or a list such as 7,8. It got {given!r}.") from None


def _tune_metrics(design: "Sweep", given: Sequence[str]) -> dict[str, str] | None:
    """Each is METRIC for all arms, or ARM=METRIC. Both may hold equals signs of their own."""
    if not given:
        return None
    parts = (re.split(r"=(?=-?eval/)", word, maxsplit=1) for word in given)
    named = {"".join(arm): metric for *arm, metric in parts}
    shared = named.pop("", None)
    return {arm: shared or design.metric_of(arm) for arm in design.arms} | named


def _plan(design: "Sweep", target: str) -> None:
    from jaxreflect.engine.chips import GIB
    from jaxreflect.lab.design import Job
    from jaxreflect.plan import budget, slices
    from jaxreflect.plan.retarget import retarget

    chosen, configs = slices.find_slice(target), {arm: design.resolve(Job(arm, 0)) for arm in design.arms}
    fits = []
    for arm, config in configs.items():
        plan = budget.make_plan(config, chosen)
        fits.append(plan.fits)
        sizes = f"{plan.peak / GIB:.2f} of {chosen.chip.memory / GIB:.2f} GiB"
        print(f"{arm}: {'fits' if plan.fits else 'does not fit'}, with {sizes} on a chip", flush=True)
    for note in dict.fromkeys(note for config in configs.values() for note in retarget(config, chosen)[1]):
        print(note, flush=True)
    if not all(fits):
        raise SystemExit(1)


def report(arguments: Namespace) -> None:
    from jaxreflect import files, lab

    folders, choices = arguments.folders, {key: getattr(arguments, key) for key in ("metric", "at", "baseline")}
    if arguments.figure and Path(arguments.figure).suffix not in (".png", ".pdf", ".svg"):
        raise UserError("--figure takes a file that ends in .png, .pdf or .svg.")
    drawn = lab.figure(*folders, metric=arguments.metric) if arguments.figure else None
    page = lab.report(*folders, **choices)
    first = files.locate(folders[0])
    saved = page.save(arguments.out or (first / "report.html" if files.names(first) else first.with_suffix(".html")))
    if drawn:
        drawn.savefig(image := io.BytesIO(), format=Path(arguments.figure).suffix[1:])
        with files.explained("write", target := files.locate(arguments.figure)):
            files.write(target, image.getvalue())
    print(getattr(page.comparison, arguments.table)().rstrip("\n"))
    print(f"The report is in {saved}", file=sys.stderr)
