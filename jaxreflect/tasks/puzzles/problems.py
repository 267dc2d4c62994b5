"""The problems of `puzzles[:TIER][:SPLIT][:OPTION=VALUE...]`."""

import dataclasses
import random
import zlib

from jaxreflect.errors import UserError, unknown
from jaxreflect.options import build, option
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.puzzles import lists, walks
from jaxreflect.tasks.puzzles.rules import AVOID, USE

SPLITS = {"train": 2048, "validation": 1024, "test": 1024}  # With their usual sizes.
TIERS = {
    "easy": {"moves": 3, "depth": 1},
    "medium": {},
    "hard": {"moves": 7, "dead_ends": 4},
    "lists": {"rules": 3},
}
_OF_WALKS = {"moves", "fewest_moves", "dead_ends", "depth", "short", "traps"}


@dataclasses.dataclass(frozen=True)
class Difficulty:
    moves: int = option(4, "Moves in a walk. The model has seen two to seven.", low=2, high=9)
    fewest_moves: int | None = option(None, "Each walk draws its length, from this up to `moves`.", low=2, high=9)
    dead_ends: int = option(1, "Wrong roads at each fork.", low=0, high=4)
    depth: int = option(3, "The most places in a dead end.", low=1, high=4)
    short: int = option(4, "How many times likelier a dead end of one place is than each longer one.", low=1, high=100)
    traps: int = option(
        0, "Words that lie only in dead ends, on every map, so that a note can carry over.", low=0, high=8
    )
    rules: int | None = option(None, "Asks for a list under this many rules, in place of a walk.", low=0, high=5)
    size: int | None = option(None, "Problems in the split; None for its usual number.", low=1, high=1_000_000)


def split_of(puzzle: walks.Map | lists.Listing) -> str:
    """A hash picks it, so that no option or wording can put a puzzle into two."""
    parts = puzzle.roads if isinstance(puzzle, walks.Map) else puzzle.words
    digit = zlib.crc32(" ".join(sorted(map(str, parts))).encode()) % 10
    return {0: "test", 1: "validation"}.get(digit, "train")


def held_out(spec: str) -> str:
    kept = [part for part in spec.split(":") if part and part not in SPLITS and not part.startswith("size=")]
    return ":".join(["puzzles", *kept, "test"])


def problems(spec: str, default_split: str) -> list[Problem]:
    """`spec` is what follows `puzzles:`."""
    split, difficulty = _parse(spec, default_split)
    rng, found = random.Random(split), list[Problem]()
    while len(found) < (difficulty.size or SPLITS[split]):
        name = f"puzzles:{split}:{len(found)}"
        if difficulty.rules is None:
            fewest = difficulty.fewest_moves
            moves = rng.randint(*sorted((fewest, difficulty.moves))) if fewest else difficulty.moves
            roads = walks.draw(rng, moves, difficulty.dead_ends, difficulty.depth, difficulty.short, difficulty.traps)
            found += [_walk(name, roads, rng)] if split_of(roads) == split else []
        else:
            listing, reply = lists.draw(rng, difficulty.rules)
            found += [_list(name, listing, reply, rng)] if split_of(listing) == split else []
    return found


def _parse(spec: str, split: str) -> tuple[str, Difficulty]:
    tiers, options = [], {}
    for key, equals, value in (part.partition("=") for part in spec.split(":") if part):
        if equals:
            options[key] = value
        elif key in TIERS:
            tiers.append(key)
        elif (split := key) not in SPLITS:
            raise unknown("tier or split of puzzles:", key, (*TIERS, *SPLITS))
    if len(tiers) > 1:
        raise UserError(f"puzzles:{spec} names {len(tiers)} tiers. To mix them, give data.train a list of sources.")
    given = {**TIERS[tiers[0] if tiers else "medium"], **options}
    if "rules" in given and (of_walks := given.keys() & _OF_WALKS):
        raise UserError(f"puzzles:{spec} asks for lists, which have no {min(of_walks)}. Leave one of the two out.")
    difficulty = build(Difficulty, given, "puzzles:")
    if "rules" in given and difficulty.rules is None:
        raise UserError(f"puzzles:{spec} asks for lists, so rules needs a number from 0 to 5.")
    return split, difficulty


def _walk(name: str, puzzle: walks.Map, rng: random.Random) -> Problem:
    walk, wording = puzzle.solution(rng), rng.randrange(len(walks.REQUESTS))
    prompt, answer = puzzle.question(wording), walk[-1].destination
    columns = {
        "prompt": prompt,
        "answer": answer,
        "hint": puzzle.hint(walk),
        "paraphrase": puzzle.shuffled(rng).question(wording + 1),
        "rubric": [*map(str, puzzle.rubric(walk))],
        "document": prompt.partition("\n")[0],
        "concepts": [f"Go {puzzle.moves}."],
    }
    return Problem(name, prompt, answer, walks.written(walk, answer), columns, verifier="puzzles")


def _list(name: str, listing: lists.Listing, reply: list[str], rng: random.Random) -> Problem:
    prompt, answer = listing.question(), " ".join(reply)
    reordered = listing._replace(words=tuple(rng.sample(listing.words, len(listing.words))))
    columns = {
        "prompt": prompt,
        "answer": answer,
        "hint": f"Begin with {reply[0]}.",
        "paraphrase": reordered.question(),
        "rubric": [{"criterion": str(rule), "hard": rule.kind not in (USE, AVOID)} for rule in listing.rules],
    }
    return Problem(name, prompt, answer, lists.written(reply), columns, verifier="puzzles")
