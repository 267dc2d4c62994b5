"""Short exercises in single skills, which whole conversations ask for too seldom to teach them in time."""

import itertools

from writer import Turns, Writer

from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import walks
from jaxreflect.tasks.puzzles.rules import AVOID, USE, WORDS, Rule
from jaxreflect.tasks.puzzles.walks import Map, Road


def repeating(writer: Writer) -> Turns:
    """A few roads, and then the same ones twice more in other orders."""
    words = writer.rng.sample(WORDS, 2 * writer.rng.randint(2, 5))
    roads = [f" {Road(*pair)}" for pair in zip(words[::2], words[1::2], strict=True)]
    return ["".join(roads), "".join(writer.rng.sample(roads, len(roads)) + writer.rng.sample(roads, len(roads)))]


def following(writer: Writer) -> Turns:
    """A map without forks."""
    places = writer.rng.sample(WORDS, writer.rng.randint(3, 6))
    walk = [Road(*pair) for pair in itertools.pairwise(places)]
    return [
        writer.question(Map(tuple(walk), places[0], len(walk)).shuffled(writer.rng)),
        walks.written(walk, places[-1]),
    ]


def guided(writer: Writer) -> Turns:
    """A map without dead ends, on which notes decide every move."""
    rng = writer.rng
    moves, width = rng.choice(((1, 3), (2, 2), (2, 2), (3, 2)))
    words = rng.sample(WORDS, 1 + moves * width)
    stages = [words[:1], *(words[1 + step * width :][:width] for step in range(moves))]
    roads = [Road(*pair) for here, there in itertools.pairwise(stages) for pair in itertools.product(here, there)]
    puzzle, named = Map(tuple(roads), words[0], moves).shuffled(rng), {USE: list[str](), AVOID: list[str]()}
    for chosen, *others in stages[1:]:
        kind = rng.choice((USE, AVOID))
        named[kind] += [chosen] if kind == USE else others
    notes = [Rule(kind, tuple(rng.sample(places, len(places)))) for kind, places in named.items() if places]
    notes = [Rule(note.kind, (place,)) for note in notes for place in note.words] if writer.happens(0.6) else notes
    opening = rng.choice(("", "", f"{prompts.WRONG} ", f"Step {rng.randint(1, 3)} is wrong. "))
    hint = opening + rng.choice((" ", "\n")).join(map(str, rng.sample(notes, len(notes))))
    return [f"{writer.question(puzzle)}\n\n{prompts.HINT.format(hint=hint)}", writer.attempt(puzzle, hint).text]


def numbering(writer: Writer) -> Turns:
    """Says which step each move of a walk was. Without this, the model finds a dead end but not its step's number."""
    attempt = writer.any_attempt(writer.map(longest=5))
    numbered = [f" {road} {number}" for number, road in enumerate(attempt.walk, 1)]
    writer.rng.shuffle(numbered)
    return [writer.question(attempt.puzzle), attempt.text, "Mark each step.", "".join(numbered)]


def heading_for(writer: Writer) -> Turns:
    """A map on which every branch is long enough, so that only the given answer decides the way."""
    moves, words = writer.rng.choice((2, 2, 3, 3, 4)), iter(writer.rng.sample(WORDS, len(WORDS)))
    places = [next(words) for _ in range(moves + 1)]
    walk = [Road(*pair) for pair in itertools.pairwise(places)]
    roads = [*walk]
    for step in range(max(moves - 3, 0), moves):
        branch = [places[step], *itertools.islice(words, moves - step)]
        roads += [Road(*pair) for pair in itertools.pairwise(branch)]
    question = writer.question(Map(tuple(roads), places[0], moves).shuffled(writer.rng))
    return [f"{question}\n\n{prompts.ANSWER.format(answer=places[-1])}", walks.written(walk, places[-1])]
