"""A bounded store of entries in a method's state: writing to it, and keeping count of their use."""

import dataclasses
import difflib
import logging
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from jaxreflect.methods import entries
from jaxreflect.methods.base import State
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import screening, transcripts
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, hints

logger = logging.getLogger(__name__)

MEMORY = "memory"  # The state's key for the entries, the oldest first.

_EPISODE_CHARACTERS = 2000
_REPEAT_BONUS = 0.1  # To the score of an entry that is written again.


@dataclasses.dataclass(frozen=True)
class SeedingOptions:
    """The memory that a run begins with."""

    memory_from: str | None = option(None, "A file of entries, a run directory or an export. Default: an empty memory.")


@dataclasses.dataclass(frozen=True)
class StoreOptions(screening.ScreenOptions, SeedingOptions):
    """Which entries a store takes, and which it drops when it is full."""

    store_size: int = option(4096, "The most entries in the store.", low=1)
    admission: Literal["all", "novel", "screened"] = option(
        "all", "Take every entry, only those unlike the stored ones, or only those that pass a screen for forgeries."
    )
    same_above: float = option(0.85, "For admission=novel: the difflib ratio above which two are one.", low=0, high=1)
    eviction: Literal["oldest", "lowest"] = option(
        "oldest", "A full store drops its oldest entry, or its worst if the new one is better."
    )


def task_of(problem: Problem) -> str:
    """What sets it apart: its first observation, or its question if that is all."""
    return (problem.opening and problem.opening.observation) or (problem.opening_of or problem).question


def after(actor: Actor, attempt: Graded, text: str, **fields: Any) -> Entry:
    """An entry that this attempt has led to. By default it is found by the attempt's task."""
    episode = f"{task_of(attempt.problem)}\n{transcripts.transcript(actor, attempt)}"
    origin = {"step": actor.step + 1, "problem": attempt.problem.id, "key": task_of(attempt.problem)}
    return entries.new_entry(text, **origin | fields, episode=hints.shortened(episode, _EPISODE_CHARACTERS))


def worth(entry: Entry) -> float:
    """Its score, or else its rate of success with one success and one failure added."""
    return (entry["successes"] + 1) / (entry["uses"] + 2) if entry["score"] is None else entry["score"]


def are_alike(first: str, second: str, least: float) -> bool:
    matcher = difflib.SequenceMatcher(None, first, second, autojunk=False)
    return all(ratio() >= least for ratio in (matcher.real_quick_ratio, matcher.quick_ratio, matcher.ratio))


def write(actor: Actor, memory: list[Entry], new: Iterable[Entry], options: StoreOptions, size: int = 0) -> None:
    """Offers entries of one shelf to `memory`, which it changes. That shelf holds `size`, or else `store_size`."""
    size, offered = size or options.store_size, [entry for entry in new if entry["text"]]
    known = {entry["id"] for entry in memory} if offered else set()
    for entry in offered:
        is_admitted = entry["id"] not in known and _passes(memory, entry, options)
        if is_admitted and options.eviction == "lowest" and len(shelf := _shelf(memory, entry)) >= size:
            worst = min(shelf, key=lambda place: worth(memory[place]))
            if is_admitted := worth(entry) > worth(memory[worst]):
                del memory[worst]
        if is_admitted:
            memory.append(entry)
            known.add(entry["id"])
        actor.note("memory/admitted", is_admitted)
    if offered and len(memory) > size:
        shelf = _shelf(memory, offered[0])
        if options.eviction == "lowest":  # A loaded memory may be larger than the store.
            shelf.sort(key=lambda place: worth(memory[place]))
        for place in sorted(shelf[:-size], reverse=True):
            del memory[place]


def _shelf(memory: Sequence[Entry], like: Entry) -> list[int]:
    return [place for place, entry in enumerate(memory) if entry["shelf"] == like["shelf"]]


def _passes(memory: list[Entry], entry: Entry, options: StoreOptions) -> bool:
    if options.admission == "screened":
        return not screening.refuses(entry, memory, options)
    for place in _shelf(memory, entry) if options.admission == "novel" else ():
        if are_alike(memory[place]["text"], entry["text"], options.same_above):
            memory[place] = entries.changed(memory[place], score=worth(memory[place]) + _REPEAT_BONUS)
            return False
    return True


def record_use(actor: Actor, memory: list[Entry], uses: Iterable[tuple[Iterable[Entry], Iterable[Graded]]]) -> None:
    """Counts the scored attempts that were shown each entry."""
    outcomes: dict[str, list[bool]] = {}
    for shown, attempts in uses:
        names = {entry["id"] for entry in shown}
        scored = [attempt.verdict for attempt in attempts if attempt.verdict.score is not None]
        actor.note("memory/shown", *[len(names)] * len(scored))
        for name in names:
            outcomes.setdefault(name, []).extend(verdict.correct for verdict in scored)
    for place, entry in enumerate(memory if outcomes else ()):
        if results := outcomes.get(entry["id"]):
            counts = {"uses": entry["uses"] + len(results), "successes": entry["successes"] + sum(results)}
            memory[place] = entries.changed(entry, **counts)


def first_state(actor: Actor, options: SeedingOptions) -> State:
    """Loaded entries count as from a file, whatever they say. A screen reads them as it does any other."""
    if not options.memory_from:
        return {MEMORY: []}
    loaded = actor.once(lambda: entries.load(str(options.memory_from)))
    screen = options if isinstance(options, StoreOptions) and options.admission == "screened" else None
    memory = list[Entry]()
    for entry in (entries.changed(entry, source=entries.LOADED) for entry in loaded):
        if not (screen and screening.refuses(entry, memory, screen)):
            memory.append(entry)
    if refused := len(loaded) - len(memory):
        logger.warning("The screen has refused %d of the %d entries in %s", refused, len(loaded), options.memory_from)
    return {MEMORY: memory}
