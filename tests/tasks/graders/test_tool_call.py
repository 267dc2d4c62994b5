"""Function calls, in the forms that models write them."""

import json

import pytest

from jaxreflect.errors import UserError
from jaxreflect.tasks.graders import GRADERS, SandboxConfig
from jaxreflect.tasks.problem import ExpectedCalls, Problem

PROPERTIES = {"city": {"type": "string"}, "days": {"type": "integer"}, "unit": {"type": "string"}}
TOOLS = [
    {"name": "weather.get", "parameters": {"type": "dict", "properties": PROPERTIES, "required": ["city"]}},
    {"name": "clock", "parameters": {"type": "dict", "properties": {}}},
]
WEATHER = {"weather.get": {"city": ["New York", "NYC"], "days": [1], "unit": ["kelvin", ""]}}
ARGUMENTS = {"city": "New York", "days": 1}
CALL = json.dumps({"name": "weather.get", "arguments": ARGUMENTS})


def grade(text, *calls, tools=TOOLS):
    problem = Problem("p", "?", tools=tools, target=ExpectedCalls(calls or [WEATHER]))
    return GRADERS["tool_call"].grade(text, problem, SandboxConfig())


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"[{CALL}]",
        f"I'll call weather.get() now:\n```json\n{CALL}\n```",
        f"<think>clock()</think><tool_call>\n{CALL}\n</tool_call>",
        "<|python_tag|>" + json.dumps({"name": "weather.get", "parameters": ARGUMENTS}),
        json.dumps({"tool_calls": [{"function": {"name": "weather_get", "arguments": json.dumps(ARGUMENTS)}}]}),
        json.dumps({"weather.get": ARGUMENTS}),
        str({"name": "weather.get", "arguments": ARGUMENTS}),
        "[weather.get(days=1, city='New York')]",
        'Here it is: print(weather.get(\n  "New York",\n  days=1))',
    ],
)
def test_every_form_of_a_call_is_read_alike(text):
    verdict = grade(text)
    assert (verdict.score, verdict.answer) == (1, '["weather.get", {"city": "New York", "days": 1}]')


def test_any_accepted_value_will_do_whatever_its_case():
    assert grade("weather.get(city='n.y.c.', days=1, unit='Kelvin')").score == 1


@pytest.mark.parametrize(
    ("text", "feedback"),
    [
        ("", "no readable"),
        (CALL[:-1], "no readable"),
        (f"<think>{CALL}", "no readable"),
        (f"<tool_call>{CALL}</tool_call><tool_call>{{</tool_call>", "no readable"),
        ("weather.get(city=input(), days=1)", "no readable"),
        ("{" * 3000 + "f(" * 3000, "no readable"),
        ("rain(days=1)", "no function rain"),
        ("clock()", "not the right function"),
        (CALL + CALL, "too many"),
        ("weather.get(days=1)", "lacks the argument city"),
        ("weather.get(city='NY', days=1)", "argument city"),
        ("weather.get('NYC')", "lacks an argument"),
        ("weather.get('NYC', True)", "argument days"),
        ("weather.get('NYC', '1')", "argument days"),
        ("weather.get('NYC', 1.0)", "argument days"),
        ("weather.get('NYC', 1, 'celsius')", "argument unit"),
        ("weather.get('NYC', 1, wind=True)", "should not be given wind"),
    ],
    ids=lambda text: text[:30],
)
def test_feedback_names_the_fault_and_no_expected_value(text, feedback):
    verdict = grade(text)
    assert verdict.score == 0
    assert feedback in verdict.feedback
    assert not any(secret in verdict.feedback for secret in ("York", "NYC", "kelvin"))


def test_nested_values_have_accepted_values_of_their_own():
    expected = {"f": {"rows": [[{"x": [1.0, 2.0], "y": ["a", ""]}]], "pair": [[1, 2]]}}
    texts = ["f(rows=[{'x': 2}], pair=(1, 2))", "f(rows=[{'x': 3}], pair=[1, 2])", "f(rows=[{'x': 1}], pair=[2, 1])"]
    assert [grade(text, expected, tools=()).score for text in texts] == [1, 0, 0]


def test_several_calls_may_come_in_any_order_but_each_counts_once():
    expected = [{"f": {"x": [1, 2]}}, {"f": {"x": [1]}}]
    texts = ["[f(x=1), f(x=2)]", "f(x=2)\nf(x=1)", "[f(x=2), f(x=2)]", "f(x=1)"]
    assert [grade(text, *expected, tools=()).score for text in texts] == [1, 1, 0, 0]


def test_without_a_target_the_answer_is_the_call():
    grader, problem = GRADERS["tool_call"], Problem("p", "?", "f(a='-5', b='', c={'d': [1]})")
    grader.check(problem, SandboxConfig())
    right = json.dumps({"name": "f", "arguments": {"a": "-5", "b": "", "c": {"d": [1.0]}}})
    texts = [right, right.replace("-5", "5"), right.replace("[1.0]", "1"), "f(a='-5', c={'d': [1]})"]
    assert [grader.grade(text, problem, SandboxConfig()).score for text in texts] == [1, 0, 0, 0]
    with pytest.raises(UserError, match="not a function call"):
        grader.check(Problem("p", "?", "42"), SandboxConfig())
