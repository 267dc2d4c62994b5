"""An instruction that is rewritten: its versions as entries, which of them is in use, and trials of one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from jaxreflect.methods import entries
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, store, turn_hooks
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, grouping

PROMPTS = {"memory_prompt": ("memory",)}

_MOST_RETIRED = 1000  # Versions that are kept only as a record.


@dataclasses.dataclass(frozen=True)
class InstructionOptions(helper.HelperOptions, store.SeedingOptions):
    """An instruction that all problems are shown, and the trials that score it."""

    instruction: str = option("", "The first instruction.")
    memory_prompt: str = option("{memory}", "The note that shows the instruction with a problem.")
    trial_problems: int = option(50, "The training problems on which an instruction is scored.", low=0)


def live(memory: Sequence[Entry]) -> list[Entry]:
    """The versions that have been neither refused nor replaced."""
    return [entry for entry in memory if not entry["shelf"] and not entry["details"].get("status")]


def best(versions: Sequence[Entry]) -> Entry:
    """The latest with the highest score. One without a score comes first, since a user may have added it."""
    ranked = sorted(versions, key=lambda entry: np.inf if entry["score"] is None else entry["score"])
    return ranked[-1] if ranked else entries.new_entry("")


def begun(memory: list[Entry], *texts: str) -> list[Entry]:
    """`memory`, with these as its first versions if it has none."""
    memory += [] if live(memory) else [entries.new_entry(text) for text in dict.fromkeys(texts)]
    return memory


def successor(actor: Actor, memory: Sequence[Entry], parent: Entry, text: str, **fields: Any) -> Entry:
    details = {"parent": parent["id"], **fields.pop("details", {})}
    child = entries.new_entry(text, step=actor.step + 1, details=details, **fields)
    return entries.changed(child, id=f"{child['id']}-{len(memory)}")  # A step may write the same text twice.


def update(memory: list[Entry], entry: Entry, score: float | None = None, **details: Any) -> Entry:
    """Changes the stored version of `entry`, and returns that."""
    place = _place(memory, entry)
    scored = {} if score is None else {"score": score}
    memory[place] = entries.changed(memory[place], details={**memory[place]["details"], **details}, **scored)
    return memory[place]


def retire(memory: list[Entry], entry: Entry, status: Literal["refused", "replaced", "pruned"]) -> None:
    update(memory, entry, status=status)


def stored(memory: Sequence[Entry], entry: Entry) -> Entry:
    """The version as it now is in `memory`."""
    return memory[_place(memory, entry)]


def _place(memory: Sequence[Entry], entry: Entry) -> int:
    return next(place for place in reversed(range(len(memory))) if memory[place]["id"] == entry["id"])


def forget_oldest(memory: list[Entry]) -> None:
    retired = [place for place, entry in enumerate(memory) if entry["details"].get("status")]
    for place in reversed(retired[:-_MOST_RETIRED]):
        del memory[place]


def text_of(entry: Entry) -> str:
    """With its worked example, if it has one."""
    return "\n\n".join(filter(None, [entry["text"], str(entry["details"].get("example", ""))]))


def attempt(
    actor: Actor, problems: Sequence[Problem], n: int, version: Entry, options: InstructionOptions
) -> list[Group]:
    notes = [helper.note(actor, problem, options.memory_prompt, [text_of(version)], options) for problem in problems]
    if isinstance(options, turn_hooks.PlayOptions):
        return turn_hooks.under_instruction(actor, problems, n, text_of(version), notes, options)
    return actor.attempt(problems, n, notes=notes)


def fixed_problems(actor: Actor, options: InstructionOptions) -> list[Problem]:
    """The first of the training set."""
    return [actor.problems[place] for place in range(min(options.trial_problems, len(actor.problems)))]


def mean_reward(groups: Sequence[Group]) -> float:
    """An attempt without a score counts as 0."""
    return float(np.mean([attempt.verdict.score or 0.0 for attempt in grouping.members(groups)] or [0.0]))


def trial(actor: Actor, problems: Sequence[Problem], version: Entry, options: InstructionOptions) -> list[Group]:
    """One attempt at each problem. All trials draw the same random numbers, so that they differ by more than luck."""
    actor.count("search/trials", 1)
    return attempt(actor.with_fixed_seeds(), problems, 1, version, options)
