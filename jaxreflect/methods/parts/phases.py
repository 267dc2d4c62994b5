"""What the methods with phases share: a schedule, a pass over the training set, and fine-tuning on kept answers."""

import bisect
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import stored_rows
from jaxreflect.methods.parts.terms import Likelihood
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem, Rollout, Row

TUNING = "tuning"  # The role of the fine-tuned rows, and the name of their term.


def current(actor: Actor, steps: Mapping[str, int], repeats: bool = False) -> str:
    """The name of this step's phase, given the length of each. The last never ends, unless they all repeat.

    Its place among them is logged as `phase`.
    """
    ends = list(itertools.accumulate(steps.values()))
    place = min(bisect.bisect_right(ends, actor.step % ends[-1] if repeats else actor.step), len(ends) - 1)
    actor.note("phase", place)
    return list(steps)[place]


def pass_steps(actor: Actor) -> int:
    """The steps that it takes to sample every training problem."""
    return -(-len(actor.problems) // actor.rollout.prompts)


def pass_problems(actor: Actor, step: int) -> list[Problem]:
    """Those of that step of the pass. The last is filled up from the start."""
    size = actor.rollout.prompts
    return [actor.problems[index % len(actor.problems)] for index in range(step * size, (step + 1) * size)]


def for_tuning(actor: Actor, problem: str, context: Sequence[int], tokens: Sequence[int]) -> stored_rows.Stored:
    """A row that only the term `TUNING` trains."""
    row = Row(tuple(context), tuple(tokens), mask=False, masks={TUNING: True}, role=TUNING, notes={"problem": problem})
    return stored_rows.stored(row, actor.step)


@dataclasses.dataclass(frozen=True)
class TuningOptions:
    """The steps of supervised fine-tuning on answers that were kept."""

    tuning_rows: int = option(64, "The kept answers in each step of fine-tuning.", low=1)
    tuning_rate: float = option(1.0, "Multiplies the learning rate in those steps.", low=0)


def tune(actor: Actor, kept: Sequence[stored_rows.Stored], state: Any, options: TuningOptions) -> Collected:
    """A step on answers drawn from `kept`."""
    count = options.tuning_rows if kept else 0
    drawn = actor.rng().choice(len(kept), count, replace=len(kept) < count).tolist()
    rows = [stored_rows.restored(kept[index], group=place) for place, index in enumerate(drawn)]
    return Collected(rows, state, {"tuning/kept": len(kept)}, rate_factor=options.tuning_rate)


def tuning_term() -> Term:
    return Likelihood(name=TUNING, roles=(TUNING,))


def tuning_load(rollout: Rollout, prompt_tokens: int, options: TuningOptions) -> Load:
    return Load(TUNING, options.tuning_rows, 1, prompt_tokens, rollout.max_new_tokens, sampled=False)
