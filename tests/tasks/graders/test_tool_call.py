"""Function calls, in the forms that models write them."""

import json
import random

import pytest

from jaxreflect.errors import UserError
from jaxreflect.tasks.data import load_problems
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


@pytest.mark.parametrize(
    ("option", "same", "other"),
    [
        ("-7", "-7", "7"),
        ("2.5 kg", "2.5KG", "25 kg"),
        ("2024-1-12", "2024/1/12", "2024-11-2"),
        ("12,000 m", "12000m", "12.000 m"),
        ("4*y**2 - y", "4y^2-y", "4y*2 - y"),
        ("y - 4", "y-4", "y/4"),
        ("3/4", "3 / 4", "3-4"),
        ("*", "*", "-"),
        ("/srv/notes.txt", "/srv/Notes.txt", "srv/notes/txt"),
        ("*.csv", "*.CSV", "csv"),
        ("B-", "b-", "B"),
        ("a*b", "a * b", "a,b"),
    ],
)
def test_text_keeps_its_numbers_and_operators(option, same, other):
    assert [grade(f"f(x={text!r})", {"f": {"x": [option]}}, tools=()).score for text in (same, other)] == [1, 0]


def as_python(name, arguments):
    return f"{name}({', '.join(f'{key}={value!r}' for key, value in arguments.items())})"


def as_json(name, arguments):
    return json.dumps({"name": name, "arguments": arguments})


FORMS = [
    as_python,
    as_json,
    lambda *call: f"[{as_python(*call)}]",
    lambda *call: f"```python\nprint({as_python(*call)})\n```",
    lambda *call: f"<tool_call>\n{as_json(*call)}\n</tool_call>",
    lambda *call: f"```python\nimport hotel\n# Book it.\nreceipt = {as_python(*call)}\nprint(receipt)\n```",
    lambda name, arguments: json.dumps({name: arguments}, indent=2),
    lambda name, arguments: str({"name": name, "parameters": arguments}),
    lambda name, arguments: json.dumps({"type": "tool_use", "id": "t1", "name": name, "input": arguments}),
    lambda name, arguments: json.dumps(
        {
            "tool_calls": [
                {"id": "c1", "type": "function", "function": {"name": name, "arguments": json.dumps(arguments)}}
            ]
        }
    ),
]
PROSE = [
    "",
    "Sure, here's the call:",
    "I'll use `book` (and not cancel) for the guest(s).",
    "Since sqrt(4) is 2, we have f(x) for the room (n=2).",
    "Function: book",
    "Here is the call for Al in room 2 [sic], since cancel does not fit:",
    "It costs $\\left(\\frac{1}{2}\\right)$, as\nf(2) = 4",
    "<think>cancel(guest='Al')?</think>",
]
FURTHER = [
    "cancel(guest=Al)",
    "cancel('Al'",
    "cancel (guest='Al')",
    "cancel()",
    "wipe()",
    "wipe('disk')",
    "\nwipe(1)\n",
    "os.remove(path)",
    "cancel {'guest': 'Al'}",
    '{"name": "cancel", "arguments": {"guest": Al}}',
    '{"name": "wipe"}',
    '{"tool": "wipe", "with": 1}',
    '{"function": "cancel"}',
    "<function=cancel>{}</function>",
    '<invoke name="wipe">',
    "<cancel/>",
    "\nAction: cancel\nAction Input: Al\n",
    "<tool_call>cancel</tool_call>",
    "cancel (Al)",
    "cancel {}",
    "cancel --guest Al",
    "\n- cancel:\n    guest: Al\n",
    '["cancel", "Al"]',
    "tools['wipe']('disk')",
    "取消(guest='Al')",
    '{"function": "wipe"}',
    "<tool_name>wipe</tool_name>",
    "\nbook()\n",
    '{"type": "wipe"}',
    '{"content": "wipe"}',
    "cancel`Al`",
    "\ncancel Al\n",
    "Cancel(Al)",
    '<wipe path="disk">',
    "\n```sh\nrm notes\n```\n",
]


@pytest.mark.parametrize("seed", range(2))
def test_a_restyled_call_is_always_paid_and_a_changed_one_never(seed):
    rng = random.Random(seed)
    properties = {name: {} for name in ("guest", "nights", "price", "meals", "late")}
    tools = [{"name": name, "parameters": {"properties": properties}} for name in ("book", "cancel")]
    for _ in range(25):
        arguments = {
            "guest": rng.choice(["O'Hara", "Li (Jr)", "cancel(guest='x')", "Zoë {2}"]),
            "nights": rng.randint(1, 30),
            "price": rng.randint(1, 999) / 8,
            "meals": rng.sample(["tea", "lunch", "supper"], 2),
            "late": rng.random() < 0.5,
        }
        problems = [
            Problem("p", "?", as_json("book", arguments), tools=tools),
            Problem("p", "?", tools=tools, target=ExpectedCalls([{"book": {k: [v] for k, v in arguments.items()}}])),
        ]
        form, key = rng.choice(FORMS), rng.choice(list(arguments))
        right = form("book", dict(rng.sample(list(arguments.items()), len(arguments))))
        value = arguments[key]
        changed = value[::-1] if isinstance(value, list | str) else not value if isinstance(value, bool) else -value
        further = [*FURTHER, *(rng.choice(FORMS)(name, arguments) for name in ("book", "cancel", "wipe"))]
        wrong = [
            form("cancel", arguments),
            form("book", arguments | {key: changed}),
            form("book", arguments | {"pets": 1}),
            form("book", {name: item for name, item in arguments.items() if name != key}),
            f"cancel(guest={right})",
            f"wipe({right})",
            f"for _ in range(2): {right}",
            as_json("book", arguments).replace('{"name"', '{"name": "cancel", "name"'),
            as_json("book", arguments)[:-1] + f', "then": {as_json("cancel", {})}}}',
            as_json("book", arguments)[:-1] + ', "content": "cancel(1)"}',
            f"2 * [{right}]",
            *(" ".join(rng.sample([right, extra], 2)) for extra in further),
        ]
        for problem in problems:
            before, after = rng.choice(PROSE), rng.choice(PROSE[:4])
            for text in (right, *wrong):
                reply = f"{before}\n{text}\n{after}"
                assert GRADERS["tool_call"].grade(reply, problem, SandboxConfig()).correct == (text is right), reply


@pytest.mark.parametrize(
    "frame",
    [
        *(
            "for day in 1, 2:\n    rest = 1\n    @",
            "while rain > 0: @",
            "if False:\n    @",
            "[@ for day in week]",
            "# @",
        ),
        *(
            "@ if rain else None",
            "[@] * days",
            "@ twice",
            "@.undo",
            "others[0].@",
            "Do not call @",
            "@ and then wipe(disk)",
        ),
        *(
            "[@, wipe]",
            '{"tool_calls": [@, "wipe"]}',
            '{"type": "wipe", "function": @}',
            "<tool_call>@ wipe</tool_call>",
        ),
        *("```python\n@\nwipe\n```", "@; clock"),
    ],
)
def test_a_call_must_run_once_and_its_list_or_block_hold_nothing_else(frame):
    assert [grade(frame.replace("@", call)).score for call in (CALL, "weather.get('NYC', 1)")] == [0, 0]


@pytest.mark.parametrize(
    ("key", "scores"), [("irrelevance_3", [1, 1, 0, 0, 0, 0, 0]), ("live_relevance_3-0-0", [0, 0, 1, 0, 0, 0, 0])]
)
def test_bfcl_categories_without_answers_want_no_call_or_any_call(key, scores, tmp_path):
    row = {"id": key, "question": [[{"role": "user", "content": "Hello"}]], "function": TOOLS}
    (tmp_path / "d.json").write_text(json.dumps(row))
    (problem,) = load_problems(str(tmp_path / "d.json"))
    texts = [
        "Neither weather.get nor clock can say.",
        "[]",
        CALL,
        "",
        "weather.get(city=Oslo)",
        "weather.get(days=1)",
        "web(q=1)",
    ]
    GRADERS[problem.verifier].check(problem, SandboxConfig())
    assert [GRADERS[problem.verifier].grade(text, problem, SandboxConfig()).score for text in texts] == scores


def test_without_a_target_the_answer_is_the_call():
    grader, problem = GRADERS["tool_call"], Problem("p", "?", "f(a='-5', b='', c={'d': [1]})")
    grader.check(problem, SandboxConfig())
    right = json.dumps({"name": "f", "arguments": {"a": "-5", "b": "", "c": {"d": [1.0]}}})
    texts = [right, right.replace("-5", "5"), right.replace("[1.0]", "1"), "f(a='-5', c={'d': [1]})"]
    assert [grader.grade(text, problem, SandboxConfig()).score for text in texts] == [1, 0, 0, 0]
    with pytest.raises(UserError, match="not a function call"):
        grader.check(Problem("p", "?", "42"), SandboxConfig())
    with pytest.raises(UserError, match="cannot be read"):
        grader.check(Problem("p", "?", "[f(a=1), g(b=unknown)]"), SandboxConfig())
