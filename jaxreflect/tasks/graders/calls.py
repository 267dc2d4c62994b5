"""Reads the function calls in a reply, written as JSON or as Python. Nothing is run."""

import ast
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jaxreflect.tasks.graders.reply import parse_python

Parameters = Mapping[str, Sequence[str]]

_MAX_DEPTH = 32
_NAME = r"(?<!\w)[A-Za-z_]\w*+(?:\.\w++)*+"
_START = re.compile(rf"\{{|{_NAME}\(", re.ASCII)
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*+"|'(?:\\.|[^'\\])*+'|[(){}\[\]]""", re.DOTALL)
_CONSTANTS = {"true": True, "false": False, "null": None}
_ARGUMENTS = ("arguments", "parameters", "args", "input")
# The keys that APIs put around a call or beside it.
_ENVELOPE = {
    *("tool_calls", "tool_call", "function_calls", "function_call", "functionCall", "calls", "function"),
    *("id", "call_id", "type", "index", "role", "content", "thought", "reasoning", "explanation"),
}
_TAKEN = "\0"  # Stands for a call that was read, in the rest of the reply.
_KEY = re.compile(r"""(?:\{\s*["']?|,\s*["'])([\w.-]++)["']?\s*:""")
_OPENING = re.compile(rf"({_NAME})\(([^()]*+)(\)?)", re.ASCII)
_EQUALS = re.compile(r" *=")
_OTHER_CALL = re.compile(
    r"<(?:function|invoke|tool)[= ]|<\|?(?:tool|function)\w*(?:begin|name)|Action Input:"
    r"""|[\])]\( *["']|[\])\w]\( *\w+ *= *["']"""  # What is called need not be a plain name, as in tools["erase"]("x").
    r"""|\{\s*["'](?:name|function|tool|action)["']\s*:\s*["'][\w.]+["']\s*[,}]"""
)
_REPEATED = re.compile(rf"{_TAKEN}[\])]* *\* *\d|\d *\* *\[[^\]]*{_TAKEN}|\bfor \w+ in \w*[(\[]|\bwhile \w+:")
# How other formats call a function. Its bare name in a sentence is no call.
_INVOKING = (
    r"""<(?:[^<>\n]*[="'])?NAME|["']\s*:\s*["']NAME["']|\[\s*["']NAME["']\s*,\s*[{\["']""",
    r"""NAME\s*\\?[(\uff08] *(?:\w+ *[=)\\]|["'])""",
)
# These may also be a heading, if the function is then called.
_INVOKING_OR_HEADING = (
    r"(?i:action|tool|function|name|call)\W{0,3}[:=]\W{0,3}NAME(?! +[a-z]+ [a-z])",
    r"NAME(?:\[|<|:?\s*\{| +\w+=| +--\w|:\n +\w+:)",
)


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]


class _Found(NamedTuple):
    calls: list[Call]
    is_json: bool
    start: int
    end: int
    beside: str  # The further keys of a JSON call, which may hide another.


class Reading(NamedTuple):
    """All of a reply.

    Attributes:
      calls: those that could be read, in whatever form and place.
      has_unread: whether the rest has something that is, or tries to be, one more call.
      has_data: whether the rest has a JSON object, which beside a call may be the arguments of another.
    """

    calls: list[Call]
    has_unread: bool
    has_data: bool


def find_calls(text: str, parameters: Parameters) -> list[Call]:
    """The calls to run, in order. `parameters` lists those of each known function, to name positional arguments."""
    chosen = []
    for block in _blocks(text) or [text]:
        found = list(_scan(block, parameters))
        # Beside JSON, what looks like Python is prose about the call.
        chosen.append([call for part in [part for part in found if part.is_json] or found for call in part.calls])
    return [call for calls in chosen for call in calls] if all(chosen) else []


def read_all(text: str, parameters: Parameters) -> Reading:
    """For grading, where no call may go unseen: another reader might run one that `find_calls` passes over."""
    found = list(_scan(text, parameters))
    rest, position = "", 0
    for part in found:
        rest, position = rest + text[position : part.start] + _TAKEN + part.beside, part.end
    rest += text[position:]
    # "I'll call get_time() now" only announces the JSON that has the arguments.
    announced = {call.name for part in found if part.is_json for call in part.calls if call.arguments}
    calls = [
        call
        for part in found
        for call in part.calls
        if part.is_json or call.arguments or call.name not in announced or not _follows_a_word(text, part.start)
    ]
    keys = set(_KEY.findall(rest))
    has_unread = (
        any(_TAKEN not in block for block in _blocks(rest))
        or any(_is_call(opening, rest, parameters) for opening in _openings(rest))
        or bool(keys & {*parameters, *_ARGUMENTS[:3]} or _OTHER_CALL.search(rest) or (calls and _REPEATED.search(rest)))
        or _invokes(rest, parameters, {call.name for call in calls})
    )
    return Reading(calls, has_unread, not keys <= _ENVELOPE)


def _follows_a_word(text: str, position: int) -> bool:
    return text[:position].rstrip(" `*")[-1:].isalpha()


def _blocks(text: str) -> list[str]:
    return [part.partition("</tool_call>")[0] for part in text.split("<tool_call>")[1:]]


def _openings(rest: str) -> Iterator[re.Match[str]]:
    """Each name with a bracket, also inside another's brackets."""
    position = 0
    while opening := _OPENING.search(rest, position):
        yield opening
        position = opening.start(2)


def _is_call(opening: re.Match[str], rest: str, known: Collection[str]) -> bool:
    """Whether a name with a bracket is more than prose, such as "sqrt(4)" or "file(s)" in a sentence."""
    name, inside, _ = opening.groups()
    if name == "print" and inside.strip() == _TAKEN:
        return False
    if name not in known and (rest.endswith("\\", 0, opening.start()) or _EQUALS.match(rest, opening.end())):
        return False  # LaTeX, or an equation
    if name in known or re.search(r"[_.]", name) or not inside.strip() or re.search(rf"""[="'{{{_TAKEN}]""", inside):
        return True
    beside = rest[: opening.start()].rpartition("\n")[2][-80:] + " " + rest[opening.end() :].partition("\n")[0][:80]
    return not re.search(r"[^\W\d]", re.sub(r"<[^<>]*>", "", _OPENING.sub("", beside)))


def _invokes(rest: str, known: Collection[str], called: Collection[str]) -> bool:
    for name in (name for name in known if name in rest):
        forms = "|".join(_INVOKING if name in called else _INVOKING + _INVOKING_OR_HEADING)
        if re.search(forms.replace("NAME", rf"(?<!\w){re.escape(name)}(?!\w)"), rest):
            return True
    return False


def _scan(text: str, parameters: Parameters) -> Iterator[_Found]:
    position = 0
    while start := _START.search(text, position):
        source = text[start.start() : _closing(text, start.end())]
        try:
            is_json = start[0] == "{"
            calls, beside = _from_json(_data(source), parameters) if is_json else (_from_python(source, parameters), {})
        except (SyntaxError, ValueError, TypeError, RecursionError):
            calls = []
        position = start.start() + len(source) if calls else start.end()
        if calls:
            yield _Found(calls, is_json, start.start(), position, json.dumps(beside) if beside else "")


def _closing(text: str, position: int) -> int:
    """Where the bracket before `position` is closed, or `position` if it is not."""
    depth = 1
    for token in _TOKEN.finditer(text, position):
        depth += (token[0] in "({[") - (token[0] in ")}]")
        if depth == 0:
            return token.end()
        if depth > _MAX_DEPTH:
            break
    return position


def _data(source: str) -> Any:
    try:
        return json.loads(source, object_pairs_hook=_object)
    except json.JSONDecodeError:
        return _literal(_expression(source))


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A key that is given twice has two values, and readers differ in which they take."""
    if len(found := dict(pairs)) < len(pairs):
        raise ValueError("a key is repeated")
    return found


def _expression(source: str) -> ast.expr:
    match parse_python(source).body:
        case [ast.Expr(value)]:
            return value
    raise ValueError(source)


class _AsJson(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(_CONSTANTS[node.id]) if node.id in _CONSTANTS else node

    def visit_Dict(self, node: ast.Dict) -> ast.AST:
        _object([(ast.dump(key), None) for key in node.keys if key])
        return self.generic_visit(node)


def _literal(node: ast.expr) -> Any:
    """A Python literal as JSON would hold it, with lists for tuples."""
    return json.loads(json.dumps(ast.literal_eval(_AsJson().visit(node))))


def _from_json(data: Any, known: Parameters) -> tuple[list[Call], dict[Any, Any]]:
    """The calls, and the keys that are left. The scan goes on inside a wrapper, such as OpenAI's `tool_calls`."""
    match data:
        case {"name": str(name), **rest} if key := next((key for key in _ARGUMENTS if key in rest), None):
            arguments = rest.pop(key)
            arguments = json.loads(arguments, object_pairs_hook=_object) if isinstance(arguments, str) else arguments
            return [Call(name, arguments)] if isinstance(arguments, dict) else [], rest
        case {"name": str(name), **rest} if name in known and rest.keys() <= _ENVELOPE:
            return [Call(name, {})], rest
        case dict() if all(name in known and isinstance(arguments, dict) for name, arguments in data.items()):
            return [Call(name, arguments) for name, arguments in data.items()], {}
    return [], {}


def _from_python(source: str, parameters: Parameters) -> list[Call]:
    node, name = _expression(source), source.partition("(")[0]
    if not isinstance(node, ast.Call):
        return []
    if name not in parameters and not node.keywords and (node.args or parameters):
        return []  # prose, such as sqrt(4)
    # An argument that has no name keeps its position for one, which matches nothing.
    names = [*parameters.get(name, ()), *(f"#{index + 1}" for index in range(len(node.args)))]
    pairs = [*zip(names, node.args, strict=False), *((keyword.arg or "**", keyword.value) for keyword in node.keywords)]
    return [Call(name, _object([(key, _literal(value)) for key, value in pairs]))]
