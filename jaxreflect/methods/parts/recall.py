"""Finding the entries to show with a problem."""

import dataclasses
import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np

from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, prompts, similarity, store
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Problem

PROMPTS = {"memory_prompt": ("memory",), "rank_prompt": ("memory", "count?")}

_RANK = """A task:
{problem}

Notes from other tasks:
{memory}

Which notes would help most with this task? Reply with the numbers of up to {count}, the most useful first."""
_OVERDRAW = 4  # Entries may repeat a text, so this many times the wanted number are looked at.


@dataclasses.dataclass(frozen=True)
class RecallOptions(similarity.SimilarityOptions, helper.HelperOptions):
    """How many entries a prompt is shown, and how."""

    shown: int = option(3, "The most entries in a prompt.", low=0)
    min_similarity: float = option(0.0, "No entry with a less similar key is shown.")
    memory_prompt: str = option("Notes from earlier tasks:\n{memory}", "The note that shows the entries.")


@dataclasses.dataclass(frozen=True)
class RankingOptions(RecallOptions):
    """Which entries a problem is shown."""

    ranking: Literal["similarity", "model", "neighbours"] = option(
        "similarity", "The most similar entries, the helper's choice among them, or the nearest and its own neighbours."
    )
    ranked: int = option(60, "For ranking=model: how many of the most similar entries the helper sees.", low=1)
    rank_prompt: str = option(_RANK, "For ranking=model: asks for the numbers of the best {count} in {memory}.")


def nearest(
    actor: Actor, memory: Sequence[Entry], queries: Sequence[str], count: int, options: RecallOptions, shelf: str = ""
) -> list[list[Entry]]:
    """The entries of `shelf` with different texts whose keys are most like each query. Of equals, the newer wins."""

    def places() -> list[list[int]]:
        scores = similarity.similarities(queries, [*map(operator.itemgetter("key"), memory)], options)
        if {*map(operator.itemgetter("shelf"), memory)} != {shelf}:
            scores[:, [entry["shelf"] != shelf for entry in memory]] = -np.inf
        return [_best(row, _OVERDRAW * count, options.min_similarity) for row in scores]

    if not (memory and queries and count):
        return [[] for _ in queries]
    with actor.timed("recall"):
        found = [[memory[place] for place in best] for best in actor.once(places)]
    return [_distinct(entries)[:count] for entries in found]


def _best(scores: np.ndarray, count: int, least: float) -> list[int]:
    bar = np.partition(scores, -count)[-count] if count < len(scores) else least
    places = np.flatnonzero(scores >= max(bar, least))[::-1]
    return places[np.argsort(-scores[places], kind="stable")[:count]].tolist()


def _distinct(entries: Sequence[Entry]) -> list[Entry]:
    first: dict[str, Entry] = {}
    for entry in entries:
        first.setdefault(entry["text"], entry)
    return [*first.values()]


def for_problems(
    actor: Actor, memory: Sequence[Entry], problems: Sequence[Problem], options: RankingOptions
) -> list[list[Entry]]:
    """By `ranking`, and only as many as fit into each prompt."""
    count = {"similarity": options.shown, "model": options.ranked, "neighbours": 1}[options.ranking]
    found = nearest(actor, memory, [*map(store.task_of, problems)], count * bool(options.shown), options)
    if options.ranking == "model":
        found = _by_helper(actor, problems, found, options)
    elif options.ranking == "neighbours":
        around = iter(nearest(actor, memory, [best[0]["key"] for best in found if best], options.shown, options))
        found = [_distinct(best + next(around))[: options.shown] if best else [] for best in found]
    return [that_fit(actor, *pair, options) for pair in zip(problems, found, strict=True)]


def _by_helper(
    actor: Actor, problems: Sequence[Problem], found: Sequence[list[Entry]], options: RankingOptions
) -> list[list[Entry]]:
    """The helper is asked only where there is a choice. If it names none, similarity decides."""

    def request(problem: Problem, entries: Sequence[Entry]) -> str:
        lines = [f"{number}. {' '.join(entry['text'].split())}" for number, entry in enumerate(entries, 1)]
        listed = helper.joined(actor, lines, options.evidence_tokens)
        return prompts.request(options.rank_prompt, problem, options, memory=listed, count=str(options.shown))

    asked = [place for place, entries in enumerate(found) if len(entries) > options.shown]
    replies = dict(zip(asked, helper.ask(actor, [request(problems[i], found[i]) for i in asked], options), strict=True))
    named = (helper.numbers_in(replies.get(i, ""), range(1, len(entries) + 1)) for i, entries in enumerate(found))
    return [
        ([entries[n - 1] for n in numbers] or entries)[: options.shown]
        for entries, numbers in zip(found, named, strict=True)
    ]


def that_fit(actor: Actor, problem: Problem, entries: Sequence[Entry], options: RecallOptions) -> list[Entry]:
    room = helper.room_for_notes(actor, problem, options.memory_prompt, options) if entries else 0
    return [entries[place] for place in helper.fitting(actor, [entry["text"] for entry in entries], room)]


def note(actor: Actor, problem: Problem, entries: Sequence[Entry], options: RecallOptions) -> str:
    return helper.note(actor, problem, options.memory_prompt, [entry["text"] for entry in entries], options)


def notes(
    actor: Actor, problems: Sequence[Problem], found: Sequence[Sequence[Entry]], options: RecallOptions
) -> list[str]:
    return [note(actor, *pair, options) for pair in zip(problems, found, strict=True)]
