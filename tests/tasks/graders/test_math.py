"""One final answer, however it is presented, and nothing else."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import Problem


def grade(text, answer, **fields):
    return GRADERS["math"].grade(text, Problem("p", "?", answer, **fields), SandboxConfig())


RIGHT = [
    ("72", "72"),
    ("72.0", "72"),
    ("72", "72.0"),
    ("007", "7"),
    ("48 + 24 = 72\n#### 72", "72"),
    ("#### 1,080", "1080"),
    ("#### -3", "-3"),
    ("#### Step 1\nAdd 3 and 4.\n#### 2. Finish\nThat makes 7.", "7"),
    ("The answer is **72**.", "72"),
    ("**Answer:** 72 clips in 2 months", "72"),
    ("**Final Answer**:\n\n$$\\frac{1}{2}$$", "0.5"),
    ("The answer is: $18.", "18"),
    ("The answer to the question is 18 (after 2 days).", "18"),
    ("The answer is 48 clips + 24 clips = 72 clips.", "72"),
    ("She had $20 and spent $2, so she has $18 left.", "18"),
    ("So she sold **72** clips in 2 months.", "72"),
    ("It takes 2.5 hours. I hope this answer is helpful!", "5/2"),
    ("So the total is \\(3 \\times 4 = 12\\).", "12"),
    ("To answer this, note that there are 5 boxes. That makes 5 * 400 = 2,000 pens.", "2000"),
    ("Answer: Natalia sold 48 clips in April. In all she sold 72.", "72"),
    ("It is 5 km/h.", "5"),
    ("It costs $1.5 million.", "1,500,000"),
    ("It rose by 25%.", "25"),
    ("<answer>72</answer> That took 3 steps.", "72"),
    ("<answer>It is \\boxed{72}</answer>", "72"),
    ("<think>\\boxed{71}</think>\\boxed{72}", "72"),
    ("Maybe \\boxed{71}.</think>72", "72"),
    ("I will use \\boxed{}. \\boxed{72}", "72"),
    ("\\boxed{72}" + " Then 3 more things, and 14 others." * 300, "72"),
    ("The answer is 72." + " Then 3 more things, and 14 others." * 300, "72"),
    (r"\boxed{\textbf{72}}", "72"),
    (r"\boxed{\mathbf{72}}", "72"),
    (r"\boxed{10{,}000}", "10000"),
    (r"The answer is $10{,}000$.", "10,000"),
    (r"\boxed{\$32,\!348}", "32348"),
    (r"\boxed{\dfrac{1}{2}}", r"\frac12"),
    (r"\boxed{0.333333}", "1/3"),
    (r"\boxed{1 1/2}", "1.5"),
    (r"\boxed{1e-5}", "0.00001"),
    (r"\boxed{15 \text{ cm}^2}", "15"),
    (r"\boxed{15}", r"15\mbox{ cm}^2"),
    (r"\boxed{18 dollars}", "18"),
    (r"\boxed{90°}", r"90^\circ"),
    (r"\boxed{90}", r"90^\circ"),
    (r"\boxed{\frac{\sqrt{3}}{3}}", r"\frac{1}{\sqrt{3}}"),
    ("The answer is 2√3.", r"\sqrt{12}"),
    (r"\boxed{1024}", "2^10"),
    (r"\boxed{2^{-99}}", "2^-99"),
    (r"\boxed{7, 3, 5}", "3, 5, 7"),
    (r"$x = \boxed{1}$ and $x = \boxed{-2}$", "-2,1"),
    ("The answer is $x = 1$ or $x = -2$.", "-2,1"),
    (r"\boxed{0.5}, that is, \boxed{\frac12}", "1/2"),
    (r"\boxed{x = 5}", "5"),
    (r"\boxed{(x+1)^2}", "x^2+2x+1"),
    ("The answer is p - q.", "p - q"),
    (r"\boxed{\left(3, \frac{\pi}{2}\right)}", r"(3, \pi/2)"),
    (r"\boxed{52_{8}}", "52_8"),
    (r"\boxed{52}", "52_8"),
    ("Of the 5 students, the answer is Evelyn.", r"\text{Evelyn}"),
    (r"\boxed{C}", r"\text{(C)}"),
    ("1080", "She has 1,000 + 80.\n#### 1,080"),
    ("0.5", r"Halve 1 to get $\boxed{\frac{1}{2}}$, in 1 step."),
]
WRONG = [
    ("", "0"),
    (r"\boxed{}", "0"),
    ("The answer is", "0"),
    (r"<think>\boxed{72}", "72"),
    (r"<think>\boxed{72}</think>", "72"),
    (r"\boxed{72}<think>Then again", "72"),
    (r"\boxed{172}", "72"),
    (r"\boxed{-72}", "72"),
    (r"\boxed{72.5}", "72"),
    (r"It is 72, so \boxed{73}", "72"),
    ("The answer is not 72.", "72"),
    *[
        (hedge, answer)
        for answer in "12"
        for hedge in (
            "1 or 2",
            "The answer is 1 or 2.",
            "The answer is **1** or **2**.",
            "It is 1 apple or maybe 2 apples.",
            "#### 1 or 2",
            r"\boxed{1 or 2}",
            r"\boxed{1 \text{ or } 2}",
            r"\boxed{1 \text{ or maybe 2}}",
            r"\boxed{1 \text{ cm}, 2 \text{ cm}}",
            r"\boxed{1} \boxed{2}",
            r"\boxed{1}" + " On the other hand." * 20 + r"\boxed{2}",
            "<answer>1</answer><answer>2</answer>",
        )
    ],
    (r"\boxed{1} or \boxed{200}", "1200"),
    ("2^-99", "2^-98"),
    (r"\boxed{2^{-99}}", "2^{-98}"),
    (r"\boxed{2^{-999}}", "2^{-998}"),
    (r"\boxed{(1, 2^{-99})}", "(1, 2^{-98})"),
    (r"\boxed{0.0000001}", "0.0000002"),
    (r"\boxed{0.0000001}", "0"),
    (r"\boxed{0.33}", "1/3"),
    (r"\boxed{3, 5}", "3, 5, 7"),
    (r"\boxed{3, 5, 7, 9}", "3, 5, 7"),
    (r"\boxed{3, 5, 8}", "3, 5, 7"),
    (r"\boxed{(2, 1)}", "(1, 2)"),
    (r"\boxed{(3, 4)}", "(3, 4]"),
    (r"\boxed{2t}", "2"),
    (r"\boxed{3 \text{ million}}", "3"),
    (r"\boxed{52_9}", "52_8"),
    (r"\boxed{\text{seat}}", r"\text{east}"),
    (r"\boxed{\frac{1}{0}}", "1"),
]


@pytest.mark.parametrize(("text", "answer"), RIGHT, ids=lambda text: text[:40])
def test_presentation_is_ignored(text, answer):
    assert grade(text, answer).score == 1


@pytest.mark.parametrize(("text", "answer"), WRONG, ids=lambda text: text[:40])
def test_near_misses_and_hedges_are_wrong(text, answer):
    assert grade(text, answer).score == 0


@pytest.mark.parametrize("tower", ["9^{9^{9^{9^9}}}", "9**9**9**9", "(10^{100})!", "e^{e^{e^{e^{e^e}}}}"])
def test_a_power_tower_is_wrong_without_being_worked_out_even_off_the_main_thread(tower):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(grade, rf"\boxed{{{tower}}}", "7").result().score == 0


def test_the_reference_solution_earns_nothing_by_itself():
    assert grade("It is 5.", "6", solution="It is 5.").score == 0


def test_equal_answers_share_a_vote():
    votes = [
        grade(text, "9").answer for text in ("0.50", r"\boxed{\dfrac12}", r"\boxed{x=\frac{2}{4}}", "2", "No idea")
    ]
    assert votes == ["1/2", "1/2", "1/2", "2", None]
    assert grade(r"\boxed{1, 2}", "9").answer == grade(r"\boxed{2,1.0}", "9").answer


def test_feedback_names_the_fault_and_not_the_gold_answer():
    assert grade("#### 12", "987").feedback == "The final answer, 12, is not correct."
    assert "no final answer" in grade("Hmm.", "987").feedback
    assert "2 different final answers" in grade(r"\boxed{1} \boxed{987}", "987").feedback


def test_a_worked_solution_with_no_marked_answer_is_refused():
    with pytest.raises(UserError, match="no final answer marked"):
        GRADERS["math"].check(Problem("p", "?", "She adds 3 apples and then takes some away. " * 3), SandboxConfig())
