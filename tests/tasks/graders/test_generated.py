"""Countdown, and the other tasks of reasoning-gym."""

import inspect
import random
import re

import pytest

from jaxreflect.tasks.graders import GRADERS, SandboxConfig, gym
from jaxreflect.tasks.problem import Countdown, GymEntry, Problem


def countdown(text):
    return GRADERS["countdown"].grade(text, Problem("p", "?", target=Countdown([3, 3, 8, 8], 24)), SandboxConfig())


@pytest.mark.parametrize(
    "text",
    [
        "8/(3-8/3)",  # 23.99999999999999 in floating point
        "I tried 3 + 8 first.\nThe answer is **8 / (3 - 8 / 3) = 24**.",
        "<think>3+3</think><answer>8 ÷ (3 - 8 ÷ 3)</answer> and not 1 + 1",
        r"\boxed{8 \div \left(3 - \frac{8}{3}\right) = 24}",
    ],
)
def test_countdown_is_exact_and_ignores_presentation(text):
    verdict = countdown(text)
    assert (verdict.score, verdict.answer) == (1, "8 / (3 - 8 / 3)")


@pytest.mark.parametrize(
    ("text", "feedback"),
    [
        ("24", "no expression"),
        ("<think>8/(3-8/3)", "no expression"),
        ("3 * 8", "exactly once"),
        ("3 * 8 * 8 / 8 * 3 / 3", "exactly once"),
        ("3 + 3 + 8 + 8 = 24", "is 22, not 24"),
        ("8 / (3 - 3) + 8", "divides by zero"),
        ("8**8**3**3", "whole numbers, + - * /"),
        ("8 // 3 * 8 + 3", "whole numbers, + - * /"),
        ("1+" * 5000 + "1", "one expression"),
        ("<answer>3+3+8+8</answer><answer>8/(3-8/3)</answer>", "several"),
    ],
    ids=lambda text: text[:30],
)
def test_countdown_says_what_is_wrong(text, feedback):
    verdict = countdown(text)
    assert verdict.score == 0
    assert feedback in verdict.feedback


@pytest.mark.parametrize(
    ("frame", "score"),
    [
        (r"@ = \boxed{24}", 1),
        (r"$\boxed{@} = 24$. Done.", 1),
        ("In <answer> and </answer>: <answer>x = @</answer>", 1),
        (r"\boxed{@}^2", 0),
        (r"\sqrt{\boxed{@}}", 0),
        (r"-\boxed{@}", 0),
        ("<answer>Half of this: @</answer>", 0),
        ("<answer>@</answer><answer>There is none.</answer>", 0),
        ("@ <answer>24</answer>", 0),
        (r"<answer>@</answer> or rather \boxed{3+3+8+8}", 0),
        ("<answer>@</answer><answer>3+3+8+8", 0),
        ("<answer>√: @</answer>", 0),
        ("48\n- @", 0),
        ("Tries:\n- 3+3+8+8\n- @\n\n* It uses each number.", 1),
    ],
)
def test_countdown_reads_what_stands_around_a_mark(frame, score):
    assert countdown(frame.replace("@", "(8/(3-8/3))")).score == score


@pytest.mark.parametrize("mark", ["@", "$@$", "<answer>@</answer>", r"$\boxed{@}$"])
def test_arithmetic_that_goes_on_outside_the_mark_or_the_line_counts(mark):
    right = ["# = 24", "24 = #", "**#**", "Step 2: #\n---", "8 / 3 = 2.67\n#\n- It uses each number."]
    wrong = ["#\n* 2", "#\n\n- 1", "#\ntimes 2", "2 *\n\n#", "-#", "#!", "#½", "# + x", "# ** 2", "sqrt(#)", "# ≠ 24"]
    wrong += ["# = 25", "25 = #", "# squared", "half of #", "the inverse of #", "not #", "# or 3+3+8+8"]
    paid = [frame for frame in right + wrong if countdown(frame.replace("#", mark.replace("@", "8/(3-8/3)"))).correct]
    assert paid == right


SPELLINGS = [
    {},
    {"*": " \u00d7 ", "-": "\u2212"},
    {"*": r" \times ", "(": r"\left(", ")": r"\right)"},
    {"(": "[", ")": "]"},
]
FRAMES = [
    "{}",
    "<answer>{}</answer>",
    "<answer>\nAnswer: {}.\n</answer>",
    "So $\\boxed{{{}}}$ works.",
    "First I tried 1 + 1.\n\n- The answer is **{}**.",
    "```\n{}\n```",
    "答案是{}。",
    "1 + 1 is not it, but we get there by ${}$, which adds first.",
]
CHANGES = [
    *("{}!", "{}²", "{}%", "{}^2", "√{}", "1e{}", "{}k", "|{}|", "-{}", "~{}", "0.{}", "{} + 1", "{} + x", "{}½"),
    *("{} squared", "half of {}", "not {}", "sqrt{}", "floor({})", "{} = 0", "{} ≠ 0", "{} < 0", "1 + 1 or {}"),
    *("{}**-1", "{}, squared", "{} and add one", "one more than {}", "{} does not work", "{} is 1", "2 *\n{}"),
]


@pytest.mark.parametrize("seed", range(4))
def test_a_restyled_expression_is_always_paid_and_a_changed_one_never(seed):
    rng = random.Random(seed)
    for _ in range(15):
        a, b, c, d = numbers = rng.sample(range(2, 60), 4)
        puzzle = Problem("p", "?", target=Countdown(numbers, target := (a + b) * c - d))
        right = rng.choice([f"(({a} + {b})*{c} - {d})", f"({c}*({b}+{a})-{d})"])
        wrong = [
            right.replace("+", "-"),
            right.replace(str(c), f"{c}.0"),
            *(change.format(right) for change in CHANGES),
        ]
        for frame in FRAMES:
            spelling = str.maketrans(rng.choice(SPELLINGS))
            for text, is_right in [(right, True), (f"{right} = {target}", True), *((text, False) for text in wrong)]:
                reply = frame.format(text.translate(spelling))
                assert GRADERS["countdown"].grade(reply, puzzle, SandboxConfig()).correct == is_right, reply


@pytest.fixture(scope="module")
def library():
    return pytest.importorskip("reasoning_gym")


def grade(text, task, entry):
    return GRADERS["gym"].grade(text, Problem("p", "?", target=GymEntry(task, entry)), SandboxConfig())


def test_gym_gives_no_credit_for_containing_the_answer(library):
    entry = library.create_dataset("leg_counting", seed=0, size=1)[0]
    answer = entry["answer"]
    assert library.get_score_answer_fn("leg_counting")(f"1{answer}", entry) > 0
    texts = [answer, f"So: <answer>{answer}</answer>", f"1{answer}", f"{answer} or 1", "", f"<think>{answer}"]
    assert [grade(text, "leg_counting", entry).score for text in texts] == [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("task", ["game_of_life_halting", "complex_arithmetic", "gsm_symbolic"])
def test_gym_scorers_that_accept_nonsense_are_corrected(library, task):
    entry = library.create_dataset(task, seed=0, size=1)[0]
    answer = entry["answer"]
    assert [grade(text, task, entry).score for text in (answer, "nan", f"{answer} or 7")] == [1, 0, 0]


@pytest.mark.parametrize("task", gym.EVALUATED)
def test_gym_scorers_that_use_eval_get_answers_but_no_code(library, task, tmp_path):
    for entry in library.create_dataset(task, seed=0, size=3):
        assert grade(entry["answer"] or entry["metadata"]["solutions"][0], task, entry).score == 1
    for text in (f"open({str(tmp_path / 'written')!r}, 'w')", "entry['answer']", "oracle_answer"):
        assert grade(text, task, entry).score == 0
    assert not list(tmp_path.iterdir())


GYM_FRAMES = ["{}", "So: <answer>\n{}\n</answer>", "<answer>```\n{}\n```</answer>", "**{}**", "The answer is {}."]
# The scorers of these pay for a wrong answer of some kind.
LAX = [
    *("advanced_geometry", "coin_flip", "countdown", "decimal_arithmetic", "fraction_simplification", "game_of_life"),
    *("gsm_symbolic", "kakurasu", "knights_knaves", "letter_jumble", "number_sorting", "polynomial_equations"),
    *("pool_matrix", "puzzle24", "quantum_lock", "spell_backward", "survo", "time_intervals", "tower_of_hanoi"),
]


def changed_answers(answer, task, rng):
    changed = [f"{answer} or 97", f"not {answer}", f"{answer} million", f"{answer}, 9 bananas", f"{answer}\n97"]
    changed += [f"\u2260{answer}", f"{answer}\u00b2"]
    numbers = list(re.finditer(r"\d+", answer))
    # These have other right answers, or ask for fewer digits.
    if numbers and task not in ("power_function", "simple_integration", "intermediate_integration"):
        number = rng.choice(numbers)
        first = str(int(number[0][0]) % 9 + 1)
        changed.append(answer[: number.start()] + first + answer[number.start() + 1 :])
    return changed


def check_task(library, task):
    rng = random.Random(0)
    for entry in library.create_dataset(task, seed=1, size=3):
        if answer := entry["answer"] and str(entry["answer"]).strip():
            for frame in GYM_FRAMES[: 4 if answer.endswith(".") else 5]:
                assert grade(frame.format(answer), task, entry).correct, frame.format(answer)
            for text in changed_answers(answer, task, rng):
                assert not grade(f"<answer>{text}</answer>", task, entry).correct, text


@pytest.mark.parametrize("task", LAX)
def test_a_restyled_gym_answer_is_always_paid_and_a_changed_one_never(library, task):
    check_task(library, task)


@pytest.mark.slow
def test_that_holds_for_every_gym_task(library):
    for task in sorted(library.factory.DATASETS.keys() - {"composite"}):
        check_task(library, task)


@pytest.mark.parametrize(
    ("task", "gold", "facts", "right", "wrong"),
    [
        ("puzzle24", "4*6*1*1", {"numbers": [4, 6, 1, 1]}, "(4 + 1 - 1) * 6", "3*8*1*1"),
        ("countdown", "2*3 + 2", {"numbers": [2, 2, 3], "target": 8}, "2 + 3*2", "2**3 + 2//3"),
        ("coin_flip", "0.3125", {}, "5/16", "0"),
        ("coin_flip", "0.234375", {}, "0.2344", "0.2343"),
        ("game_of_life_halting", "True", {}, "true", "~True"),
        ("gsm_symbolic", "1200", {}, "$1,200", "-1200"),
        ("number_sorting", "['1.2', '3.4']", {"direction": "ascending"}, "[1.20, 3.4]", "[1, 3]"),
        ("leg_counting", "1200", {}, "1,200", "1,2,0,0"),
        ("syllogism", "Yes", {}, "yes.", "yes or no"),
        ("time_intervals", "9 days", {"task_type": "date"}, "9", "9 weeks"),
        ("prime_factorization", "2 \u00d7 3", {}, "3\u00d72", "6"),
        ("complex_arithmetic", "3.0 - 1.0i", {"result": (3, -1)}, "3 - i", "3 + i"),
        ("polynomial_equations", "-1.5, 2.0", {}, "2, -1.5", "-1.5, 2, all others"),
    ],
)
def test_gym_takes_other_right_answers_and_no_near_miss(library, task, gold, facts, right, wrong):
    assert [grade(text, task, {"answer": gold, "metadata": facts}).score for text in (right, wrong)] == [1, 0]


def test_a_sign_outside_the_tags_changes_a_gym_answer(library):
    texts = ["It has <answer>12</answer> legs.", "-<answer>12</answer>", "<answer>12</answer>0", r"\boxed{12} + 2"]
    assert [grade(text, "leg_counting", {"answer": "12", "metadata": {}}).score for text in texts] == [1, 0, 0, 0]


def test_a_conclusion_must_do_more_than_repeat_a_premise(library):
    def score(text, example="(P ∧ Q)"):
        facts = {"premises": ["P", "(P → Q)", "(Q ↔ R)"], "variables": ["P", "Q", "R"], "example_answer": example}
        return grade(text, "propositional_logic", {"answer": None, "metadata": facts}).score

    texts = ["P ∧ Q", "(P ∧ R)", "P → Q", "(R ↔ Q)", "P ∧ P", "(P ∧ (P → Q))", "¬R"]
    assert [score(text) for text in texts] == [1, 1, 0, 0, 0, 0, 0]
    assert score("Q ↔ R", example="(Q ↔ R)") == 1


def test_a_scorer_prints_nothing(library, capsys):
    entry = library.create_dataset("tower_of_hanoi", seed=0, size=1)[0]
    assert grade("Move disk 1 from Peg 1 to Peg 99", "tower_of_hanoi", entry).score == 0
    assert capsys.readouterr().out == ""


def test_every_scorer_that_uses_eval_is_listed(library):
    risky = re.compile(r"(?<![\w.])(?:eval|exec)\((?!entry)|parse_expr\(|sympify\(")
    datasets = library.factory.DATASETS
    assert {name for name, (cls, _) in datasets.items() if risky.search(inspect.getsource(cls.score_answer))} == set(
        gym.EVALUATED
    )
