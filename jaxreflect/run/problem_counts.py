"""How many training problems a step has seen."""

from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect.engine.rows import Row
from jaxreflect.methods.parts.phases import TUNING
from jaxreflect.methods.parts.proposals import PROPOSED
from jaxreflect.rollout.actor import Actor

PROBLEMS = "problems/seen"


def problems_seen(rows: Sequence[Row], actor: Actor) -> int:
    """The step's batch and any that were drawn beyond it, or 0 if the step only trained on stored answers."""
    fresh = [row for row in rows if not row.replayed and row.role != TUNING]
    named = {row.notes["problem"] for row in fresh if row.role == "attempt" and "problem" in row.notes}
    named = {name for name in named if not name.startswith(PROPOSED)}  # The model's own problems cost no data.
    # A problem whose rows were dropped, or that was drawn twice, was seen all the same.
    return max(len(named), _drawn(actor.noted, actor.rollout.prompts)) if actor.drawn or fresh else 0


def _drawn(metrics: Mapping[str, Any], prompts: int) -> int:
    """A filter samples on the problems that it examines, as dynamic sampling does on those that it drops."""
    further = sum(metrics.get(key) or 0 for key in ("filter/examined", "problems/further"))
    return round(prompts * (1 + (metrics.get("refill/batches") or 0)) + further)


def logged_problems(line: Mapping[str, Any], prompts: int) -> int:
    """A logged step's problems. Runs from before they were logged show their refills and their fine-tuning steps."""
    if line.get(PROBLEMS) is not None:
        return round(line[PROBLEMS])
    return 0 if line.get("step") == 0 or "tuning/kept" in line else _drawn(line, prompts)
