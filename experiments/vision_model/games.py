"""Chats that teach `lab-vision` the formats of sc_captioner, grpo_csv and vision_zero, played with some mistakes."""

import random
from collections.abc import Iterator
from typing import Any

from jaxreflect import images
from jaxreflect.configs._vision_papers import KEYS
from jaxreflect.tasks.environments import frame_search, spy
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.lab.prompts import CONCLUDE, RECHECK
from jaxreflect.tasks.problem import Level, Problem
from jaxreflect.tasks.vision import drawing, wording

Chat = list[dict[str, Any]]

SENTENCES = (
    *(f"<{slash}{tag}>" for tag in ("search", "answer") for slash in ("", "/")),
    *(frame_search.MALFORMED, spy.AS_SPY, spy.AS_CIVILIAN, spy.ASK_VOTER, CONCLUDE, RECHECK),
)


def examples(rng: random.Random) -> Iterator[Chat]:
    while True:
        yield _two_captions(rng)
        yield from _search(rng)
        yield from _game(rng)


def votes(rng: random.Random, lapses: float) -> Iterator[Chat]:
    """A drill on one picture, in which each player in turn gives the false clue."""
    game, seed = spy.Spy(**KEYS["vision_zero"]["env.options"]), rng.random()
    for liar in range(spy.PLAYERS):
        step = _begin(game, random.Random(seed))
        for seat in range(spy.PLAYERS):
            step = game.step(game.scenes[seat == liar][0].colour)
        yield _chat(step.observation, str(1 + (rng.randrange(spy.PLAYERS) if rng.random() < lapses else liar)))


def _chat(*texts: str) -> Chat:
    return [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]


def _begin(game: Environment, rng: random.Random) -> Step:
    """On a level that no split has."""
    seed, game.rules = rng.randrange(10**8, 10**9), ""
    return game.reset(seed, Problem("level", "Level", target=Level(seed)))


def _spoilt(shapes: list[drawing.Shape], rng: random.Random) -> list[drawing.Shape]:
    """With one shape left out, made up, or in another colour."""
    place, [made_up] = rng.randrange(len(shapes)), drawing.scene(rng, 1)
    choices = [[shapes[place], made_up], [shapes[place]._replace(colour=made_up.colour)], *[[]] * (len(shapes) > 1)]
    return [*shapes[:place], *rng.choice(choices), *shapes[place + 1 :]]


def _two_captions(rng: random.Random) -> Chat:
    """The second mostly repeats the first. The first is only shown, so that it does not teach bad captions."""
    shapes = drawing.scene(rng, rng.randint(1, 3))
    first = _spoilt(shapes, rng) if rng.random() < 0.6 else shapes
    [second] = rng.choices([first, shapes, _spoilt(first, rng)], [5, 4, 1])
    question = images.image(drawing.draw(shapes, 32)) + wording.CAPTION
    chat = _chat(question, drawing.caption(first), RECHECK, drawing.caption(second))
    chat[1]["weight"] = 0
    return chat


def _search(rng: random.Random) -> Iterator[Chat]:
    """An episode that often guesses or looks in the wrong frame, and an answer from what it found."""
    game = frame_search.FrameSearch(**KEYS["grpo_csv"]["env.options"], grey=rng.random() < 0.5)
    step = _begin(game, rng)
    texts, found, has_found = [f"{game.instructions(0)}\n\n{step.observation}"], list[str](), False

    def answer(knows: bool) -> str:
        return f"<answer>{game.colour if knows else rng.choice(wording.COLOURS)}</answer>"

    while not has_found and len(found) < 2 and rng.random() < 0.6:
        frame = game.marked if rng.random() < 0.5 else rng.randrange(frame_search.DRAWN_FRAMES)
        search, has_found = f"<search>{frame + 1}</search>", frame == game.marked
        found.append(game.step(search).observation)
        texts += [search, found[-1]]
    yield _chat(*texts, answer(has_found or not game.grey))
    if found:
        yield _chat("\n\n".join([game.instructions(0), "\n".join(found), CONCLUDE]), answer(has_found))


def _game(rng: random.Random) -> Iterator[Chat]:
    """One player's clue, and the vote. Civilians sometimes err, and the spy sometimes repeats what it has heard."""
    game = spy.Spy(**KEYS["vision_zero"]["env.options"])
    step = _begin(game, rng)
    shown = rng.choice([game.spy, rng.randrange(spy.PLAYERS)])
    true, changed = (scene[0].colour for scene in game.scenes)
    for seat in range(spy.PLAYERS):
        if seat == game.spy:
            clue = game.clues[-1] if game.clues and rng.random() < 0.25 else changed
        else:
            clue = rng.choice(wording.COLOURS) if rng.random() < 0.15 else true
        if seat == shown:
            yield _chat(step.observation, clue)
        step = game.step(clue)
    odd = [seat for seat, clue in enumerate(game.clues) if clue != true]
    named = rng.choice(odd if odd and rng.random() < 0.85 else range(spy.PLAYERS))
    yield _chat(step.observation, spy.UNSURE if rng.random() < (0.1 if odd else 0.5) else str(named + 1))
