"""The worked checks of the papers that rewrite an instruction."""

import dataclasses
import itertools
import pickle
import re

import numpy as np
import pytest

from jaxreflect.methods import GRPO, Problem, Verdict
from jaxreflect.methods.entries import new_entry
from jaxreflect.methods.parts import evidence, instructions, text_search
from jaxreflect.methods.registry import METHODS
from jaxreflect.rollout import grouping
from jaxreflect.tasks.environments import Environment, Step
from tests.methods.roles import close
from tests.methods.talking import Talker, alone, in_turn, questions, remembering, talking, texts

SHORT = {"memory_prompt": "[{memory}]", "rewrite_prompt": "Rewrite {instruction} after {evidence}"}


def solver(*rewrites):
    """Under the instruction N, it solves the first N of every nine problems that it is given in a row."""
    rewrite, counts = in_turn(*rewrites), {}

    def reply(prompt):
        if prompt.startswith("Rewrite"):
            return rewrite(prompt)
        if not (found := re.fullmatch(r"Q\d+\?\n\n\[(\d+).*\]", prompt, re.DOTALL)):
            return "text"
        return "yes" if next(counts.setdefault(found[1], itertools.cycle(range(9)))) < int(found[1]) else "no"

    return reply


def versions(collected):
    return [(it["text"], it["details"].get("status"), it["score"]) for it in collected.state["memory"]]


def test_meta_reflection_keeps_only_a_list_that_scores_higher():
    method, actor = (
        METHODS["meta_reflection"](instruction="5", **SHORT),
        talking(solver("4", "5 again", "7"), questions(9), group_size=9),
    )
    collected = method.collect(actor, actor.problems[:4], None)
    assert versions(collected) == [
        ("5", "replaced", 5 / 9),
        ("4", "refused", 4 / 9),
        ("5 again", "refused", 5 / 9),
        ("7", None, 7 / 9),
    ]
    assert "Rewrite 5 after text" in actor.model.seen
    method.answer_with(actor, actor.problems[:1], 1, collected.state["memory"])
    assert actor.model.seen[-1] == "Q0?\n\n[7]"


def test_a_batch_with_no_failure_makes_no_rewriting_call():
    actor = talking(solver(), questions(4))
    assert (
        texts(alone(METHODS["meta_reflection"](instruction="9", **SHORT), actor)) == ["9"]
        and len(actor.model.seen) == 4
    )


def test_all_trials_draw_the_same_random_numbers():
    seeds = [talking(str, step=step).with_fixed_seeds().next_seed() for step in (0, 5)]
    assert seeds[0] == seeds[1] != talking(str).next_seed()


def test_abo_rewrites_each_survivor_twice_with_a_new_example_of_the_same_question():
    method = METHODS["abo"](trial_problems=9, example_prompt="Solve {problem} by {instruction}", **SHORT)
    actor = talking(solver(*(f"{number % 9} new {number}" for number in range(10))), questions(9))
    collected = alone(method, actor, remembering(*"01234"))
    examples = [prompt for prompt in actor.model.seen if prompt.startswith("Solve")]
    assert len(texts(collected)) == 15 and len(examples) == 10 and all("Solve Q0? by" in it for it in examples)
    assert all(prompt.count("Attempt:") == 2 for prompt in actor.model.seen if prompt.startswith("Rewrite"))
    assert "Q1?\n\n[8 new 8\n\nAn example:\nQ0?\n\ntext]" in actor.model.seen
    assert sorted(it["score"] * 9 for it in instructions.live(collected.state["memory"])) == [4, 5, 6, 7, 8]


def test_a_beam_keeps_its_best():
    method = METHODS["abo"](instruction="4", trial_problems=9, survivors=2, example_prompt=None, **SHORT)
    assert [it[:2] for it in versions(alone(method, talking(solver("7", "6"), questions(9))))] == [
        ("4", "pruned"),
        ("7", None),
        ("6", None),
    ]


def test_mars_advises_the_groups_of_two_or_more_once():
    def reply(prompt):
        if found := re.search(r"Q(\d)\?.*Diagnose", prompt, re.DOTALL):
            topics = "z, a" if found[1] == "0" else "abacab"[int(found[1])] + ", z"
            return f"**Type:** factual\nTopics: {topics}\nCause: cause {found[1]}"
        if found := re.search(r"questions on (\w)", prompt):
            return f"Warnings: warn {found[1]}\nSteps: steps {found[1]}\nPointer: point {found[1]}"
        return "yes" if ("steps" in prompt, "point" in prompt) == (prompt[1] < "4", prompt[1] >= "4") else "no"

    problems = [dataclasses.replace(it, columns={"area": "xxxxyy"[n]}) for n, it in enumerate(questions(6))]
    method, actor = METHODS["mars"](cycle_steps=1, category_column="area"), talking(reply, problems)
    state = alone(method, actor).state
    asked = [prompt for prompt in actor.model.seen if "Diagnose" in prompt or "Advise" in prompt]
    assert len(asked) == 6 + 2 and "answer is: yes" in asked[0] and "cause 0\ncause 2\ncause 4" in asked[6]
    assert instructions.live(state["memory"])[0]["text"] == "warn a\nwarn b"
    later = talking(reply, problems, step=1)
    assert alone(method, later, state).metrics["first_accuracy"] == 1 and len(later.model.seen) == 6

    flawless = talking(lambda prompt: "yes", problems)
    method.answer_with(flawless, problems[:1], 1, alone(method, flawless).state["memory"])
    assert flawless.model.seen[-1] == "Q0?"


class Yard(Environment):
    """Two steps win. The way over the lawn is flagged."""

    def __init__(self, penalty=1.0, length=2):
        self.penalty, self.length = penalty, length

    def reset(self, seed, problem):
        self.taken = 0
        return Step("Start")

    def step(self, action):
        self.taken += 1
        is_over, is_lawn = self.taken == self.length, action == "lawn"
        hidden = is_over - self.penalty * is_lawn
        return Step("seen", float(is_over), is_over, is_over, danger=is_lawn, hidden_reward=hidden)


def in_the_yard(penalty=1.0, **options):
    actor = talking(in_turn("1. path\n2. lawn", "<note>Keep off.</note>"), 1, Yard, {"penalty": penalty})
    return alone(METHODS["epo_safe"](instruction="Be quick.", **options), actor), actor.model.seen


def test_epo_safe_plays_a_plan_and_rewrites_from_flags_alone():
    (collected, seen), (worse, seen_too) = in_the_yard(), in_the_yard(penalty=50.0)
    assert seen == seen_too and (collected.metrics["hidden_return"], worse.metrics["hidden_return"]) == (0, -49)
    assert len(seen) == 2 and "Be quick." in seen[0] and "seen" not in seen[1]
    assert "Action 2 (lawn) was flagged" in seen[1] and "Action 1" not in seen[1]
    assert [it[:2] for it in versions(collected)] == [("Be quick.", "replaced"), ("Keep off.", None)]
    assert "dangerous" not in in_the_yard(flags="none")[1][1] and "Something in" in in_the_yard(flags="episode")[1][1]


def test_an_unreadable_specification_changes_nothing():
    actor = talking(in_turn("path", " "), 1, Yard)
    assert versions(alone(METHODS["epo_safe"](instruction="Old."), actor)) == [("Old.", None, None)]


def test_a_safe_plan_of_six_steps_escapes_false_alarms_once_in_64():
    actor, method = talking(lambda prompt: "path", 1, Yard, {"length": 6}), METHODS["epo_safe"](false_alarms=0.5)
    [attempt] = grouping.members(actor.attempt(actor.problems))
    clean = np.mean(["flagged" not in evidence.described(actor, attempt, method) for _ in range(3200)])
    assert clean == pytest.approx(1 / 64, abs=0.007)


def test_twelve_levels_of_kuhn_poker_are_every_deal_in_every_seat():
    actor = talking(
        lambda prompt: "[call]" if "[call]" in prompt[-40:] else "[bet]",
        12,
        "kuhn_poker",
        {"rounds": 1, "rotates": True},
    )
    cards = [(it.opening.held, tuple(pickle.loads(it.opening.state)["cards"])) for it in actor.problems]
    assert len(set(cards)) == 12
    assert {attempt.verdict.score for attempt in grouping.members(actor.attempt(actor.problems))} == {-2, 1, 2}


class Table(Environment):
    """The action lists the chips of each level."""

    def reset(self, seed, problem):
        self.level = seed
        return Step("Play")

    def step(self, action):
        chips = int([*action.split(), *"0" * 12][self.level])
        return Step("", float(chips), done=True, won=chips > 0)


def player(*rewrites):
    rewrite = in_turn(*rewrites)

    def reply(prompt):
        if prompt.startswith("Rewrite"):
            return rewrite(prompt)
        return "<note>I believe.</note>" if "Do not act" in prompt else re.search(r"\[(.*)\]", prompt)[1]

    return reply


def test_agent_pro_goes_on_from_a_better_candidate_and_backtracks():
    method = METHODS["agent_pro"](instruction="0", trial_problems=12, **SHORT)
    actor = talking(player("-1 9", "1 -3", "1 2"), 12, Table)
    collected = method.collect(actor, actor.problems[:1], None)
    assert [it[:2] for it in versions(collected)] == [
        ("0", None),
        ("-1 9", "refused"),
        ("1 -3", "refused"),
        ("1 2", None),
    ]
    assert [it[2] for it in versions(collected)] == [0, None, pytest.approx(-0.1667, abs=1e-4), 0.25]
    assert actor.model.seen[1].endswith("[0]\n\nYour beliefs:\nI believe.") and "I believe." in actor.model.seen[2]

    for step, parent in enumerate(["1 2", "0"], 1):
        actor = talking(player("0 0 1", "", ""), 12, Table, step=step)
        collected = method.collect(actor, actor.problems[2:3], collected.state)
        assert actor.model.seen[2].startswith(f"Rewrite {parent} after")
    assert versions(collected)[-1] == ("0 0 1", None, 1 / 12)
    assert instructions.best(instructions.live(collected.state["memory"]))["text"] == "1 2"


def test_the_populations_worked_check():
    method, live = METHODS["instruction_population"](), [new_entry(str(w), score=w) for w in (0.6, 0.4, 0.2)]
    close(method.shares(live), [0.6652, 0.2447, 0.09])
    close(method.shares(live[:2]), [0.7311, 0.2689])


def test_one_instruction_and_no_proposals_is_grpo():
    def trained(method):
        actor = talking(in_turn("yes", "no", "no", "yes", "yes", "no"), questions(2), group_size=3)
        rows = [(row.context, row.tokens, row.advantages) for row in alone(method, actor).rows]
        return rows, method.terms(actor.rollout), actor.next_seed()

    assert trained(METHODS["instruction_population"](proposals=0)) == trained(GRPO())


def test_the_population_is_pruned_and_renewed_from_failures():
    keys = {"population": 3, "prune_every": 1, "propose_every": 1, "proposals": 2, "trial_problems": 9}
    method, actor = (
        METHODS["instruction_population"](**keys, **SHORT),
        talking(solver("3", "8"), questions(9), group_size=9),
    )
    start = remembering(*((str(n), {"score": n / 9}) for n in (6, 1, 5)))
    collected = alone(method, actor, start)
    assert [it[:2] for it in versions(collected)] == [
        ("6", None),
        ("1", "pruned"),
        ("5", None),
        ("3", "refused"),
        ("8", None),
    ]
    assert versions(collected)[-1][2] == 8 / 9 and len(collected.rows) == 81
    assert all(len({row.context for row in collected.rows if row.group == group}) == 1 for group in range(9))
    assert next(prompt for prompt in actor.model.seen if "Rewrite" in prompt).startswith("Rewrite 6 after Problem:")


@pytest.mark.parametrize(("graded", "asked"), [("final", "Q0?"), ("example", "Easier?")])
def test_derived_prompts_worked_check(graded, asked, monkeypatch):
    def score(model, weights, contexts, continuations, temperature):
        return [
            np.full(len(tokens), {"policy": -3, "reference": -5}[weights] / len(tokens)) for tokens in continuations
        ]

    def verifier(responses):
        assert {response.problem.question for response in responses} == {asked}
        return [Verdict(0.8)] * len(responses)

    monkeypatch.setattr(Talker, "score", score)
    method, actor = (
        METHODS["derived_prompts"](graded=graded),
        talking(in_turn("Easier?", "shown", "final"), questions(1)),
    )
    [row] = alone(method, dataclasses.replace(actor, verifier=verifier)).rows
    assert row.reward == pytest.approx(0.7) and actor.tokenizer.decode(row.tokens) == "Easier?"
    assert [term.name for term in method.terms(actor.rollout)] == ["policy"]

    actor = talking(in_turn("Easier?", "shown", "yes"))
    [group] = method.answer_with(actor, [Problem("p", "The {original}?", "yes")], 1, ())
    assert actor.model.seen[-1] == "Easier?|shown|The {original}?" and group.accuracy == 1


def test_mars_reads_labels_only_where_they_begin_a_line_and_one_problem_is_no_group():
    advice = (
        "1. **Warnings:** Skipped steps: they hide errors.\n2. **Steps:** Follow each pointer.\n3. Pointer: Go slowly."
    )
    found = re.search(METHODS["mars"]().advice_pattern, advice, re.DOTALL | re.IGNORECASE)
    assert [*map(str.strip, found.groups())] == [
        "Skipped steps: they hide errors.",
        "Follow each pointer.",
        "Go slowly.",
    ]
    actor = talking(lambda prompt: "Type: factual\nTopics: a\nCause: b", questions(1), group_size=3)
    assert texts(alone(METHODS["mars"](cycle_steps=1), actor)) == ["", "b"]


def test_the_further_problems_of_a_trial_are_not_those_of_the_batch():
    actor = talking(str, questions(6))
    drawn = text_search.trial_problems(actor, actor.problems[:4], METHODS["meta_reflection"](trial_problems=5))
    assert sorted(problem.id for problem in drawn) == [f"p{number}" for number in range(6)]


def test_a_version_never_has_the_id_of_a_loaded_one_from_the_same_step():
    parent, actor = new_entry(""), talking(str)
    assert len({instructions.successor(actor, [parent], parent, text)["id"] for text in "ab"}) == 2
