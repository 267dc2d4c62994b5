"""Checks that a stored run can resume: its data and code are the same, and the files that it needs are there."""

import logging
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.run.settings import Resolved, Settings
from jaxreflect.run.storage.directory import RunDirectory, flatten
from jaxreflect.tasks.problem import Problem

logger = logging.getLogger(__name__)


def changed_code(code: Mapping[str, str], begun: Mapping[str, Any]) -> list[str]:
    """The keys whose code fingerprint differs from that in `begun`, a stored config with dotted keys."""
    changed = [key for key, digest in code.items() if begun.get(f"code.{key}", digest) != digest]
    if changed and not begun["versions.python"].startswith(f"{sys.version_info.major}.{sys.version_info.minor}."):
        logger.warning(
            "The run began under Python %s, so a change to its code cannot be seen", begun["versions.python"]
        )
        return []
    return changed


def code_record(
    config: Resolved, code: Mapping[str, str], stored: Mapping[str, Any], step: int | None
) -> dict[str, Any]:
    """The entries of `config.json` about the user's code, for a run that resumes from `step`.

    Raises:
      UserError: if that code has changed, and the config does not accept it.
    """
    begun = {} if step is None else flatten(stored)
    changed, changes = changed_code(code, begun), begun.get("code_changes", [])
    if changed and not config.settings.checkpoint.accept_changed_code:
        values = flatten(config.record())
        raise UserError(
            f"The code of {' and '.join(f'{key} ({values[key]})' for key in changed)} has changed since this run "
            "began, or a value that it uses has. Restore it to resume, or choose another workdir. To go on with the "
            "new code knowingly, set checkpoint.accept_changed_code=True."
        )
    if changed:
        logger.warning("From step %d on, this run uses changed code for %s", (step or 0) + 1, " and ".join(changed))
        changes = [*changes, {"after_step": step, "was": {key: begun[f"code.{key}"] for key in changed}}]
    return {"code": code, "code_changes": changes}


def check_metrics(run: RunDirectory, settings: Settings, step: int) -> None:
    """Checks that no step is missing from the metrics log, from which the token and turn budgets are counted."""
    logged = {line["step"] for line in run.metrics()}
    if not (missing := [earlier for earlier in range(1, step + 1) if earlier not in logged]):
        return
    damage = f"{run.path / 'metrics.jsonl'} lacks {len(missing)} of the run's {step} steps, from step {missing[0]} on"
    if budgets := [key for key in ("token_budget", "turn_budget") if getattr(settings, key)]:
        raise UserError(
            f"{damage}, so it is not known how much of {budgets[0]} is spent. Put back a good copy, or unset that key."
        )
    logger.warning("%s. Training is not affected, but its curves and totals are incomplete", damage)


def check_ids(records: Iterable[Mapping[str, Any]], problems: Sequence[Problem]) -> None:
    """For a checkpoint that does not record its problems' positions, checks that logged ids still match prompts."""
    by_id = {problem.id: problem for problem in problems}
    for record in (record for record in records if record["role"] == "attempt" and "problem" in record):
        named = by_id.get(record["problem"])
        if named and named.question.strip() in record["context"]:
            continue
        if moved := next((other for other in problems if other.question.strip() in record["context"]), None):
            raise UserError(
                f"The problem that was {record['problem']} is now {moved.id}, and this run's method remembers "
                "problems by their lines. Put the rows back on their lines for one resume. After its next checkpoint "
                "they may move."
            )
