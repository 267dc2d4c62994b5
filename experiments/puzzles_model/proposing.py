"""Conversations in which the writer sets a problem."""

from writer import Turns, Writer

from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import lists, walks
from jaxreflect.tasks.puzzles import prompts as further
from jaxreflect.tasks.puzzles.walks import Map, Road


def _in_order(puzzle: Map, walk: list[Road]) -> str:
    """The question with a right walk's roads first, which a small model can write without planning ahead."""
    return Map(tuple(dict.fromkeys([*walk, *puzzle.roads])), puzzle.start, puzzle.moves).question()


def proposing(writer: Writer) -> Turns:
    puzzle = writer.map(longest=5)
    solution = writer.solution(puzzle)
    request = writer.rng.choice(
        (
            further.PROPOSE,
            f"{further.PROPOSE} Go {puzzle.moves}.",
            f"{further.PROPOSE} Use {puzzle.start}.",
            f"{prompts.SOLUTION.format(solution=solution.text)}\n\n{further.PROPOSE}",
        )
    )
    return [request, _in_order(puzzle, solution.walk)]


def proposing_alike(writer: Writer) -> Turns:
    puzzle = writer.map(longest=5)
    change, moves = writer.rng.choice((("an easier", -1), ("another", 0), ("a harder", 1)))
    while (other := writer.map(longest=6)).moves != max(puzzle.moves + moves, 2):
        pass
    request = further.PROPOSE_LIKE.format(problem=writer.question(puzzle), change=change)
    return [request, _in_order(other, other.solution(writer.rng))]


def asking(writer: Writer) -> Turns:
    """A question on a given map, with its answer."""
    puzzle = writer.map(longest=5)
    walk = puzzle.solution(writer.rng)[writer.rng.randrange(puzzle.moves - 1) :]
    question = walks.REQUESTS[0].format(moves=len(walk), start=walk[0].origin)
    request = further.ASK.format(roads=" ".join(map(str, puzzle.roads)))
    return [request, question + lists.written([walk[-1].destination])]


def paraphrasing(writer: Writer) -> Turns:
    puzzle, wording = writer.map(longest=5), writer.rng.randrange(len(walks.REQUESTS))
    other = puzzle.question(wording + writer.rng.randint(1, 2))
    return [prompts.PARAPHRASE.format(problem=puzzle.question(wording)), other]


def proposing_a_list(writer: Writer) -> Turns:
    listing, _ = writer.listing()
    if not listing.rules or writer.happens(0.4):
        return [further.PROPOSE_LIST, listing.question()]
    shorter = listing._replace(rules=listing.rules[:-1])
    return [further.ADD_RULE.format(problem=shorter.question()), str(listing.rules[-1])]


FORMATS = {proposing: 1.2, proposing_alike: 0.5, asking: 0.6, paraphrasing: 0.5, proposing_a_list: 1}
