"""The policy-gradient variants: their cards' worked checks, and TRL's losses on the same tensors."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxreflect import UserError, losses
from jaxreflect.engine.terms import TokenValues, token_weights
from jaxreflect.methods import Actor, Problem, Rollout, Row
from jaxreflect.methods.parts.advantages import standardised
from jaxreflect.methods.registry import METHODS
from tests.helpers import scripted
from tests.methods import teaching
from tests.methods.reflecting import PROBLEM, credits, step, trained


def loss_and_gradient(method, new, old, advantages, mask=None, sampler=None, reference=None):
    """The method's loss on log-probabilities `[N, T]`, and its gradient in `new`."""
    new, old = jnp.array(new, float), jnp.array(old, float)
    mask = np.ones(new.shape, bool) if mask is None else np.array(mask, bool)
    rows = [Row((1,), (1,) * new.shape[1], own, kept) for own, kept in zip(advantages, mask, strict=True)]
    others = [old if own is None else jnp.array(own) for own in (sampler, reference)]
    credit = jnp.broadcast_to(jnp.array(advantages, float)[:, None], new.shape)

    def loss(logprobs):
        total = 0
        for term in method.terms(Rollout(max_new_tokens=new.shape[1])):
            weights = np.stack(token_weights(term, rows, 0))
            total += (
                weights * term.loss(TokenValues(logprobs, old, *others, credit, mask, {}, weights != 0, {}))
            ).sum()
        return total

    return jax.value_and_grad(loss)(new)


def at_ratio(name, ratio, advantage, **options):
    loss, gradient = loss_and_gradient(METHODS[name](**options), [[np.log(ratio) - 3]], [[-3]], [advantage])
    return float(loss), float(gradient[0, 0])


UNEVEN = {"new": np.zeros((2, 4)), "old": np.zeros((2, 4)), "advantages": [-1, -3], "mask": [[1] * 4, [1, 0, 0, 0]]}


def test_dr_grpo_divides_by_neither_the_deviation_nor_the_sampled_lengths():
    assert credits(step(METHODS["dr_grpo"](), ["4", "1", "2", "3"])[0].rows) == [0.75, -0.25, -0.25, -0.25]
    assert loss_and_gradient(METHODS["dr_grpo"](), **UNEVEN)[0] == pytest.approx(0.875)


def test_dapo_takes_the_mean_over_tokens_clips_higher_and_charges_for_length():
    assert loss_and_gradient(METHODS["dapo"](), **UNEVEN)[0] == pytest.approx(1.4)
    assert at_ratio("dapo", 1.25, 1) == pytest.approx((-1.25, -1.25)) and at_ratio("dapo", 1.3, 1)[1] == 0
    assert losses.overlong_penalty([100, 18432, 20480], limit=20480, margin=4096).tolist() == [0, 0.5, 1]
    rows = step(METHODS["dapo"](), ["4", "12345678"], max_new_tokens=10)[0].rows
    assert [row.reward for row in rows] == [1, -0.5]


def refilled(*calls, name="dapo", **options):
    problems = [Problem(f"p{index}", f"Q{index}?", "4") for index in range(5)]
    actor = scripted(*calls, group_size=2, problems=problems)
    collected = METHODS[name](**options).collect(actor, problems[:2], None)
    assert not actor.model.script
    return collected, actor.noted


def test_dapo_samples_until_the_batch_is_full_and_only_logs_the_other_groups():
    collected, noted = refilled(["4", "4", "4", "1"], ["1", "2", "1", "1"], ["4", "2", "3", "4"])
    assert [row.reward for row in trained(collected)] == [1, 0, 1, 0] and len(collected.rows) == 12
    assert len({row.group for row in collected.rows}) == 6 and noted["flat_groups"] == 0.5
    assert (noted["refill/batches"], noted["refill/filled"]) == (2, 1)


def test_dapo_stops_refilling_at_its_cap():
    collected, noted = refilled(["4", "4", "4", "1"], ["1"] * 4, refills=1)
    assert len(trained(collected)) == 2 and noted["refill/filled"] == 0.5
    assert not trained(refilled(["1"] * 4, ["1"] * 4, refills=1)[0])
    assert not trained(refilled(["1"] * 4, ["1"] * 4, refills=1, name="drift")[0])


def test_gspo_clips_the_geometric_mean_and_starts_from_classic_grpos_gradient():
    arrays = [[0.3, -0.1]], [[0.0, 0.0]]
    loss, gradient = loss_and_gradient(METHODS["gspo"](), *arrays, [1])
    assert loss == pytest.approx(-1.0004) and not gradient.any()
    loss, gradient = loss_and_gradient(METHODS["gspo"](), *arrays, [-1])
    assert_allclose([loss, *gradient[0]], [1.105171, 1.105171 / 2, 1.105171 / 2], rtol=1e-6)
    classic = METHODS["grpo"](aggregation="sequence_mean")
    assert_allclose(loss_and_gradient(METHODS["gspo"](), **UNEVEN)[1], loss_and_gradient(classic, **UNEVEN)[1])


def test_rloo_leaves_one_out_divides_by_no_length_and_takes_its_kl_from_the_reward(monkeypatch):
    plain = METHODS["rloo"](kl_weight=0)
    assert credits(step(plain, ["4", "1", "2", "3"])[0].rows) == pytest.approx([1, -1 / 3, -1 / 3, -1 / 3])
    assert_allclose(loss_and_gradient(plain, **UNEVEN)[1], [[0.5] * 4, [1.5, 0, 0, 0]])
    monkeypatch.setattr(
        Actor, "score", lambda _, c, tokens, w: [np.full(len(t), -1.0 - (w != "policy")) for t in tokens]
    )
    assert [row.reward for row in step(METHODS["rloo"](), ["4", "123"])[0].rows] == pytest.approx([0.9, -0.2])
    assert len(METHODS["rloo"]().terms(Rollout())) == 1


def test_cispo_caps_the_weight_and_keeps_the_gradient():
    assert at_ratio("cispo", 8, 1)[1] == pytest.approx(-5) and at_ratio("grpo", 8, 1)[1] == 0
    assert at_ratio("cispo", 8, 1, clip_low=0.2, clip_high=0.2)[1] == pytest.approx(-1.2)


@pytest.mark.parametrize(
    ("p", "advantage", "expected"), [(0.3, 0.5, -0.75), (0.35, 0.5, 0), (0.35, -1, 1.75), (0.1, -1, 0)]
)
def test_minirl_masks_by_the_old_policy_and_weights_by_the_sampler(p, advantage, expected):
    new, old, sampler = ([[np.log(own)]] for own in (p, 0.25, 0.2))
    gradient = loss_and_gradient(METHODS["minirl"](), new, old, [advantage], sampler=sampler)[1]
    assert float(gradient[0, 0]) == pytest.approx(expected)


def test_mdpo_holds_the_policy_by_an_exact_kl_whose_weight_rises():
    method, even = METHODS["mdpo"](shrink_steps=2), np.array([0.5, 0.5, 1e-12])

    def at(first, advantage=1.0):
        student = np.array([first, 1 - first, 1e-12])
        return teaching.loss_and_gradient(method, [Row((1,), (1,), advantage)], 1, student, even, old=0.5)

    assert at(0.6)[0] == pytest.approx(-1.159729)
    assert_allclose(at(0.5)[1][0, 0, :2], [-0.5, 0.5], atol=1e-6)  # The plain policy gradient.
    # With advantages 1 and -1 the expected gradient is that of the first action alone.
    assert_allclose(at(0.731059)[1], 0, atol=1e-5)
    assert method.snapshots()["old"].every == 1 and method.terms(Rollout())[1].weight(9) == 20


def test_discovered_po_has_a_drift_that_is_never_negative_and_flat_at_one():
    assert at_ratio("discovered_po", 1.5, 1)[0] == pytest.approx(-1.489837)
    assert at_ratio("discovered_po", 0.5, -1)[0] == pytest.approx(0.701457)
    assert at_ratio("discovered_po", 1.5, 1)[1] == pytest.approx(-1.5 * (1 - np.tanh(0.25) ** 2))
    assert at_ratio("discovered_po", 1, -2) == (2, 2)
    ratio, advantages = np.exp(np.linspace(-2, 2, 40)), np.resize([1.5, -0.7], 40)
    assert (losses.drift_policy_loss(jnp.log(ratio), jnp.zeros(40), advantages) + ratio * advantages > -1e-6).all()


def test_asymre_shifts_every_advantage_and_a_cap_bounds_them():
    shifted = METHODS["grpo"](advantage_scale="none", advantage_shift=0.1, advantage_cap=0.8)
    assert credits(step(shifted, ["4", "1", "2", "3"], problem=PROBLEM)[0].rows) == pytest.approx([0.8, *[-0.15] * 3])


@pytest.mark.parametrize(
    ("options", "text"),
    [
        ({"ratio": "geometric", "objective": "capped"}, "ratio=token"),
        ({"ratio": "product"}, "aggregation=sequence_mean"),
        ({"dual_clip": 3, "objective": "drift"}, "dual_clip"),
        ({"sampler_rejects": True}, "sampler_cap"),
    ],
)
def test_a_loss_that_makes_no_sense_is_refused(options, text):
    with pytest.raises(UserError, match=text):
        METHODS["grpo"](**options)


CORRECTED = {"use_vllm": True, "vllm_importance_sampling_correction": True, "vllm_importance_sampling_clip_max": 1.1}
IN_TRL = [
    ("grpo", {"aggregation": "sequence_mean", "kl_weight": 0.04}, {"loss_type": "grpo", "beta": 0.04}),
    ("dr_grpo", {}, {"loss_type": "dr_grpo", "max_completion_length": 12}),
    ("dapo", {}, {"loss_type": "dapo", "epsilon_high": 0.28}),
    (
        "gspo",
        {},
        {"loss_type": "grpo", "importance_sampling_level": "sequence", "epsilon_low": 3e-4, "epsilon_high": 4e-4},
    ),
    ("rloo", {}, {"kind": "RLOOTrainer"}),
    ("cispo", {}, {"loss_type": "cispo", "epsilon_high": 5}),
    *(
        (
            "grpo",
            {"sampler_cap": 1.1, "sampler_per_response": level == "sequence", "sampler_rejects": excess == "mask"},
            {"loss_type": "dapo", "vllm_importance_sampling_mode": f"{level}_{excess}", **CORRECTED},
        )
        for level in ("token", "sequence")
        for excess in ("truncate", "mask")
    ),
]


@pytest.mark.parity
def test_loss_and_gradient_equal_trls_on_the_same_tensors(peer):
    rng = np.random.default_rng(0)
    old, mask = rng.uniform(-6, -3, (16, 12)), np.arange(12) < rng.integers(1, 13, (16, 1))
    moved = rng.normal(0, np.resize([1e-4, 0.05, 0.3, 1.2], 16)[:, None], old.shape)  # Inside and beyond every clip.
    tensors = {"new": old + moved, "old": old, "mask": 1 * mask}
    tensors |= {name: old + rng.normal(0, 0.1, old.shape) for name in ("sampler", "reference")}
    rewards, methods = rng.random((4, 4)), [METHODS[name](**options) for name, options, _ in IN_TRL]
    advantages = [standardised(rewards, method).ravel().tolist() for method in methods]
    cases = [settings | {"advantages": own} for (*_, settings), own in zip(IN_TRL, advantages, strict=True)]
    theirs = peer("policy_losses", cases=cases, tensors={name: own.tolist() for name, own in tensors.items()})
    for method, own, (loss, gradient) in zip(methods, advantages, theirs, strict=True):
        ours = loss_and_gradient(method, advantages=own, **tensors)
        assert np.any(gradient) and ours[0] == pytest.approx(loss, rel=1e-4, abs=1e-6), method
        assert_allclose(ours[1], gradient, rtol=1e-4, atol=1e-7)
