"""The control that gives GRPO the feedback of the reflection methods."""

import pytest

from jaxreflect.errors import UserError
from jaxreflect.methods import Verdict
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.evaluation import revising
from tests.helpers import scripted
from tests.methods import playing
from tests.methods.reflecting import PLAIN, PROBLEM, credits, shown, step, trained

CONTROL = METHODS["grpo_feedback"]
UNSCALED = {"advantage_scale": "none"}


def with_feedback(responses):
    """The reply "?" gets no score."""
    return [Verdict(None if r.text == "?" else float(r.text == "4"), f"Not {r.text}.") for r in responses]


def test_each_failure_is_retried_in_its_chat_and_compared_with_the_retries_of_its_number():
    method = CONTROL(attempts=3, retry_prompt="{feedback} Again.", **UNSCALED)
    collected, seen = step(method, [*"4123?"], [*"456"], [*"47"], verifier=with_feedback)
    chats = [f"{PLAIN}{text}<|end|><|user|>Not {text}. Again.<|end|><|assistant|>" for text in "123"]
    assert seen[1] == chats and seen[2][0] == f"{chats[1]}5<|end|><|user|>Not 5. Again.<|end|><|assistant|>"
    assert credits(trained(collected, "attempt")) == [0.75, -0.25, -0.25, -0.25]
    retries = trained(collected, "retry")
    assert credits(retries) == pytest.approx([2 / 3, -1 / 3, -1 / 3, 0.5, -0.5])
    assert [shown(row.context) for row in retries] == seen[1] + seen[2]
    assert [collected.metrics[f"retry/within@{count}"] for count in (1, 2, 3)] == [0.2, 0.4, 0.6]


def test_without_a_failure_it_is_grpo():
    ours, grpo = (step(method, ["4", "4"])[0].rows for method in (CONTROL(), METHODS["grpo"]()))
    assert [(row.context, row.tokens, row.advantages) for row in ours] == [
        (row.context, row.tokens, row.advantages) for row in grpo
    ]


@pytest.mark.parametrize(("mode", "request_text"), [("told", "Not 1. Again."), ("alone", "Again.")])
def test_at_inference_the_feedback_is_shown_only_when_told(mode, request_text):
    actor = scripted(["1"], ["2"], ["4"], group_size=1, verifier=with_feedback)
    first = actor.attempt([PROBLEM])[0].members
    revision = revising.revise(CONTROL(retry_prompt="{feedback} Again."), actor, first, mode, 3)
    assert actor.model.seen[1][0].endswith(f"<|user|>{request_text}<|end|><|assistant|>")
    assert list(revision.later.values()) == [0, 0, 1]


@pytest.mark.parametrize("key", ["retry_prompt", "history_prompt"])
def test_a_prompt_cannot_ask_for_a_reflection(key):
    with pytest.raises(UserError, match=key):
        CONTROL(**{key: "{reflection}"})


def test_an_episode_begins_again_with_a_line_for_each_earlier_turn():
    method = CONTROL(attempts=3, history_prompt="Hint: {turns}", **UNSCALED)
    calls = ["b", "w 1", "x"], ["x 0"], ["c\nd", "w 1"], ["x"], ["w 1"]
    collected, actor = playing.step(method, *calls)

    def opening(turns):
        return playing.OPENING.replace("<|end|>", f"\n\nHint: {turns}<|end|>")

    assert actor.model.seen[2] == [opening("b b\nx 0 x"), opening("x x")]
    assert actor.model.seen[4] == [opening("b b\nx 0 x\nc d c d\nx x")]
    retries = trained(collected, "retry")
    assert credits(retries) == [-0.5, 0.5, 0] and shown(retries[0].context) == actor.model.seen[2][0]
    assert [collected.metrics[f"retry/within@{count}"] for count in (1, 2, 3)] == pytest.approx([1 / 3, 2 / 3, 1])


def test_an_episodes_note_can_hold_the_feedback_alone():
    _, actor = playing.step(CONTROL(history_prompt="Last: {feedback}"), ["x"], ["w 1"])
    assert actor.model.seen[1] == [playing.OPENING.replace("<|end|>", "\n\nLast: x<|end|>")]
