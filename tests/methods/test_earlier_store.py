"""Replay Across Experiments: an earlier run's attempts as a second store."""

import pytest

import jaxreflect
from jaxreflect.methods import GRPO
from jaxreflect.methods.registry import METHODS
from jaxreflect.options import former_defaults
from jaxreflect.run.monitoring.metrics import row_record
from tests.guard.scripted import config
from tests.helpers import scripted, tiny_model
from tests.methods.reflecting import PROBLEM, shown, step, trained
from tests.run.runs import untimed

REPLAY = METHODS["replay_buffer"]


def first_state(method, *groups):
    """From a run in which each step had one of these groups."""
    steps = [step(GRPO(), list(texts))[0].rows for texts in reversed(groups)]
    logs = [[row_record(row, tiny_model().tokenizer) for row in rows] for rows in steps]
    return method.first_state(scripted(problems=[PROBLEM]), lambda _: logs)


def drawn_in_steps(method, state, count):
    for number in range(count):
        collected, _ = step(method, ["x", "y"], state=state, step=number, prompts=1)
        state = collected.state
        yield trained(collected, "replay")


@pytest.mark.parametrize(("share", "expected"), [(0.5, 4), (0.25, 2), (0, 0), (1, 8), (None, 0)])
def test_the_earlier_run_keeps_its_share_after_the_buffer_has_turned_over(share, expected):
    method = REPLAY(replay_from="a", earlier_share=share, buffer_size=2, reuse=4, advantage_scale="none")
    for rows in drawn_in_steps(method, first_state(method, "41"), 3):
        earlier = [row for row in rows if shown(row.tokens)[0] in "41"]
        assert (len(rows), len({row.group for row in rows}), len(earlier)) == (8, 8, expected)
        assert all(row.advantages == {"4": 0.5, "1": -0.5}[shown(row.tokens)[0]] for row in earlier)
        assert all(row.old_logprobs is not None for row in earlier)


def test_the_second_store_is_bounded_and_comes_from_the_whole_run():
    state = first_state(REPLAY(replay_from="a", buffer_size=16), "1" * 16, "2" * 16)
    texts = [shown(entry["tokens"])[0] for entry in state["earlier"]]
    assert list(state) == ["earlier"] and len(texts) == 16 and 4 <= texts.count("1") <= 12


@pytest.mark.parametrize(
    ("name", "key", "former"),
    [
        ("replay_buffer", "earlier_share", None),
        ("drift", "rhythm_window", 0),
        ("dro_r3", "filter_every", 0),
        ("failed_opd", "tool_cost", "off"),
    ],
)
def test_a_run_from_before_a_mechanism_goes_on_without_it(name, key, former):
    assert former_defaults(METHODS[name])[key] == former != getattr(METHODS[name](), key)
    assert key not in former_defaults(GRPO)


@pytest.mark.contract
def test_a_resume_needs_the_earlier_run_no_more(tmp_path):
    def train(folder, name, steps, **keys):
        return untimed(jaxreflect.train(config(name, steps=steps, **{"eval.problems": 0}, **keys), tmp_path / folder))

    train("first", "grpo", 2)
    keys = {"method.replay_from": str(tmp_path / "first")}
    whole, _ = train("whole", "replay_buffer", 4, **keys), train("parts", "replay_buffer", 2, **keys)
    (tmp_path / "first").rename(tmp_path / "moved")
    assert train("parts", "replay_buffer", 4, **keys) == whole
    assert [line["replay/earlier"] for line in whole] == [0.5] * 4 and all(line["grad_norm"] for line in whole)
