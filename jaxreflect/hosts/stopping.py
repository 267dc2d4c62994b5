"""SIGTERM, SIGHUP and Ctrl-C become a request, which all hosts follow at the same point."""

import contextlib
import ctypes
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from jaxreflect.hosts import group
from jaxreflect.hosts.group import Stop

T = TypeVar("T")

_get_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
_set_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int, ctypes.c_void_p)(("PyOS_setsig", ctypes.pythonapi))
_thread = threading.local()


def stop_signals() -> list[signal.Signals]:
    """At a shutdown, systemd follows SIGTERM with SIGHUP. Under `nohup` that one stays ignored."""
    return [signal.SIGINT, signal.SIGTERM, *[signal.SIGHUP] * (signal.getsignal(signal.SIGHUP) != signal.SIG_IGN)]


class _Requests:
    """The signals that one run has received."""

    def __init__(self) -> None:
        self.first: tuple[int, int] | None = None  # The signal and its host.
        self.interruptible = False
        self._listening, self._lock, self._interrupts = False, threading.Lock(), 0
        # A prompt or a notebook must outlive its run.
        self._may_exit = group.count() > 1 or not ("ipykernel" in sys.modules or hasattr(sys, "ps1"))

    def raise_if_interruptible(self) -> None:
        if self.first and self.interruptible and group.is_alone():
            self.interruptible = False
            raise Stop(*self.first)

    def _handle(self, number: int, frame: Any) -> None:
        self.first = self.first or (number, group.index())
        self._interrupts += number == signal.SIGINT
        if self._interrupts > 1 and not self._may_exit:
            raise KeyboardInterrupt
        self.raise_if_interruptible()

    def _hear(self, signals: socket.socket) -> None:
        """Python runs a handler only once the main thread is back from a compile or a collective. This never waits."""
        interrupts = 0
        while received := signals.recv(1):
            if received[0] not in stop_signals():
                continue
            self.first = self.first or (received[0], group.index())
            if group.link and not group.is_leader():
                group.link.send("stop", self.first)
            if received[0] == signal.SIGINT and (interrupts := interrupts + 1) == 1:
                os.write(2, b"\nStopping after a save. Press Ctrl-C again to exit at once.\n")
            elif received[0] == signal.SIGINT and self._may_exit:
                os.write(2, b"\nInterrupted. The same command resumes from the last checkpoint.\n")
                os._exit(130)

    def from_other_host(self, request: tuple[int, int]) -> None:
        with self._lock:
            self.first = self.first or request
            if self._listening:  # Ends a wait for the verifier.
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)

    @contextlib.contextmanager
    def listening(self) -> Iterator[None]:
        # jax.distributed may have set a handler from C++, which the signal module does not know of.
        before = {number: (signal.getsignal(number), _get_handler(number)) for number in stop_signals()}
        reader, writer = socket.socketpair()
        writer.setblocking(False)
        hearing = threading.Thread(target=self._hear, args=(reader,), daemon=True)
        hearing.start()
        wakeup = signal.set_wakeup_fd(writer.fileno())
        try:
            for number in before:
                signal.signal(number, self._handle)
            self._listening = True
            yield
        finally:
            with self._lock:
                self._listening = False
            for number, (python, native) in before.items():
                signal.signal(number, signal.SIG_DFL if python is None else python)
                _set_handler(number, native)
            signal.set_wakeup_fd(wakeup)
            writer.shutdown(socket.SHUT_WR)
            hearing.join()
            reader.close()
            writer.close()


@contextlib.contextmanager
def stoppable() -> Iterator[None]:
    """In this block a signal to any host makes `pause` raise on all. Only the main thread can receive signals."""
    requests = _thread.requests = _Requests()
    if group.link:
        group.link.on_stop = requests.from_other_host
        group.gather(None, "listening")  # Or a request could reach host 0 before it can take one.
    on_main = threading.current_thread() is threading.main_thread()
    try:
        with requests.listening() if on_main else contextlib.nullcontext():
            yield
    finally:
        _thread.requests = None


def pause() -> None:
    """A point at which the work in hand can be abandoned. Every host must reach it. Free outside `stoppable`.

    Raises:
      Stop: on every host, if any has been asked to stop.
    """
    requests = getattr(_thread, "requests", None)
    if requests is not None and not group.is_alone():
        for request in filter(None, group.gather(requests.first, "pause")):
            raise Stop(*request)


def interruptibly(function: Callable[[], T]) -> T:
    """As `on_leader`, but a request to stop raises Stop inside `function`, as Ctrl-C raises KeyboardInterrupt."""
    requests = getattr(_thread, "requests", None)
    if requests is None or group.is_alone():
        return group.on_leader(function)

    def run() -> T:
        try:
            requests.interruptible = True
            requests.raise_if_interruptible()
            return function()
        finally:
            requests.interruptible = False

    return group.on_leader(run)
