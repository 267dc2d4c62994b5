"""Checks chat messages and tool schemas, and brings them into the form that chat templates take."""

import json
import re
from typing import Any

from jaxreflect.tasks.data.records import Record

ROLES = ("system", "developer", "user", "assistant", "tool", "ipython")
_WRITTEN_OUT = re.compile(r"""\s*\[\s*\{\s*["'](role|content)["']\s*:""")
# BFCL's names for types, where JSON Schema has others.
_TYPES = {"dict": "object", "float": "number", "tuple": "array"}


def is_chat(record: Record, column: str) -> bool:
    """Messages may be written out as text, as they have to be in a CSV cell."""
    value = record.get(column)
    if isinstance(value, str):
        return bool(_WRITTEN_OUT.match(value))
    return isinstance(value, list | dict)


def messages_of(record: Record, column: str, value: Any) -> list[dict[str, Any]]:
    if isinstance(value, str):
        raise record.error(
            f"{column!r} begins like a list of messages, but is not valid JSON. Mend it, or if it is meant as text, "
            "make it the content of a message."
        )
    if not isinstance(value, list) or not all(isinstance(item, dict) and "role" in item for item in value):
        raise record.error(f'{column!r} must be text, or a list of messages with "role" and "content".')
    return [_message(record, column, item) for item in value]


def _message(record: Record, column: str, message: dict[str, Any]) -> dict[str, Any]:
    if message["role"] not in ROLES:
        raise record.error(f"{column!r} has the role {message['role']!r:.40}. Use one of {', '.join(ROLES)}.")
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    if isinstance(content, list) and all(isinstance(p, dict) and isinstance(p.get("text"), str) for p in content):
        content = "".join(part["text"] for part in content)
    if message["role"] in ("tool", "ipython") and isinstance(content, dict | list | int | float):
        content = json.dumps(content, ensure_ascii=False, default=str)  # A function's result, as it was returned.
    if isinstance(calls := message.get("tool_calls"), str) and calls:
        message = message | {"tool_calls": record.unpacked(calls)}
    if not isinstance(content, str):
        raise record.error(f'each message in {column!r} needs a "content" that is text.')
    # Parquet gives each message the keys of all the others, as nulls, and templates test whether a key is there.
    return {key: item for key, item in message.items() if item is not None} | {"content": content}


def tools_in(record: Record) -> list[dict[str, Any]]:
    """The column `tools`: one schema or a list of them, any of which may be written out as text."""
    record.drop_padding("tools")
    value = record.structure("tools")
    if not isinstance(value, list | dict) and not (record.text("tools") or "").strip():
        return []
    tools = tools_of([record.unpacked(tool) for tool in (value if isinstance(value, list) else [value])])
    if tools is None:
        raise record.error(
            "'tools' must hold function schemas, each an object with a name. If it is something else, rename it."
        )
    return tools


def tools_of(value: Any) -> list[dict[str, Any]] | None:
    """Function schemas, with or without OpenAI's wrapper. None if `value` is something else."""
    if not isinstance(value, list) or not all(isinstance(tool, dict) for tool in value):
        return None
    tools = [tool["function"] if isinstance(tool.get("function"), dict) else tool for tool in value]
    if not all(isinstance(tool.get("name"), str) for tool in tools):
        return None
    return [tool | {"parameters": _schema(tool["parameters"])} if "parameters" in tool else tool for tool in tools]


def _schema(schema: Any) -> Any:
    if not isinstance(schema, dict):
        return schema
    result = dict(schema)
    if schema.get("type") == "any":
        del result["type"]
    elif isinstance(schema.get("type"), str):
        result["type"] = _TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        result["items"] = _schema(schema["items"])
    if isinstance(schema.get("properties"), dict):
        result["properties"] = {name: _schema(item) for name, item in schema["properties"].items() if item is not None}
    return result
