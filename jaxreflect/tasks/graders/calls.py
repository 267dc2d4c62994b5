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
# The keys that APIs put around a call, and those that they put beside it.
_HOLDING = {
    "tool_calls",
    "tool_call",
    "function_calls",
    "function_call",
    "functionCall",
    "calls",
    "function",
    "content",
}
_LABELS = {"id", "call_id", "type", "index", "role", "content", "thought", "reasoning", "explanation"}
_ENVELOPE = _HOLDING | _LABELS
_TYPES = re.compile(r"function|tool|call|message", re.IGNORECASE)
_TAKEN = "\0"  # Stands for a call that was read, in the rest of the reply.
_KEY = re.compile(r"""(?:\{\s*["']?|,\s*["'])([\w.-]++)["']?\s*:""")
_OPENING = re.compile(rf"({_NAME})\(([^()]*+)(\)?)", re.ASCII)
_CONTAINER = re.compile(r"[\[{]")
_OBJECT = re.compile(r"""\{\s*["'}]""")
_LATEX = re.compile(r"\\\w*\Z")
_EQUALS = re.compile(r" *=")
_OTHER_CALL = re.compile(
    r"<(?:function|invoke|tool)[= ]|<\|?(?:tool|function)\w*(?:begin|name)|Action Input:"
    r"""|[\])]\( *["']|[\])\w]\( *\w+ *= *["']"""  # What is called need not be a plain name, as in tools["erase"]("x").
    r"""|\{\s*["'](?:name|function|tool|action)["']\s*:\s*["'][\w.]+["']\s*[,}]"""
    r"""|\[ARGS\]|\bto=functions\.|<(?!br\b|a )\w+(?: \w+=["']| ?/>)|\n *arguments:\n"""
)
# Code or words around a call, by which it would run several times, or never, or as a part of something else.
_NOT_ONCE = re.compile(
    r"(?<!\*)CALL[\])]* *(?:\* *\w|[x\u00d7] ?\d|twice|\w+ times|if .* else|or CALL|&&|\|\|)|\d *\* *\[[^\]]*CALL"
    r"|CALL(?:\(|\[(?![/A-Z])|\.[a-z_]|,? +(?:(?:and|then|also) +)+\w\w+\()"
    r"|\bfor \w+ in \w*[(\[]|\bwhile \w+:"
    r"|(?:^|[:;] )[ \t`]*(?:for|while|if|else|def|lambda|repeat|do)\b.*(?:[:{]|\))(?:\n[ \t].*){0,8}?\s*CALL"
    r"""|(?:[\])"']\.|::|\w-|(?<!#)# *|// *|/\* *|<!-- *|False and )CALL"""
    r"|(?i:\bnot|\bnever|n't)(?: call| run| use)? +`?CALL".replace("CALL", _TAKEN),
    re.MULTILINE,
)
_RESULT = re.compile(rf"(?m)^(\w++)(?:: \w++)? *= *{_TAKEN}")
_FENCE = re.compile(r"```+(\w*)(.*?)(?:```+|\Z)", re.DOTALL)
_TEXT_FENCES = ("", "text", "plaintext", "math", "latex")
# All that a block of code may hold beside its calls.
_FRAMING = re.compile(
    rf"(?:#|//).*|^(?:import|from) [^;\n]*|\b(?:print|await)\b|\b\w++(?:: \w++)? *="
    rf"|<[^<>]*>|```\w*|\[TOOL_CALLS\]|[\s,;()\[\]{_TAKEN}]",
    re.MULTILINE,
)
# How other formats call a function. Its bare name in a sentence is no call.
_INVOKING = (
    r"""<(?:[^<>\n]*[="'])?NAME|["']\s*:\s*["']NAME["']|\[\s*["']NAME["']\s*,\s*[{\["']""",
    r"""NAME\s*\\?[(\uff08] *(?:\w+ *[=)\\]|["'])""",
    r"""(?<!`)NAME`[^`\n]+`|(?:^|\n)[ (]*NAME +["']""",
)
# These may also be a heading, if the function is then called.
_INVOKING_OR_HEADING = (
    r"(?i:action|tool|function|name|call)\W{0,3}[:=]\W{0,3}NAME(?! +[a-z]+ [a-z])",
    r"NAME(?:\[|<|:?\s*\{| +\w+=| +--\w|:\n +\w+:)",
)
# Beside a call, the name of another function is a command if it begins something too short to be a sentence.
_COMMAND = rf"(?:^|\n|{_TAKEN})[ \t;,&|(/$]*NAME(?:[^\w\n{_TAKEN}]++\w++){{0,2}}[^\w\n{_TAKEN}]*+(?!\w)"


class Call(NamedTuple):
    name: str
    arguments: dict[str, Any]


class _Found(NamedTuple):
    calls: list[Call]
    is_json: bool
    start: int
    end: int
    beside: dict[Any, Any]  # The further keys of a JSON call, which may hide another.


class Reading(NamedTuple):
    """All of a reply.

    Attributes:
      calls: those that could be read, in whatever form and place.
      has_unread: whether the rest has something that is, or tries to be, one more call.
      has_data: whether the rest has data or code, which beside a call may be another one.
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
    text = text.replace(_TAKEN, " ")
    found = list(_scan(text, parameters))
    rest, position = "", 0
    for part in found:
        taken = f'{json.dumps(part.beside)[:-1]}, "tool_call": {_TAKEN}}}' if part.beside else _TAKEN
        rest, position = rest + text[position : part.start] + taken, part.end
    rest += text[position:]
    for result in set(_RESULT.findall(rest)) - {*parameters}:  # To show a call's result is no further call.
        rest = re.sub(rf"(?m)^(?:print\({result}\)|{result})$", "", rest)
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
        or bool(keys & {*parameters, *_ARGUMENTS[:3]} or _OTHER_CALL.search(rest) or (calls and _NOT_ONCE.search(rest)))
        or _invokes(rest, parameters, {call.name for call in calls})
    )
    unwrapped = _unwrapped(rest)
    return Reading(calls, has_unread, unwrapped is None or not keys <= _ENVELOPE or _has_other_code(unwrapped))


def _unwrapped(rest: str) -> str | None:
    """Without the lists and objects around calls. None if one holds anything else, or an object holds no call."""
    position = 0
    while start := _CONTAINER.search(rest, position):
        position = _closing(rest, start.end())
        source = rest[start.start() : position]
        if _TAKEN not in source or _LATEX.search(rest, max(0, start.start() - 20), start.start()):
            if _OBJECT.match(rest, start.start()):
                return None
            position = start.end()
            continue
        try:
            if not _holds_only_calls(_data(source.replace(_TAKEN, json.dumps(_TAKEN)))):
                return None
        except (SyntaxError, ValueError, TypeError, RecursionError):
            return None
        rest, position = rest[: start.start()] + _TAKEN + rest[position:], start.end()
    return rest


def _holds_only_calls(data: Any) -> bool:
    if isinstance(data, list):
        return bool(data) and all(map(_holds_only_calls, data))
    if not isinstance(data, dict):
        return isinstance(data, str) and set(data) == {_TAKEN}
    labels = {key: item for key, item in data.items() if not (key in _HOLDING and _holds_only_calls(item))}
    is_plain = all(key in _LABELS and not isinstance(item, list | dict) for key, item in labels.items())
    return is_plain and len(labels) < len(data) and bool(_TYPES.search(str(labels.get("type", "function"))))


def _has_other_code(rest: str) -> bool:
    fenced = [code for language, code in _FENCE.findall(rest) if _TAKEN in code or language not in _TEXT_FENCES]
    return any(_FRAMING.sub("", code) for code in [*fenced, *_blocks(rest)])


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
    if (
        name.lower() in map(str.lower, known)
        or re.search(r"[_.]", name)
        or not inside.strip()
        or re.search(rf"""[="'{{{_TAKEN}]""", inside)
    ):
        return True
    beside = rest[: opening.start()].rpartition("\n")[2][-80:] + " " + rest[opening.end() :].partition("\n")[0][:80]
    return not re.search(r"[^\W\d]", re.sub(r"<[^<>]*>", "", _OPENING.sub("", beside)))


def _invokes(rest: str, known: Collection[str], called: Collection[str]) -> bool:
    for name in (name for name in known if name in rest):
        forms = _INVOKING if name in called else (*_INVOKING, *_INVOKING_OR_HEADING, *([_COMMAND] if called else []))
        if re.search("|".join(forms).replace("NAME", rf"(?<!\w){re.escape(name)}(?!\w)"), rest):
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
            yield _Found(calls, is_json, start.start(), position, beside)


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
