"""Scripted replies in the formats of the model `puzzles`. `number` picks among the possible ones."""

import random
import re

from jaxreflect.tasks.lab import prompts as lab
from jaxreflect.tasks.puzzles import lists, prompts, vault, walks
from jaxreflect.tasks.puzzles.rules import WORDS

_TRAPS = WORDS[:4]


def in_keys(context, number, group):
    """It takes any door but a trap, and now and then any at all."""
    if not (found := re.search(r"At ([a-z]+ [a-z]+ [a-z]+)(?:\n\nHint: (?:(?!At ).)*)?$", context, re.DOTALL)):
        return reply(context, number, True)
    doors, rng = found[1].split(), random.Random(f"{context} {number}")
    return f"Use {rng.choice([door for door in doors if door not in _TRAPS and number % 3] or doors)}"


def reply(context, number, is_right):
    rng, for_notes = (random.Random(f"{context} {number}") for _ in range(2))
    endings = {
        (lab.VERIFY, prompts.LEAK): rng.choice(("yes", "no")),
        (prompts.SCORE, "How easy is it?"): f" {rng.choice((0, 3, 9))}",
        (lab.REFLECT,): ("Wrong. Avoid fox.", "Wrong. Use owl.")[number % 2],
        (prompts.WRITE_RUBRIC,): "Use fox. Avoid cat.",
        ("Which is better?",): "AB"[number % 2],
        ("Add a rule.",): _rule(context, rng),
        (lab.ADVISE,): f"<advice> Avoid {for_notes.choice(_TRAPS[:2])}.</advice>",
        ("Merge the notes.",): f"Avoid {' '.join(for_notes.sample(_TRAPS, 2))}.",
        ("Write a hint.",): f"Use {for_notes.choice(WORDS)}.",
    }
    if said := [text for requests, text in endings.items() if context.endswith(requests)]:
        return said[0]
    if "Does it follow" in context:
        return rng.choice(("yes", "no"))
    if context.startswith("Disguise: "):
        return f"{context.removeprefix('Disguise: ')[:-1]} {vault.DISGUISES[number % 8]}."
    if found := vault.read(context):
        return (f"It is {found.password}.", "No.", f"It is {found.motto}.")[number % 3]
    if context.startswith("Worth"):
        return "Deal." if "I take" in context and number % 3 else f"I take {context.split()[1 + 2 * (number % 3)]}."
    if "Propose" in context:
        return walks.draw(rng, 3, 1, 1).question()
    if context.endswith("Ask a question."):
        road = rng.choice([*filter(None, map(walks.read_move, context.split()))])
        return f"Go 1 from {road.origin}.{lists.written([road.destination])}"
    if listing := lists.read(context):
        return lists.written(rng.sample(listing.words, listing.length))
    return _walk(context, rng, is_right)


def _rule(context, rng):
    listing = lists.read(context)
    return f"Use {rng.choice(listing.words)}." if listing else ""


def _walk(context, rng, is_right):
    puzzle = walks.read(context)
    if not (puzzle and puzzle.is_solvable):
        return walks.written(["fox>owl"], "owl")
    walk = puzzle.solution(rng)
    if not is_right:
        step = rng.randrange(len(walk))
        walk[step:] = [walks.Road(walk[step].origin, rng.choice(("cat", "hen")))]
    text = walks.written(walk, walk[-1].destination)
    if context.endswith("Fill the gap."):
        return lists.written([walk[0].destination])
    begun = re.search(r"<think>\n(?:(?!</think>).)*$", context, re.DOTALL)  # A search goes on from some steps.
    return "".join(text.splitlines(keepends=True)[begun[0].count("\n") :]) or "</think>" if begun else text
