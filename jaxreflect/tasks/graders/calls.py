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
    *("id", "call_id", "type", "index", "role", "content", "thought", "reasoning"),
}
_TAKEN = "\0"  # Stands for a call that was read, in the rest of the reply.
_KEY = re.compile(r"""(?:\{\s*["']?|,\s*["'])([\w.-]++)["']?\s*:""")
_OPENING = re.compile(rf"({_NAME})\(([^()]*+)(\)?)", re.ASCII)
_CALL_TAG = re.compile(r"<(?:function|invoke|tool)[= ]")
_REPEATED = re.compile(rf"{_TAKEN}[\])]* *\* *\d|\bfor \w+ in \w*[(\[]|\bwhile \w+:")


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]


class _Found(NamedTuple):
    calls: list[Call]
    is_json: bool
    start: int
    end: int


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
    ends = [0, *(part.end for part in found)]
    rest = _TAKEN.join(
        text[end:start] for end, start in zip(ends, [*(part.start for part in found), None], strict=True)
    )
    # "I'll call get_time() now" only announces the JSON that has the arguments.
    announced = {call.name for part in found if part.is_json for call in part.calls if call.arguments}
    calls = [
        call for part in found for call in part.calls if part.is_json or call.arguments or call.name not in announced
    ]
    keys = set(_KEY.findall(rest))
    has_unread = (
        any(_TAKEN not in block for block in _blocks(rest))
        or any(_is_call(opening, rest, parameters) for opening in _openings(rest))
        or bool(keys & {*parameters, *_ARGUMENTS[:3]} or _CALL_TAG.search(rest) or (calls and _REPEATED.search(rest)))
        or _invokes(rest, parameters, {call.name for call in calls})
    )
    return Reading(calls, has_unread, not keys <= _ENVELOPE)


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
    if name in known or re.search(r"[_.]", name) or not inside.strip() or re.search(rf"""[="'{{{_TAKEN}]""", inside):
        return True
    beside = rest[: opening.start()].rpartition("\n")[2][-80:] + " " + rest[opening.end() :].partition("\n")[0][:80]
    return not re.search(r"[^\W\d]", re.sub(r"<[^<>]*>", "", _OPENING.sub("", beside)))


def _invokes(rest: str, known: Collection[str], called: Collection[str]) -> bool:
    """Whether a known function is named as other formats name one: in a tag, as a value, or after "Action:"."""
    for name in known:
        word = rf"(?<![\w.]){re.escape(name)}(?!\w)"
        forms = [rf"<(?:[^<>\n]*[=\"'])?{word}", rf"""["']\s*:\s*["']{word}["']""", rf"""{word} +\((?: *\w+ *=|["'])"""]
        if name not in called:  # A heading may announce a call that follows.
            forms += [rf"(?i:action|tool|function|name|call)\W{{0,3}}[:=]\W{{0,3}}{word}", rf"{word}(?:\[| +\w+=)"]
        if name in rest and re.search("|".join(forms), rest):
            return True
    return False


def _scan(text: str, parameters: Parameters) -> Iterator[_Found]:
    position = 0
    while start := _START.search(text, position):
        source = text[start.start() : _closing(text, start.end())]
        try:
            calls = _from_json(_data(source), parameters) if start[0] == "{" else _from_python(source, parameters)
        except (SyntaxError, ValueError, TypeError, RecursionError):
            calls = []
        position = start.start() + len(source) if calls else start.end()
        if calls:
            yield _Found(calls, start[0] == "{", start.start(), position)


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


def _from_json(data: Any, known: Parameters) -> list[Call]:
    """A wrapper, such as OpenAI's `tool_calls`, gives nothing here, and the scan then goes on inside it."""
    match data:
        case {"name": str(name), **rest}:
            rest = {key: item for key, item in rest.items() if key not in _ENVELOPE or isinstance(item, dict | list)}
            if not rest:
                return [Call(name, {})] if name in known else []
            (key, arguments), *others = rest.items()
            arguments = json.loads(arguments, object_pairs_hook=_object) if isinstance(arguments, str) else arguments
            return [Call(name, arguments)] if key in _ARGUMENTS and not others and isinstance(arguments, dict) else []
        case dict() if all(name in known and isinstance(arguments, dict) for name, arguments in data.items()):
            return [Call(name, arguments) for name, arguments in data.items()]
    return []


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
