"""A user's functions that see each step's metrics, and may stop the run."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect import hosts
from jaxreflect.errors import UserError
from jaxreflect.run.storage.logs import plain

Callback = Callable[[dict[str, Any]], Any]


def checked(callbacks: Callback | Sequence[Callback] | None) -> list[Callback]:
    listed = list(callbacks or ()) if isinstance(callbacks, list | tuple | None) else [callbacks]
    for callback in listed:
        try:
            inspect.signature(callback).bind({})  # type: ignore[arg-type]
        except TypeError:
            raise UserError(
                f"A callback must be a function of one argument, the step's metrics. {callback!r} is not."
            ) from None
        except ValueError:  # Some built-in functions have no signature.
            continue
    return listed  # type: ignore[return-value]


def ask_to_stop(callbacks: Sequence[Callback], metrics: Mapping[str, Any]) -> bool:
    """Calls each on host 0. Only True stops a run, since a function that logs may return a count or a handle."""

    def call() -> bool:
        answers = [callback(plain(metrics)) for callback in callbacks]
        return any(
            answer is True or (getattr(answer, "dtype", None) == np.bool_ and bool(answer)) for answer in answers
        )

    return bool(callbacks) and hosts.on_leader(call)
