"""Options that cannot act, terms that read across rows, and sizes that no host can hold."""

import dataclasses

import jax
import jax.numpy as jnp
import pytest

import jaxreflect
from jaxreflect.errors import UserError
from jaxreflect.methods import Term
from jaxreflect.methods.idle_options import idle_options
from jaxreflect.methods.registry import METHODS
from jaxreflect.run import checks
from jaxreflect.run.config import shipped_configs
from jaxreflect.run.settings import resolve
from jaxreflect.run.term_probe import reads_across_rows
from tests.helpers import smoke

IDLE = [
    ("sdpo", "brevity_weight", 0.2, {}, {"reward_weight": 1.0}),
    ("grpo", "kl_estimator", "k2", {"kl_weight": 0.1, "kl_enters": "reward"}, {"kl_enters": "loss"}),
    ("self_distillation", "ratio_cap", 3.0, {"enters": "weight"}, {"enters": "loss"}),
    ("grpo", "success_share", 0.5, {}, {"replay": "buffer"}),
    ("trace", "teacher_rate", 0.5, {}, {"teacher": "average"}),
    ("srt", "min_votes", 2, {}, {"reward": "soft_votes"}),
]


@pytest.mark.parametrize("method, option, value, idle, acting", IDLE)
def test_an_option_acts_or_is_refused(method, option, value, idle, acting, tmp_path):
    keys = {f"method.{key}": setting for key, setting in (idle | {option: value}).items()}
    with pytest.raises(UserError, match=f"method.{option}={value} does nothing without"):
        jaxreflect.train(smoke(method, **keys), tmp_path)
    checks.require_options_to_act(resolve(smoke(method, **keys)), resumes=True)
    assert not list(idle_options(METHODS[method](**idle | acting | {option: value})))


def test_no_shipped_config_sets_an_idle_option():
    names = [*shipped_configs(), *(f"{config}:{method}" for config in ("smoke", "lab") for method in METHODS)]
    assert {
        name: found for name in names if (found := [*idle_options(resolve(jaxreflect.load_config(name)).method)])
    } == {}


def term_with(loss):
    return dataclasses.dataclass(frozen=True, kw_only=True)(type("Mine", (Term,), {"loss": lambda _, v: loss(v)}))(
        name="mine", extras=("pair", "side")
    )


def preference(values):
    pair, margins = values.extras["pair"][:, 0], values.logprobs.sum(1) * values.extras["side"][:, 0]
    return -jax.nn.log_sigmoid((pair[:, None] == pair) @ margins)[:, None] * values.mask


@pytest.mark.parametrize(
    "loss, reads",
    [
        (preference, True),
        (lambda values: values.logprobs - values.logprobs[values.extras["pair"][:, 0].astype(int)], True),
        (lambda values: values.logprobs * (values.advantages - values.advantages.mean()), True),
        (lambda values: jnp.cumsum(values.logprobs, 1) * values.extras["side"] / values.mask.sum(1)[:, None], False),
        (lambda values: jnp.log(values.advantages) * values.logprobs, False),
    ],
)
def test_a_term_that_reads_across_rows_is_refused(loss, reads):
    term = term_with(loss)
    assert reads_across_rows(term) == reads
    if reads:
        with pytest.raises(UserError, match="'mine' at one row depends on other rows"):
            checks.require_separate_rows([term], resumes=False)


def test_a_step_that_no_host_can_hold_is_refused():
    with pytest.raises(UserError, match="8,000,000,000 replies in one step"):
        resolve(smoke(rollout__prompts=10**9))
