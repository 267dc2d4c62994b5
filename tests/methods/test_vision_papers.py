"""The papers on images, against worked examples. Their environments are in tests/tasks/environments."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from PIL import Image

from jaxreflect import UserError, images
from jaxreflect.engine.terms import TokenValues, token_weights
from jaxreflect.methods import Problem, Rollout
from jaxreflect.methods.parts import captions
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout.world import EnvConfig, World
from jaxreflect.tasks.environments.serving import BUILT_IN
from jaxreflect.tasks.problem import Level
from tests.guard.scripted import InProcess
from tests.helpers import keys_of, load, scripted

close = functools.partial(assert_allclose, atol=1e-4)
TAGS = [images.image(Image.new("RGB", (8, 8), colour)) for colour in ("red", "green", "blue", "yellow")]
KEYS = images.keys_in("".join(TAGS))
CAPTION = Problem("p", f"{TAGS[0]}Describe it.", "a red circle, a blue square")


@functools.cache
def tokenizer():
    return load("tiny-vision").tokenizer


def seeing(*calls, **options):
    actor = scripted(*calls, **{"group_size": len(calls[0]), **options})
    return dataclasses.replace(actor, model=dataclasses.replace(actor.model, tokenizer=tokenizer()))


@pytest.fixture
def world(monkeypatch):
    monkeypatch.setattr("jaxreflect.rollout.world.Pool", InProcess)
    return lambda name, **options: World(EnvConfig(name, options, rules=""), ())


@pytest.mark.parametrize(
    ("replies", "expected"), [(["4", "567"], [1.2910, -0.6455]), (["444", "5"], [0.6455, -1.2910])]
)
def test_reinforce_pp_standardises_over_the_tokens_of_all_problems(replies, expected):
    """With its stop token, a reply has 2 or 4 tokens."""
    problems = [Problem("a", "?", replies[0]), Problem("b", "??", "0")]
    rows = METHODS["reinforce_pp"](advantage_eps=0).collect(scripted(replies, group_size=1), problems, None).rows
    close([row.advantages for row in rows], expected)


def test_reinforce_pp_pays_one_think_block_and_charges_for_chinese_and_for_not_ending():
    replies = ["<think>a</think>4", "4", "<think>a</think><think>b</think>4", "四5", "<think>a</think>4..."]
    rows = METHODS["reinforce_pp"]().collect(scripted(replies, group_size=5), [Problem("p", "?", "4")], None).rows
    close([row.reward for row in rows], [2, 1, 1, -0.05, -0.1])


@pytest.mark.parametrize("options", [{"leave_one_out": True}, {"refills": 1}, {"advantage_scale": "group"}])
def test_reinforce_pp_refuses_what_needs_groups(options):
    with pytest.raises(UserError, match="compares the replies of a group"):
        METHODS["reinforce_pp"](**options)


def sigmoid_reward(logit):
    return 1 / (1 + np.exp(-logit)) - 0.5


@pytest.fixture
def close_words(tmp_path):
    """A similarity of 0.2 between different words, but for two that mean the same."""
    source = (
        "def alike(a, texts):\n    return [1 if a == b else 0.8 if {a, b} == {'box', 'square'} else 0.2 for b in texts]"
    )
    (tmp_path / "words.py").write_text(source)
    return captions.CaptionOptions(similarity=f"{tmp_path / 'words.py'}:alike")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("circle, dog", "circle, square", 0.4002),
        ("circle", "circle", -0.2311),
        ("circle, square", "circle", -0.2408),
        ("circle", "circle, dog", sigmoid_reward(2 * -0.35 - 0.25)),
        ("circle", "circle, ant, bee, cat, dog", sigmoid_reward(2 * -0.35 - 0.75)),
        ("green circle", "A red circle.", sigmoid_reward(0.15)),
        ("red circle", "circle", sigmoid_reward(-0.15)),
        ("circle and square", "circle and box", 0),
    ],
)
def test_sc_captioner_rewards_the_change(before, after, expected, close_words):
    close(captions.revision_reward(before, after, CAPTION.answer, close_words), expected)


def test_sc_captioner_takes_a_parser_and_refuses_a_reference_without_objects(tmp_path):
    (tmp_path / "nouns.py").write_text(
        "def parse(text):\n    return {word: [] for word in text.split() if word.istitle()}"
    )
    method = METHODS["sc_captioner"](parser=f"{tmp_path / 'nouns.py'}:parse")
    close(captions.revision_reward("it is", "a Dog is", "the Dog barks", method), sigmoid_reward(2 * 0.45 + 0.25))
    with pytest.raises(UserError, match=r"p: method\.parser finds no object"):
        method.check(seeing([""], max_new_tokens=8), CAPTION)


def test_sc_captioner_reinforces_both_captions_without_a_baseline_and_holds_only_the_first():
    method, actor = METHODS["sc_captioner"](), seeing(["circle", "circle"], ["circle, square", "circle"])
    collected = method.collect(actor, [CAPTION], None)
    rows, mended, unchanged = collected.rows, sigmoid_reward(2 * 0.45 + 0.25), -0.2311
    assert [row.role for row in rows] == ["attempt", "retry"] * 2
    assert all(keys_of(row.context) == KEYS[:1] for row in rows)
    assert (collected.metrics["revision/improved"], collected.metrics["revision/unchanged"]) == (0.5, 0.5)

    def padded(arrays):
        return np.stack([np.pad(array, (0, 16 - len(array))) for array in arrays])

    def loss(logprobs):
        mask, advantages = padded([row.covered for row in rows]), padded([row.spread(row.advantages) for row in rows])
        values = TokenValues(logprobs, logprobs, logprobs, jnp.full((4, 16), -3.0), advantages, mask, {}, mask, {})
        terms = method.terms(actor.rollout)
        return sum((padded(token_weights(term, rows, 0)) * term.loss(values)).sum() for term in terms)

    gradient, kl = jax.grad(loss)(-jnp.ones((4, 16))), 0.05 * (-1 - -3)
    close(2 * gradient[:, 0], [kl - mended, -mended, kl - unchanged, -unchanged])  # A mean over two chats.


def test_grpo_csv_pays_an_answer_that_the_searched_frames_alone_give_again(world):
    search, right, wrong = "<search>2</search>", "<answer>4</answer>", "<answer>5</answer>"
    first, second = [search, search, search, "Hm.", right], [right, right, wrong, wrong]
    actor = seeing(first, second, [right, wrong], turn_tokens=24, max_new_tokens=400, verifier="math")
    actor = dataclasses.replace(actor, world=world("frame_search", preview=1))
    problems = actor.world.opened([Problem("p", f"{''.join(TAGS)}How many?", "4")])
    rows = METHODS["grpo_csv"]().collect(actor, problems, None).rows

    close([row.reward for row in rows], [2, 1.5, 1, 0, 1.5])  # The last is right, and never searched.
    close([row.advantages for row in rows], np.array([2, 1.5, 1, 0, 1.5]) - 1.2)
    assert actor.noted["complete"] == 0.2 and not actor.model.script
    assert images.keys_in(actor.model.seen[1][0]) == [KEYS[2], KEYS[1]]
    for again in actor.model.seen[2]:
        assert images.keys_in(again) == [KEYS[1]] and "How many?" in again and search not in again


def test_grpo_csv_has_the_advantages_of_the_worked_example(world):
    search, right, wrong = "<search>2</search>", "<answer>4</answer>", "<answer>5</answer>"
    calls = [search, search, search, "Hm."], [right, right, wrong, wrong], [right, wrong]
    actor = dataclasses.replace(seeing(*calls, turn_tokens=24, verifier="math"), world=world("frame_search"))
    rows = METHODS["grpo_csv"]().collect(actor, actor.world.opened([Problem("p", f"{TAGS[0] * 2}?", "4")]), None).rows
    close([row.advantages for row in rows], [0.875, 0.375, -0.125, -1.125])


def spy_step(world, step, state=None):
    """The first player is the spy. It gets six votes, and the next two get one each. One more vote abstains."""
    game = world("spy", rounds=1, side=8)
    problem = Problem("p", TAGS[0] + TAGS[1], target=None)
    seeded = (dataclasses.replace(problem, prompt=f"{problem.prompt}{number}") for number in range(99))
    problem = next(it for it in seeded if KEYS[1] in game.opened([it], self_play=True)[0].question)
    calls = ["a"], ["b"], ["c"], ["d"], ["1"], [*"1111123", "unsure"]
    actor = seeing(*calls, group_size=9, history=0, turn_tokens=8, step=step)
    return METHODS["vision_zero"]().collect(dataclasses.replace(actor, world=game), [problem], state)


def test_vision_zero_pays_clues_by_the_votes_against_a_baseline_for_each_role(world):
    collected = spy_step(world, step=1)
    clues = [row for row in collected.rows if row.covered.any()]
    assert [(row.role, keys_of(row.context)) for row in clues] == [("spy", [KEYS[1]]), *[("civilian", [KEYS[0]])] * 3]
    close([row.reward for row in clues], [-0.5333, 0.1444, 0.1444, 0.2444])
    close([row.spread(row.advantages)[0] for row in clues], [-0.48, 0.1267, 0.1267, 0.2267])
    close(spy_step(world, 1, collected.state).state["spy"], -0.05333 * 1.9)


def test_vision_zero_trains_the_votes_at_other_steps(world):
    votes = [row for row in spy_step(world, step=2).rows if row.covered.any()]
    rewards = np.array([1] * 6 + [-1, -1, -0.5])
    assert {row.role for row in votes} == {"attempt"} and len({row.context for row in votes}) == 1
    assert keys_of(votes[0].context) == [KEYS[0]] and "1: a\n2: b\n3: c\n4: d" in tokenizer().decode(votes[0].context)
    close([row.reward for row in votes], rewards)
    assert_allclose([row.advantages for row in votes], (rewards - rewards.mean()) / rewards.std(), atol=1e-3)


def test_vision_zero_says_why_no_game_came_to_its_vote(world):
    actor = seeing(*[["a"]] * 4, group_size=2, history=0, max_turns=1, turn_tokens=8)
    with pytest.raises(UserError, match=r"Raise rollout\.max_turns"):
        level = Problem("level", "Level", target=Level(0))
        METHODS["vision_zero"]().collect(dataclasses.replace(actor, world=world("spy", side=8)), [level], None)


@pytest.mark.parametrize(
    ("name", "rollout", "advice"),
    [
        ("doors", {"history": 0}, "env.name=spy"),
        ("spy", {}, "history=0"),
        ("spy", {"history": 0, "group_size": 1}, "2"),
    ],
)
def test_vision_zero_refuses_another_setting(name, rollout, advice):
    with pytest.raises(UserError, match=advice):
        METHODS["vision_zero"]().check_environment(Rollout(**rollout), BUILT_IN[name])
