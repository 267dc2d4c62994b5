"""The parts for credit, derived problems, written rows, turns and entropy, apart from any paper."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxreflect
from jaxreflect.engine.terms import TokenValues
from jaxreflect.errors import UserError
from jaxreflect.methods import (
    GRPO,
    Piece,
    Problem,
    RewardPart,
    Rollout,
    Start,
    attempt_derived,
    credit_by_parts,
    going_on,
    play_by_turns,
    start_after,
    written_row,
)
from jaxreflect.methods.parts.policy_loss import LossOptions
from jaxreflect.methods.parts.terms import EntropicPolicy, entropy
from jaxreflect.methods.registry import METHODS, find_method
from jaxreflect.run.checks.idle_options import idle_options
from jaxreflect.run.settings import resolve
from tests.guard.scripted import Scripted
from tests.helpers import scripted, tiny_model
from tests.methods import playing
from tests.methods.reflecting import PROBLEM, shown, taught_text
from tests.methods.roles import close
from tests.test_docs import blocks


def test_each_part_has_its_own_tokens_comparison_and_weight():
    groups = scripted([*"4545"], group_size=4).attempt([PROBLEM])
    parts = [
        RewardPart([1, 0, 5, np.nan], among="aabb"),
        RewardPart([1, 2, 3, 4], weight=2, tokens=[[False, True]] * 4, baseline=[1] * 4),
    ]
    rows = credit_by_parts(groups, parts, GRPO(advantage_scale="none"))
    close([row.advantages for row in rows[:3]], [[0.5, 0.5], [-0.5, 1.5], [0, 4]])
    assert [(row.reward, row.mask) for row in rows] == [(1, True), (0, True), (5, True), (None, False)]


def test_one_part_is_grpo_with_its_penalties():
    method = GRPO(advantage_scale="batch", brevity_weight=0.5, advantage_shift=0.1)
    groups = scripted(["4", " 4 ", "5", "4", "5", "5"], group_size=3).attempt([PROBLEM] * 2)
    rows = credit_by_parts(groups, [RewardPart(np.concatenate([group.rewards for group in groups]))], method)
    close([row.advantages for row in rows], [row.advantages for rows in method.credit(groups) for row in rows])


def test_a_derived_problem_follows_a_sample_or_replaces_a_question():
    actor = scripted(["5"], ["4", "no"], ["abc"], group_size=1)
    [first] = actor.attempt([PROBLEM])[0].members
    groups = attempt_derived(actor, [first, PROBLEM], ["Again.", "Other?"])
    assert actor.model.seen[1] == [
        "<|user|>Q?<|end|><|assistant|>5<|end|><|user|>Again.<|end|><|assistant|>",
        "<|user|>Other?<|end|><|assistant|>",
    ]
    assert [group.rewards[0] for group in groups] == [1, 0]
    [group] = attempt_derived(actor, [first], ["Long?"], grade=lambda problem, sample: len(sample.text), tokens=9)
    assert (group.rewards[0], group.samples[0].limit, group.samples[0].follows) == (3, 9, 0)


def test_a_written_row_trains_only_its_chosen_pieces_and_none_beyond_the_window():
    actor = scripted()
    pieces = [Piece("bad", False, "<|end|>No."), Piece(actor.tokenizer.reply("good"))]
    row = written_row(actor, actor.prompt(PROBLEM), pieces)
    assert taught_text(row) == "good<|end|>" and row.tokens.count(row.tokens[-1]) == 3  # A message stays text.
    assert not written_row(actor, actor.prompt(PROBLEM), [Piece("a" * actor.room(()))]).covered.any()


def test_a_hook_that_does_nothing_plays_the_usual_episodes():
    calls = ["b", "w 1", "b"], ["c 2", "b"], ["x", "b"]
    (actor, problems), (other, _) = (playing.player(*calls, max_turns=3) for _ in range(2))
    [hooked], [usual] = (
        play_by_turns(actor, problems, [3], lambda its, _: [*map(going_on, its)]),
        other.attempt(problems),
    )

    def described(group):
        rows = (member.row("attempt", 0, mask=True) for member in group.members)
        return sorted((row.tokens, row.reward, row.correct, row.mask.tolist(), row.notes["ended"]) for row in rows)

    assert described(hooked) == described(usual) and actor.noted == other.noted


def test_an_episode_pauses_takes_given_actions_and_goes_on_from_any_turn():
    actor, [problem] = playing.player(["c"], ["w 1"], ["x"])
    [paused] = actor.play([Start(problem, actions=["b 2"], turns=2)])[0].members
    assert (paused.sample.end, paused.sample.position.observation) == ("paused", "c")
    [ended], [rolled_back] = (actor.play([start_after(paused, turns)])[0].members for turns in (None, 1))
    assert [turn.text for turn in ended.sample.turns] == ["b 2", "c", "w 1"] and ended.verdict.score == 3
    assert [turn.text for turn in rolled_back.sample.turns] == ["b 2", "x"]


@pytest.mark.parametrize("actions", [["b", "w 1"], '["b", "w 1"]'])
def test_sft_imitates_listed_actions_with_true_observations(actions):
    actor, _ = playing.player([""])
    [row] = (
        METHODS["sft"]()
        .collect(actor, playing.world().opened([Problem("p", "Q?", columns={"Actions": actions})]), None)
        .rows
    )
    assert taught_text(row) == "b<|end|>w 1<|end|>" and "<|user|>b<" in shown(row.tokens)


def test_sft_imitates_an_environments_expert():
    actor, problems = playing.player([""], env=playing.world("doors"))
    [row] = METHODS["sft"]().collect(actor, problems, None).rows
    assert taught_text(row).count("Use") == 3 and actor.noted["expert/won"] == 1


@pytest.mark.parametrize(
    ("actions", "message"),
    [(None, "no expert's reply"), ("b, c", "must list"), (["b"] * 9, "max_turns"), (["b" * 20], "turn_tokens")],
)
def test_a_demonstration_that_cannot_be_played_is_refused(actions, message):
    [problem] = playing.world().opened([Problem("p", "Q?", columns={"actions": actions})])
    with pytest.raises(UserError, match=message):
        METHODS["sft"]().check(playing.player([""])[0], problem)


def test_a_stored_episode_joins_its_group_with_its_mask():
    method = GRPO(replay="successes", replayed=1)
    first, _ = playing.step(method, ["b", "x"], ["w 1"])
    second, _ = playing.step(method, ["x", "x"], state=first.state)
    won, stored = first.rows[0], second.rows[-1]
    assert (stored.role, stored.context, stored.tokens) == ("replay", won.context, won.tokens)
    assert stored.mask.tolist() == won.mask.tolist() and stored.advantages > 0 and stored.sampler_logprobs is None


def test_the_bonus_has_a_gradient_on_every_token_and_the_mask_has_none():
    logits, active = jnp.array([[[0.0, 1], [0, 3], [0, 0]]]), jnp.array([[True, True, False]])

    def loss(logits, term):
        logprobs, old = jax.nn.log_softmax(logits)[..., 0], jnp.zeros((1, 3))
        values = TokenValues(logprobs, old, old, old, old + 1, active, term.reduce(logits, None), active, {})
        return jnp.where(active, term.loss(values), 0).sum()

    def expected(logits):
        return -jax.nn.log_softmax(logits)[0, 0, 0] - 0.1 * entropy(logits)[0, :2].sum()

    term = EntropicPolicy(objective="reinforce", share=0.5, bonus=0.1)
    close(jax.grad(loss)(logits, term), jax.grad(expected)(logits))


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if issubclass(method, LossOptions)])
def test_the_entropy_options_act_in_every_method_that_has_them_or_are_refused(name):
    config = resolve({"method": {"name": name, "entropy_bonus_weight": 0.5, "high_entropy_share": 0.3}})
    acts = any(getattr(term, "bonus", 0) == 0.5 and term.share == 0.3 for term in config.method.terms(Rollout()))
    assert acts or {"method.entropy_bonus_weight", "method.high_entropy_share"} <= idle_options(config).keys()


def test_each_sample_may_have_its_own_limit():
    actor = dataclasses.replace(scripted(max_new_tokens=8), model=tiny_model())
    contexts = [actor.prompt(PROBLEM)] * 3
    whole, limited = (
        actor.with_fixed_seeds().sample(contexts, 2),
        actor.with_fixed_seeds().sample_within(contexts, [2, 5, 99], 2),
    )
    for limit, full, cut in zip([2, 5, 8], whole, limited, strict=True):
        assert [(sample.tokens, sample.limit) for sample in cut] == [(sample.tokens[:limit], limit) for sample in full]


def test_a_faulty_pattern_is_refused_with_its_key():
    with pytest.raises(UserError, match="result_pattern is no regular expression"):
        resolve({"method": {"name": "ssrl", "result_pattern": "("}})


def test_the_manuals_example_pays_only_the_first_token_for_brevity(tmp_path):
    (tmp_path / "short.py").write_text(blocks("guides/parts.md", "python")[0])
    actor = scripted(["no", "never"], group_size=2)
    short, long = find_method(f"{tmp_path}/short.py:ShortStart")().collect(actor, [PROBLEM], None).rows
    assert short.advantages[0] > 0 > long.advantages[0] and not short.advantages[1:].any()


@pytest.mark.parametrize(
    ("name", "metrics"),
    [("picky_trace", ["teacher/taught", "curriculum/score"]), ("cleaner_with_replay", ["repaired", "replay/joined"])],
)
def test_both_sides_of_a_shipped_combination_act(name, metrics, monkeypatch):
    data = f"{jaxreflect.load_config(name).data.train.partition(':')[0]}:size=8"
    run = Scripted(
        jaxreflect.load_config(name, {"data.train": data, "mesh.fsdp": 1, "eval.problems": 0}), monkeypatch, True
    )
    lines = [run.step()[1] for _ in range(3)]
    assert all(any(line.get(metric) for line in lines) for metric in metrics)
