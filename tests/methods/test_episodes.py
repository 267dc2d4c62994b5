"""Episodes: their sequences, their limits, their cache, and environments that fail."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreflect import UserError
from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.methods import GRPO, Actor, Rollout
from jaxreflect.rollout.episodes import turn_rows
from jaxreflect.rollout.world import EnvConfig, World
from jaxreflect.run.settings import resolve
from jaxreflect.run.trainer import Trainer
from jaxreflect.tasks.data import load_problems
from jaxreflect.tasks.verifiers import load_verifier, pool
from tests.helpers import ONE_DEVICE, tiny_model
from tests.methods.playing import FILE, OPENING, player, step, world
from tests.methods.reflecting import shown, taught_text


def test_an_episode_is_one_sequence_whose_observations_get_no_loss():
    collected, actor = step(GRPO(advantage_scale="none"), ["b 1", "x"], ["w 2"])
    won, lost = collected.rows
    assert shown(won.context + won.tokens) == f"{OPENING}b 1<|end|><|user|>b<|end|><|assistant|>w 2<|end|>"
    assert taught_text(won) == "b 1<|end|>w 2<|end|>" and (won.reward, won.advantages) == (3, 1.5)
    assert (won.notes["correct"], lost.notes["correct"], actor.noted["env/turns"]) == (True, False, 3)


def test_a_row_for_each_turn_sees_only_the_latest_turns():
    actor, problems = player(["b"], ["c"], ["w 1"], history=1)
    rows = turn_rows(actor.attempt(problems, notes=["Mind."])[0].members[0], "attempt", 0, [1, 2, 3])
    assert (
        shown(rows[2].context) == "<|user|>Go.\n\nb\n\nMind.<|end|><|assistant|>c<|end|><|user|>c<|end|><|assistant|>"
    )
    assert [(shown(row.tokens)[0], row.advantages, row.reward) for row in rows] == [
        ("b", 1, 1),
        ("c", 2, 1),
        ("w", 3, 1),
    ]


def test_a_limit_ends_an_episode_with_its_reason():
    collected, actor = step(GRPO(), ["b 1", "c" * 15, "w"], ["b"], max_turns=2, max_new_tokens=40)
    assert [(row.notes["ended"], row.reward) for row in collected.rows] == [("turns", 1), ("tokens", 0), ("done", 0)]
    assert actor.noted["env/ended_by_tokens"] == pytest.approx(1 / 3) and all(
        len(row.tokens) <= 40 for row in collected.rows
    )


def test_an_environment_that_hangs_crashes_or_raises_costs_only_that_episode():
    rows = step(GRPO(), ["b", "hang", "crash", "b two", "x"], ["w 1"], env=world(timeout=2))[0].rows
    assert [row.reward for row in rows] == [1, None, None, None, 0] and not np.any(rows[1].mask)
    for row, text in zip(rows[1:], ("deadline", "crashed", "environments.py, line"), strict=False):
        assert row.notes["ended"] == "error" and text in row.notes["error"]
    with pytest.raises(UserError, match="failed on 2 actions in a row"):
        step(GRPO(), ["b two"] * 2, env=World(EnvConfig(f"{FILE}:Obedient"), ()))


def test_an_environment_that_has_worked_gets_every_action_however_many_crash(monkeypatch):
    monkeypatch.setattr(pool, "PROBES", 1)  # The second of two.
    rows = step(GRPO(), ["b", "b"], ["w 1", "crash"])[0].rows
    assert [row.reward for row in rows] == [1, None]


def test_a_tools_result_has_its_role_and_the_final_reply_goes_to_the_verifier(tmp_path):
    (tmp_path / "mine.py").write_text("def double(n: int):\n    return 2 * n\n")
    tools = World(EnvConfig("tools", {"functions": f"{tmp_path}/mine.py:double"}), ())
    right, wrong = step(GRPO(), ["double(4)", "double(4) is lead"], ["gold"], env=tools)[0].rows
    assert '"name": "double"' in shown(right.context) and "<|tool|>8<|end|>" in shown(right.tokens)
    assert (right.reward, right.notes["correct"], wrong.reward, wrong.notes["correct"]) == (1, True, 0, False)


def played(model, **rollout):
    rollout = Rollout(group_size=2, turn_tokens=6, max_new_tokens=256, temperature=0.8, **rollout)
    actor = Actor(model, load_verifier("unscored"), rollout, world=(env := world(f"{FILE}:Chatty")))
    groups = actor.attempt(env.opened(load_problems("levels:size=3")))
    return actor, [sample for group in groups for sample in group.samples]


@pytest.mark.parametrize(
    "model",
    [
        (ONE_DEVICE, {}),
        *(
            pytest.param(case, marks=pytest.mark.contract)
            for case in ((MeshConfig(2, 2, 2), {}), (ONE_DEVICE, {"wave": 4, "attention": "splash"}))
        ),
    ],
    ids=["one device", "eight devices", "splash, in four slots"],
)
def test_eight_turns_prefill_each_token_once_and_rescoring_gives_the_samplers_logprobs(model):
    model = tiny_model(model[0], **model[1])
    with model.workspace.kept() as counts:
        actor, episodes = played(model)
    assert {len(episode.turns) for episode in episodes} == {8} and len({episode.tokens for episode in episodes}) == 6
    # The decoder feeds a context's last token and all of a reply but its last, so as many as it samples.
    prompts = sum(len(context) - 1 for context in {episode.context for episode in episodes})
    assert counts.prefilled <= prompts * model.programs.sampling.shards + sum(
        len(episode.tokens) - len(episode.entropies) for episode in episodes
    )
    rescored = actor.score([episode.context for episode in episodes], [episode.tokens for episode in episodes])
    for episode, logprobs in zip(episodes, rescored, strict=True):
        row = episode.row()
        assert row.mask.sum() == sum(len(turn.tokens) for turn in episode.turns)
        assert_allclose(row.sampler_logprobs[row.mask], logprobs[row.mask], atol=2e-5)
    assert [episode.tokens for episode in played(tiny_model())[1]] == [episode.tokens for episode in episodes]


def test_a_template_without_the_role_tool_gets_the_result_from_the_user(tiny):
    template = "{% for m in messages if m.role != 'tool' %}<{{ m.role }}>{{ m.content }}{% endfor %}"
    tokenizer = type(tiny.tokenizer)(tiny.tokenizer.vocabulary, tiny.tokenizer.stop_ids, template, {})
    assert tokenizer.decode(tokenizer.next_turn((), (), "8", "tool")) == "<user>8"


@pytest.mark.parametrize(
    ("keys", "text"),
    [
        ({"env": {"name": None}, "method": "gigpo"}, "needs an environment"),
        ({"env": {"name": None}}, "Levels are seeds"),
        ({"env": {"name": "dors"}}, "Did you mean 'doors'"),
        ({"env": {"name": "doors", "options": {"room": 2}}}, "unexpected keyword argument 'room'"),
        ({"method": "scft"}, "single replies"),
        ({"method": "srt"}, "method.reward=majority is for single replies"),
        ({"method": "trace"}, "annotator=all"),
        ({"method": "r3l"}, "Set method.turns=1"),
        ({"method": {"name": "erl", "memory": "paper"}}, "needs grading.success"),
        ({"method": "spiral"}, "several seats"),
        ({"rollout": {"history": 2}}, "one sequence"),
        ({"rollout": {"max_new_tokens": 8}}, "at least rollout.turn_tokens"),
        ({"verifier": "math"}, "gives its own rewards"),
    ],
)
def test_a_run_that_cannot_play_is_refused_before_any_weights_load(keys, text):
    with pytest.raises(UserError, match=text):
        Trainer(
            resolve({"model": {"name": "tiny"}, "data": {"train": "levels:size=2"}, "env": {"name": "doors"}, **keys})
        )


def test_against_a_random_opponent_the_seat_alternates_with_the_seed():
    game = world("tictactoe")
    first, second = game.opened(load_problems("levels:size=2"))
    assert first.question.endswith("O to move: 0 1 2 3 4 5 6 7 8") and "X to move" in second.question
    assert game.opened([second], self_play=True)[0].question == first.question
    assert player(["[9]"], env=game)[0].attempt([second])[0].verdicts[0].score == -1
