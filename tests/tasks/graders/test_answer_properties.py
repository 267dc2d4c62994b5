"""Seeded answers of every kind: a restyled one is always paid, and a changed one never is.

Each kind draws a value, and gives its spellings and those of values near it. Any spelling may be the gold answer.
"""

import calendar
import random

import pytest

from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import Problem

FRAMES = [
    r"After 3 steps we get $\boxed{{{}}}$.",
    r"<think>Is it 9?</think>\[ \boxed{{ {} }} \]",
    "<answer>{}</answer>",
    "It took 2 tries.\n**Answer:** ${}$",
    r"所以答案是\({}\)。",
]


def whole_number(draw):
    n = draw.randrange(1001, 10**7)

    def spelled(n):
        grouped = f"{n:,}"
        return [f"{n}", f"{n}.0", grouped, grouped.replace(",", "{,}"), rf"\${grouped}", f"{n} (dollars)", f"k = {n}"]

    spoiled = [f"{n} {word}" for word in ("hundred", "Thousand", "squared", "or more")]
    spoiled += [f"{n - 1} = {n}", f"{n - 2} 2", f"2k = {n}", f"{n}, {n + 1}", f"-{n}", f"{n}k"]
    return "?", spelled(n), spelled(n + draw.choice([-1, 1, 10])) + spoiled


def fraction(draw):
    top, bottom = draw.randrange(1, 60, 2), draw.choice([2, 4, 20, 50])

    def spelled(top):
        decimal = f"{top / bottom:.4f}"
        quotients = [f"{top}/{bottom}", rf"\dfrac{{{3 * top}}}{{{3 * bottom}}}"]
        return [*quotients, decimal, decimal.replace(".", ","), rf"{100 * top // bottom} \times 10^{{-2}}"]

    return "How much is left?", spelled(top), spelled(top + 2)


def measure(draw):
    n = draw.randrange(2, 90)
    same = [rf"{n} \text{{ km}}", f"{n} kilometres", f"{n} (km)", f"{1000 * n} meters"]
    return "?", same, [f"{n} meters", f"{n} kg", f"{n} km^2", f"{n} km/h", f"{n + 1} km"]


def clock(draw):
    hour, minute = draw.randrange(1, 6), draw.randrange(10, 30)

    def spelled(hour, minute, half):
        in_full = f"{hour + 12 * (half == 'p'):02}:{minute}"
        return [f"{hour}:{minute} {half}.m.", rf"{hour}:{minute}\text{{ {half.upper()}M}}", in_full]

    half, other = draw.sample("ap", 2)
    return "?", spelled(hour, minute, half), spelled(hour, minute, other) + spelled(2 * hour, 2 * minute, half)


def date(draw):
    year, (month, day) = draw.randrange(1900, 2100), draw.sample(range(1, 13), 2)

    def spelled(month, day):
        name = calendar.month_name[month]
        return [f"{year}-{month:02}-{day:02}", f"{month}/{day}/{year}", f"{name} {day}, {year}", f"{day} {name} {year}"]

    return "?", spelled(month, day), [*spelled(day, month), str(year - month - day)]


def expression(draw):
    a, b = draw.sample(range(2, 12), 2)
    letter = draw.choice("rmxtv")

    def spelled(x, y):
        return [f"({x} + {a})({y} - {b})", f"{x} {y} - {b}{x} + {a}{y} - {a * b}", rf"({y}-{b}) \cdot ({a}+{x})"]

    big = letter.upper()
    return "?", spelled(letter, big), spelled(big, letter) + spelled(letter, letter)


def equation(draw):
    a, b, c = draw.sample(range(2, 12), 3)

    def spelled(c):
        return [f"{a}x + {b}y = {c}", f"{2 * a}x+{2 * b}y-{2 * c}=0", f"{b}y = {c} - {a}x"]

    return "?", spelled(c), [*spelled(c + 1), f"{c}", "0", f"{a}x + {b}y", f"{a}x + {b}y > {c}"]


def interval(draw):
    low, high = sorted(draw.sample(range(-20, 20), 2))

    def spelled(high, bracket, sign):
        condition = f"{low} < x {sign} {high}"
        return [f"({low}, {high}{bracket}", condition, rf"\{{x \mid {condition}\}}", rf"x \in ({low},{high}{bracket}"]

    return "?", spelled(high, "]", r"\le"), spelled(high, ")", "<") + spelled(high + 1, "]", r"\leq")


def solutions(draw):
    *values, other = draw.sample(range(-40, 40), 4)

    def spelled(values):
        orders = [[str(value) for value in draw.sample(values, len(values))] for _ in range(3)]
        return [", ".join(orders[0]), rf"\{{{', '.join(orders[1])}\}}", r" \text{ or } ".join(orders[2])]

    return "Solve it.", spelled(values), spelled(values[1:]) + spelled([*values, other]) + spelled([other, *values[1:]])


def choice(draw):
    options = dict(zip("ABCDEFGH", draw.sample(range(10, 99), 8), strict=True))
    right, wrong = draw.sample(sorted(options), 2)

    def spelled(letter, option):
        return [f"{letter}. {option}", rf"\textbf{{({letter})}}\ {option}", f"{letter}) {option}"]

    question = "\n".join(["Which is it?", *(f"{letter}. {option}" for letter, option in options.items())])
    mixed = spelled(right, options[wrong]) + spelled(wrong, options[right])
    return question, [right, f"({right})", *spelled(right, options[right])], [wrong, f"{right} or {wrong}", *mixed]


def percentage(draw):
    n = draw.randrange(2, 99)
    same = [rf"{n}\%", f"{n} percent", rf"{n}.0\,\%", f"{n} (%)"]
    return "?", same, [rf"{n + 1}\%", rf"{n / 100}\%", rf"-{n}\%", f"{n} kg", f"{n / 10}"]


def matrix(draw):
    a, b, c, d = draw.sample(range(-30, 30), 4)

    def spelled(a, b, c, d):
        rows = rf"{a} & {b} \\ {c} & {d}"
        environments = [rf"\begin{{{name}}} {rows} \end{{{name}}}" for name in ("pmatrix", "bmatrix")]
        return [*environments, f"[[{a}, {b}], [{c}, {d}]]"]

    return "?", spelled(a, b, c, d), [*spelled(a, c, b, d), *spelled(c, d, a, b), f"{a * d - b * c}"]


def point(draw):
    x, y = draw.sample(range(-30, 30), 2)

    def spelled(x, y):
        return [f"({x}, {y})", rf"\left( \frac{{{2 * x}}}{{2}}, {y}.0 \right)", f"(x, y) = ({x}, {y})"]

    return "?", spelled(x, y), [*spelled(y, x), f"({x}, {y}, 0)", rf"\{{{x}, {y}\}}", f"{x}"]


KINDS = [whole_number, fraction, percentage, measure, clock, date, expression, equation]
KINDS += [interval, solutions, point, matrix, choice]


def misgraded(kind, *, changed):
    draw, faults = random.Random(kind.__name__), []
    for _ in range(12):
        question, same, different = kind(draw)
        for answer in different if changed else same:
            gold, reply = draw.choice(same), draw.choice(FRAMES).format(answer)
            if GRADERS["math"].grade(reply, Problem("p", question, gold), SandboxConfig()).correct == changed:
                faults.append((gold, reply))
    return faults


@pytest.mark.parametrize("kind", KINDS)
def test_a_restyled_answer_is_always_paid(kind):
    assert misgraded(kind, changed=False) == []


@pytest.mark.parametrize("kind", KINDS)
def test_a_changed_answer_is_never_paid(kind):
    assert misgraded(kind, changed=True) == []
