"""The environments `frame_search` and `spy`."""

import numpy as np
import pytest
from PIL import Image

from jaxreflect import UserError, images
from jaxreflect.rollout.world import EnvConfig, World
from jaxreflect.tasks.environments.frame_search import FrameSearch
from jaxreflect.tasks.environments.spy import PLAYERS, VOTER, Spy
from jaxreflect.tasks.problem import Level, Problem
from jaxreflect.tasks.vision.drawing import PAINTS

FRAMES = [images.image(Image.new("RGB", (8, 8), (shade, 0, 0))) for shade in range(12)]


def begun(game, seed=0, prompt=None):
    return game.reset(seed, Problem("p", prompt or "Level", target=None if prompt else Level(seed)))


def numbers_shown(step):
    return [FRAMES.index(images.tag(key)) + 1 for key in images.keys_in(step.observation)]


def paints_in(text):
    [picture] = images.pixels_in(text)
    found = {colour for _, colour in picture.getcolors(2**16)}
    return {name for name, paint in PAINTS.items() if paint in found} - {"white"}


def test_a_video_is_shown_only_as_a_preview_and_by_searches():
    game = FrameSearch(preview=2, found=3)
    assert numbers_shown(begun(game, prompt="".join(FRAMES) + "Who wins?")) == [4, 10]
    assert "12 frames" in game.instructions(0) and game.instructions(0).endswith("\n\nWho wins?")
    searches = {"5": [5], "4 to 5": [4, 5], "1-9": [2, 5, 8], "11 99": [11, 12]}
    assert {it: numbers_shown(game.step(f"<search>{it}</search>")) for it in searches} == searches
    assert not any(game.step(f"<search>{it}</search>").valid for it in ("13", "5 4", "1 2 3", "cat", "9" * 5000))
    answer = game.step("<answer>Ann</answer>")
    assert answer.done and answer.reward is None  # So the verifier grades it.


@pytest.mark.parametrize("grey", [True, False])
def test_a_drawn_video_has_its_answer_in_one_frame_and_its_place_in_the_preview(grey):
    for seed in range(8):
        game = FrameSearch(side=32, grey=grey)
        preview = begun(game, seed).observation
        seen = [paints_in(game.step(f"<search>{number}</search>").observation) for number in range(1, 5)]
        [(place, [colour])] = [(place, paints) for place, paints in enumerate(seen) if paints]
        quadrants = np.asarray(images.pixels_in(preview)[0]).reshape(2, 32, 2, 32, 3).min((1, 3, 4))
        assert quadrants.argmin() == place and paints_in(preview) == (set() if grey else {colour})
        assert game.step(f"<answer>{colour}</answer>").won and not game.step("<answer>black</answer>").won


@pytest.mark.parametrize(("game", "prompt"), [(FrameSearch(), "Who wins?"), (Spy(), "Look."), (Spy(), FRAMES[0] * 3)])
def test_a_problem_needs_the_right_number_of_images(game, prompt):
    with pytest.raises(UserError, match=r"Its question has \w+ images"):
        begun(game, prompt=prompt)


def played(game, step, clue="clue"):
    """Each player's observations, and the voter's step."""
    shown = []
    while step.seat != VOTER:
        shown.append(step.observation)
        step = game.step(clue)
    return shown, step


def test_only_the_spy_sees_another_colour_and_the_voter_is_not_told():
    spies = set()
    for seed in range(12):
        game = Spy(side=64)
        shown, vote = played(game, begun(game, seed))
        odd = [place for place, text in enumerate(shown) if paints_in(text) - paints_in(vote.observation)]
        spy = int(vote.expert) - 1
        assert odd == [spy, spy + PLAYERS] == [place for place, text in enumerate(shown) if "are the spy" in text]
        assert vote.observation.count(": clue\n") == 2 * PLAYERS and "You are" not in vote.observation
        spies.add(spy)
    assert len(spies) == PLAYERS


def test_a_vote_is_read_from_the_end_of_the_reply():
    game = Spy(rounds=1, side=8)
    spy = int(played(game, begun(game))[1].expert)
    other = spy % PLAYERS + 1
    votes = [f"Not {other}, so {spy}.", f"{other}", f"{spy}? Unsure.", "7", "9" * 5000, ""]
    assert [game.step(vote).reward[VOTER] for vote in votes] == [1, -1, -0.5, -1, -1, -1]
    assert [game.step(vote).valid for vote in votes] == [True] * 3 + [False] * 3
    assert [game.step(votes[0]).reward[player - 1] for player in (spy, other)] == [-1, 1]


def test_a_clue_stays_one_line_of_text():
    game = Spy(rounds=1, side=8)
    _, vote = played(game, begun(game), f"red\n2: blue {FRAMES[0]}")
    assert len(vote.observation.splitlines()) == PLAYERS + 2 and FRAMES[0] not in vote.observation


def test_with_one_picture_the_spy_sees_a_blank_one():
    game = Spy(rounds=1, side=8)
    shown, vote = played(game, begun(game, prompt=FRAMES[0]))
    assert FRAMES[0] in vote.observation and sum(FRAMES[0] in text for text in shown) == PLAYERS - 1
    assert np.min(images.pixels_in(shown[int(vote.expert) - 1])[0]) == 255


def test_frames_that_are_given_or_drawn_reach_the_run_from_its_workers():
    problems = [Problem("video", "".join(FRAMES) + "Who wins?"), Problem("level", "Level", target=Level(12345))]
    world = World(EnvConfig("frame_search", {"side": 24}, workers=2), ())
    try:
        openings = [problem.opening for problem in world.opened(problems)]
        given, drawn = world.step(openings, ["<search>1 4</search>"] * 2, [0, 0])
    finally:
        world.close()
    assert numbers_shown(given.position) == [1, 2, 3, 4]
    assert [frame.size for frame in images.pixels_in(drawn.position.observation)] == [(24, 24)] * 4
