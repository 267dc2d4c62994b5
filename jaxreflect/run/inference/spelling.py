"""How a message names an option, so that its advice can be typed where the user is. A name with a dot is a key."""

from typing import Protocol


class Spelling(Protocol):
    def __call__(self, name: str, value: object = None) -> str: ...


def as_flag(name: str, value: object = None) -> str:
    if "." in name:
        return f"--config.{name}={value}"
    return f"--{name.replace('_', '-')}" + ("" if value is None else f" {'none' if value is False else value}")


def as_argument(name: str, value: object = None) -> str:
    if "." in name:
        return f"overrides={ {name: value} }"
    return f"`{name}`" if value is None else f"{name}={value!r}"
