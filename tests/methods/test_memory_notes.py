"""The worked checks of the papers that carry a note within one problem, and the hook before each turn."""

import itertools

import pytest

from jaxreflect import UserError
from jaxreflect.methods import Start, View
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout import grouping
from tests.methods.talking import alone, in_turn, questions, remembering, talking, texts


def test_a_round_of_re_trac_sees_only_the_latest_state():
    def look(query: str) -> str:
        return f"output {query}"

    numbers = itertools.count(1)

    def reply(prompt):
        if "Condense" in prompt:
            return f"<think>musing</think><note>{'yes' if (number := next(numbers)) == 3 else f'state {number}'}</note>"
        return "no" if "output" in prompt else '<tool_call>{"name": "look", "arguments": {"query": "x"}}</tool_call>'

    actor = talking(reply, questions(1), "tools", {"functions": [look]})
    collected = alone(METHODS["re_trac"](rounds=3, graded="state"), actor)
    condensed = [prompt for prompt in actor.model.seen if "Condense" in prompt]
    assert len(collected.rows) == len(condensed) == 3 and collected.metrics["first_accuracy"] == 1
    third = actor.model.seen[6]
    assert "state 2" in third and not any(text in third for text in ("state 1", "output x", "musing"))
    assert "state 1" in condensed[1] and "output x" in condensed[1] and not any("wrong" in it for it in condensed)


def instructed(*replies):
    method = METHODS["iort"](similarity="bm25", critique_prompt=None, iterations=2)
    actor = talking(
        in_turn("Add up.", *(f"The answer is {it}." if isinstance(it, int) else it for it in replies)), questions(1)
    )
    collected = alone(method, actor)
    counts = [actor.noted[f"instructor/{name}"] for name in ("select", "stop", "refresh")]
    return actor.tokenizer.decode(collected.rows[0].tokens)[-2], counts, actor.model.seen, texts(collected)


def test_iorts_worked_check():
    assert instructed(7, 9, "B", 9, "yes")[:2] == ("9", [1, 1, 0])
    assert instructed(7, 9, "yes", 8, "A")[:2] == ("7", [2, 0, 0])
    assert instructed(7, 7, "yes")[:2] == ("7", [0, 1, 0])
    answer, counts, seen, stored = instructed(7, 7, "no", 9, "B")
    assert (answer, counts, stored) == ("9", [1, 0, 1], ["Add up."])
    assert seen[4] == "Q0?" and "Reply A:\nThe answer is 7.\n\nReply B:\nThe answer is 9." in seen[5]
    assert ["Add up." in prompt for prompt in seen] == [False, False, False, True, False, True]


def test_iort_writes_a_strategy_after_the_nearest_stored_ones_and_criticises_before_it_revises():
    actor = talking(in_turn("plan", "It is 1.", "critique", "It is 1.", "yes"))
    memory = remembering(("near", {"key": "Q0 too"}), ("far", {"key": "other"}))["memory"]
    METHODS["iort"](similarity="bm25", shown=1).answer_with(actor, questions(1), 1, memory)
    assert actor.model.seen[0].startswith("Question: Q0 too\nStrategy: near\n\nQuestion: Q0?")
    assert (
        actor.model.seen[3]
        == "Q0?|It is 1.|Review that answer, and name any mistakes.|critique|Now answer the question again."
    )


def three_attempts(method, note):
    numbers = itertools.count()
    actor = talking(lambda it: note(next(numbers)) if "List the pitfalls" in it else "plan" if "failed" in it else "no")
    method.further_attempts(actor, grouping.members(method.answer_with(actor, questions(1), 1, ())), 2)
    return actor.model.seen


def test_param_mem_draws_a_note_for_each_attempt_from_the_problem_alone():
    seen = three_attempts(METHODS["param_mem"](), "note {}".format)
    asked, attempts = [it for it in seen if "List the" in it], [it for it in seen if "Likely" in it and "|" not in it]
    assert len(asked) == 3 and len(set(asked)) == 1 and "|" not in asked[0]
    assert attempts[2] == "Q0?\n\nLikely pitfalls:\nnote 2\n\nYour plans so far:\nplan\nplan"


def test_param_mem_with_empty_notes_is_reflexion():
    ours, theirs = (three_attempts(METHODS[name](), lambda number: "") for name in ("param_mem", "reflexion"))
    assert [it for it in ours if "List the" not in it] == theirs


def test_only_the_module_is_trained_and_only_on_notes():
    method, actor = METHODS["param_mem"](shown=1), talking(in_turn("no", "yes", "Mind the sign."), questions(2))
    collected = alone(method, actor)
    [row] = [row for row in collected.rows if row.covered.any()]
    assert (
        actor.tokenizer.decode(row.tokens) == "Mind the sign."
        and "no" not in actor.tokenizer.decode(row.context).split()
    )
    [term] = method.terms(actor.rollout)
    assert (type(term).__name__, term.trains) == ("Likelihood", "policy") and not method.snapshots()["reference"].every
    assert texts(collected) == ["Q1?\nyes"]


def walk(method, choice):
    moves = iter(["right", "right", "wait", "right", "left", "try"])
    actor = talking(
        lambda prompt: choice if "Which of" in prompt else next(moves), 1, "chain", **({} if method else {"history": 1})
    )
    method.answer_with(actor, actor.problems, 1, ()) if method else actor.attempt(actor.problems)
    return actor.model.seen


def test_dynamic_historys_worked_check():
    *_, asked, last = walk(METHODS["dynamic_history"](), "Step 3.")
    assert "steps:\n3. wait -> Cell 2\n4. right -> Cell 3\n5. left -> Cell 2\n" in asked
    assert last.endswith("Cell 2|wait|Cell 2\n\nCell 2") and "Cell 3" not in last
    for latest in ("I cannot say.", "5 4 3 2"):
        assert [it for it in walk(METHODS["dynamic_history"](), latest) if "Which of" not in it] == walk(None, "")


@pytest.mark.parametrize("history", [None, 0, 1])
def test_a_hook_gives_each_turn_a_note_or_an_action(history):
    def hook(situations):
        return [
            View(f"note {len(it.turns)}", action="right" if len(it.turns) == 1 else None, record=7) for it in situations
        ]

    actor = talking(in_turn("right", "try"), 3, "chain", history=history)
    [group] = actor.play([Start(actor.problems[2])], before_turn=hook)
    turns = group.samples[0].turns
    assert group.accuracy == 1 and [(turn.view.record, turn.outcome) for turn in turns][1] == (7, "Cell 4")
    assert actor.model.seen[1].endswith("Cell 4\n\nnote 2") and ("note 0" in actor.model.seen[1]) == (history is None)


def test_a_note_that_does_not_fit_is_left_out_and_a_choice_of_history_needs_rows_for_turns():
    actor = talking(lambda prompt: "try", 1, "chain", max_new_tokens=300)
    [group] = actor.play([Start(actor.problems[0])], before_turn=lambda _: [View("x" * 200)])
    assert "xx" not in actor.model.seen[0] and not group.samples[0].turns[0].view.note
    with pytest.raises(UserError, match=r"Set rollout\.history"):
        actor.play([Start(actor.problems[0])], before_turn=lambda _: [View(history=[])])


def test_the_observation_that_ends_an_episode_reaches_no_state_of_re_trac():
    actor = talking(lambda prompt: "<note>state</note>" if "Condense" in prompt else "try", 1, "chain")
    collected = alone(METHODS["re_trac"](rounds=2, condense_prompt="Condense [{observation}]"), actor)
    assert actor.model.seen[1].endswith("Condense []") and len(collected.rows) == 2


def test_a_view_whose_note_does_not_fit_keeps_its_record():
    actor = talking(lambda prompt: "try", 1, "chain", max_new_tokens=300)
    [group] = actor.play([Start(actor.problems[0])], 1, before_turn=lambda now: [View("x" * 400, record="kept")])
    assert group.samples[0].turns[0].view == View(record="kept")
