"""What hosts do together. Every host must make the same calls in the same order, from one thread."""

import contextlib
import itertools
import pickle
import threading
import traceback
import weakref
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Generic, TypeVar

import cloudpickle

from jaxreflect.errors import UserError
from jaxreflect.hosts.link import Failure, Link

T = TypeVar("T")

link: Link | None = None  # Set once, by `together`, if there are several hosts.
_thread = threading.local()
_joint: "weakref.WeakValueDictionary[int, Joint[Any]]" = weakref.WeakValueDictionary()
_numbers = itertools.count()

_SAME_CODE = (
    "Every host must run the same code on the same values: take random numbers from actor.rng(), put outside "
    "effects into actor.once(...), and do not rely on the order of a set."
)


class Stop(BaseException):
    """A signal has asked the run to stop. It is no Exception, so that a method's `except` lets it pass."""

    def __init__(self, signal: int, host: int) -> None:
        super().__init__(signal, host)
        self.signal, self.host = signal, host


def count() -> int:
    return link.count if link else 1


def index() -> int:
    return link.index if link else 0


def is_leader() -> bool:
    return index() == 0


def is_alone() -> bool:
    """Whether this code runs inside `on_leader`, where the other hosts take no part."""
    return getattr(_thread, "alone", False)


@contextlib.contextmanager
def _alone(value: bool) -> Iterator[None]:
    before, _thread.alone = is_alone(), value
    try:
        yield
    finally:
        _thread.alone = before


def gather(value: T, purpose: str = "gather") -> list[T]:
    """Each host's value, in order. Hosts that come with different purposes have fallen out of step."""
    if link is None:
        return [value]
    if is_alone():
        raise RuntimeError("gather was called inside on_leader, which only one host runs")
    purposes, values = zip(*link.exchange((purpose, cloudpickle.dumps(value))), strict=True)
    for host, other in enumerate(purposes):
        if other != purposes[0]:
            raise UserError(
                f"The hosts are out of step: host 0 is at {purposes[0]!r} and host {host} at {other!r}. {_SAME_CODE}"
            )
    return [value if host == link.index else pickle.loads(own) for host, own in enumerate(values)]


def require_same(what: str, values: Mapping[str, Any], fix: str = _SAME_CODE) -> None:
    """Raises a UserError on every host, naming the entries of `values` in which a host differs from host 0."""
    first, *others = gather(dict(values), what)
    for host, own in enumerate(others, 1):
        if keys := [key for key in first | own if first.get(key) != own.get(key)]:
            changes = "; ".join(f"{key} is {first.get(key)!r} and {own.get(key)!r}" for key in keys)
            raise UserError(f"Hosts 0 and {host} differ in {what}: {changes}. {fix}")


def on_leader(function: Callable[[], T]) -> T:
    """Runs `function` on host 0. Every host gets its result, or its exception. Calls may be nested."""
    if link is None or is_alone():
        with _alone(True):
            return function()
    if link.index:
        return _follow()
    try:
        with _alone(True):
            result = function()
    except (Exception, Stop) as error:
        gather(("raised", _portable(error)), "on_leader")
        raise
    gather(("returned", result), "on_leader")
    return result


def _follow() -> Any:
    while True:
        message: Any = gather(None, "on_leader")[0]
        kind, content = message
        if kind == "returned":
            return content
        if kind == "raised":
            raise content
        number, arguments = content
        with contextlib.suppress(Exception, Stop), watch():  # Host 0 has met it too, and says what follows.
            _joint[number].function(*arguments)


def _portable(error: BaseException) -> BaseException:
    try:
        return pickle.loads(cloudpickle.dumps(error))
    except Exception:
        return RuntimeError(f"{type(error).__name__}: {error}")


class Joint(Generic[T]):
    """A function that uses the devices. Calling it inside `on_leader` has the waiting hosts run it too."""

    def __init__(self, function: Callable[..., T]) -> None:
        self.function, self._number = function, next(_numbers)
        _joint[self._number] = self

    def __call__(self, *arguments: Any) -> T:
        summon = is_alone()
        with _alone(False), watch():
            if summon:
                gather(("call", (self._number, arguments)), "on_leader")
            return self.function(*arguments)


@contextlib.contextmanager
def watch() -> Iterator[None]:
    """An exception that every host meets passes as usual. Any other ends all processes, with one message.

    Put one inside each block whose exit involves the other hosts.
    """
    try:
        yield
    except GeneratorExit:
        raise
    except BaseException as error:
        if link is not None and not hasattr(error, "on_all_hosts"):
            link.fail(_failure(error))
            error.on_all_hosts = True  # type: ignore[attr-defined]
        raise


def _failure(error: BaseException) -> Failure:
    if isinstance(error, UserError):
        return Failure(str(error), 2)
    if isinstance(error, KeyboardInterrupt):
        return Failure("It was interrupted.", 130)
    trace = "".join(traceback.format_exception(error)) if isinstance(error, Exception) else ""
    return Failure(f"{type(error).__name__}: {error}", 1, trace)
