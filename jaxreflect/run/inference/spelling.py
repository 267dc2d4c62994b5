"""How a message names an option, so that its advice can be typed where the user is."""

from typing import Protocol


class Spelling(Protocol):
    def __call__(self, name: str, value: object = None) -> str: ...


def as_flag(name: str, value: object = None) -> str:
    return f"--{name.replace('_', '-')}" + ("" if value is None else f" {value}")


def as_argument(name: str, value: object = None) -> str:
    return f"`{name}`" if value is None else f"{name}={value!r}"
