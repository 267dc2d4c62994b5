import random
import zlib

import pytest

from jaxreflect import UserError
from jaxreflect.tasks import data
from jaxreflect.tasks.lab import language
from jaxreflect.tasks.problem import Chain, Problem, Response
from jaxreflect.tasks.verifiers import load_verifier

PROBLEM = Problem("p", "Take 7 through fox owl.", target=Chain(7, ("fox", "owl")))
FIRST, SECOND = language.solve(7, ("fox", "owl"), [language.MEANINGS["fox"], language.MEANINGS["owl"]])
RIGHT = language.written([FIRST, SECOND])
MISREAD = SECOND._replace(operation=language.Operation("max", 0))  # Its result is still right.
WRONG = language.written([FIRST, MISREAD])


def grade(text, problem=PROBLEM):
    return load_verifier("lab")([Response(problem, text)])[0]


def test_the_language_is_the_one_that_the_shipped_models_learned():
    assert zlib.crc32(repr((language.SENSES, language.MEANINGS)).encode()) == 797223624


def test_operations_keep_the_last_digit():
    results = {kind: language.Operation(kind, 4)(7) for kind in language.KINDS}
    assert results == {"add": 1, "sub": 3, "mul": 8, "from": 7, "max": 7, "min": 4}


@pytest.mark.parametrize("spec", ["lab", "lab:hard", "lab:steps=2:words=16:size=100", "lab:steps=6:misleading=2"])
def test_references_are_right_and_no_problem_is_in_two_splits(spec):
    splits = [data.load_problems(spec, split) for split in ("train", "validation", "test")]
    assert len({own.target for split in splits for own in split}) == sum(map(len, splits))
    for own in splits[2][:50]:
        verdict = grade(own.solution, own)
        assert verdict.correct and verdict.answer == own.answer
        assert grade(own.solution, Problem("saved", own.columns["paraphrase"])).correct
        assert "=" not in own.columns["hint"] and own.columns["hint"][len("Use") : -1] in own.solution


def test_each_hard_problem_has_a_word_that_means_neither_of_its_senses():
    assert data.test_split_of("lab:hard:size=5") == "lab:hard:test"
    for own in data.load_problems("lab:hard:test"):
        assert [language.SENSES[word].probability(language.MEANINGS[word]) for word in own.target.words].count(0) == 1


def test_the_first_wrong_step_is_named_and_marked_even_if_the_answer_is_right():
    verdict = grade(WRONG)
    [(start, end, label)] = verdict.marks
    assert (verdict.score, verdict.answer, verdict.feedback) == (
        0,
        str(SECOND.result),
        f"Step 2 is wrong. Use {SECOND.rule}.",
    )
    assert (WRONG[start:end], label) == (f" {MISREAD}\n", SECOND.operation.kind)


@pytest.mark.parametrize(
    ("text", "correct"),
    [
        (language.written([FIRST, SECOND], doubted=0), True),
        (WRONG.replace("</think>", f" wait {SECOND}\n</think>"), True),
        (f"{WRONG}<reflection>No.</reflection>{RIGHT}", True),
        (f"{RIGHT}<reflection>No.</reflection>{WRONG}", False),
        (RIGHT.replace("</think>", f" {SECOND}\n</think>"), False),
        (RIGHT + f"<answer>{SECOND.result + 1}</answer>", False),
        (RIGHT.partition("<answer>")[0], False),
        (RIGHT.replace("<answer>", "-<answer>"), False),
        (f"{RIGHT} * {SECOND.result}", False),
        (f"{RIGHT}<answer> nine", False),
        (RIGHT.partition("</think>")[2], False),
        ("wait", False),
        ("", False),
    ],
)
def test_only_the_last_attempt_counts_and_all_of_it(text, correct):
    assert grade(text).correct == correct


def test_a_restyled_solution_is_always_paid_and_a_changed_one_never():
    rng, verifier = random.Random(0), load_verifier("lab")
    for problem in data.load_problems("lab:test")[:100]:
        text, other = problem.solution, (int(problem.answer) + rng.randint(1, 9)) % 10
        place = rng.choice([place for place, character in enumerate(text) if character.isdigit()])
        right = [
            text.replace(" ", "  "),
            text.replace("\n", "\r\n\n"),
            f"{text}.\n",
            f"{text}<reflection>Use add {other}.",
        ]
        wrong = [
            text[:place] + str((int(text[place]) + rng.randint(1, 9)) % 10) + text[place + 1 :],
            text.replace("<think>\n ", "<think>\n wait"),
            text.replace("</think>", f"</think><answer>{other}</answer></think>"),
            text.replace("</think>", f"</think><a><answer>{other}</answer></a>"),
            text.replace("<answer> ", "<answer> -"),
            *(text + end for end in (f" or {other}", f"<answer>{other}", text.partition("</think>")[0])),
        ]
        verdicts = verifier([Response(problem, reply) for reply in right + wrong])
        assert [verdict.correct for verdict in verdicts] == [True] * len(right) + [False] * len(wrong)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("lab:tset", "Did you mean 'test'"),
        ("lab:step=2", "Did you mean 'lab:steps'"),
        ("lab:steps=0", "at least 1"),
        ("lab:misleading=4", "at most steps"),
        ("lab:steps=1:size=1000", "has only"),
    ],
)
def test_a_bad_option_is_named(spec, message):
    with pytest.raises(UserError, match=message):
        data.load_problems(spec)


def test_a_small_task_gives_the_problems_that_it_has():
    assert 0 < len(data.load_problems("lab:steps=1:test")) < 100
