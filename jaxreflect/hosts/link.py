"""The connections between host 0 and the others, and the end of all hosts when one fails.

They are apart from the devices and have their own threads, so they work while a host is stuck in a collective.
"""

import atexit
import contextlib
import os
import pickle
import queue
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, NoReturn

GRACE_SECONDS = 5.0  # For the other hosts to meet the same error, and then again for them to exit.


class Failure(NamedTuple):
    cause: str
    status: int
    trace: str = ""


class _Peer:
    """One connection. It carries a heartbeat when there is nothing else to send."""

    def __init__(self, connection: socket.socket, lost_seconds: float) -> None:
        connection.settimeout(lost_seconds)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.connection, self._beat = connection, min(lost_seconds / 5, 1.0)
        self.inbox: queue.Queue[Any] = queue.Queue()
        self.outbox: queue.Queue[tuple[str, Any]] = queue.Queue()
        self.gone, self.sent_all = threading.Event(), threading.Event()

    def write(self) -> None:
        with contextlib.suppress(OSError):  # The reader reports a broken connection.
            while not self.sent_all.is_set():
                try:
                    message = self.outbox.get(timeout=self._beat)
                except queue.Empty:
                    message = ("beat", None)
                self.connection.sendall(pickle.dumps(message))
                if message[0] == "bye":
                    break
        self.sent_all.set()


class Link:
    """Host 0 is connected to every other host, and decides how a failure ends."""

    def __init__(self, index: int, count: int, connections: Mapping[int, socket.socket], lost_seconds: float) -> None:
        self.index, self.count, self._lost_seconds = index, count, lost_seconds
        self.on_stop: Callable[[Any], None] = lambda request: None
        self._peers = {host: _Peer(own, lost_seconds) for host, own in sorted(connections.items())}
        self._failures: dict[int, Failure] = {}
        self._changed, self._ending, self._shared = threading.Condition(), threading.Lock(), threading.Semaphore(0)
        for host, peer in self._peers.items():
            threading.Thread(target=peer.write, daemon=True).start()
            threading.Thread(target=self._read, args=(host, peer), daemon=True).start()
        if index == 0:
            threading.Thread(target=self._judge_failures, daemon=True).start()

    def exchange(self, value: Any) -> list[Any]:
        """Every host's value. If one never comes because its host has failed, the process ends meanwhile."""
        if self.index:
            self.send("value", value)
            return self._receive(0)
        values = [value, *map(self._receive, self._peers)]
        self.send("value", values)
        return values

    def fail(self, failure: Failure) -> None:
        """Returns only if every host has failed in the same way, so that they are still in step."""
        if self.index:
            self.send("failed", failure)
        else:
            self._note(0, failure)
        self._shared.acquire()

    def send(self, kind: str, content: Any = None) -> None:
        for peer in self._peers.values():
            peer.outbox.put((kind, content))

    def leave_at_exit(self) -> None:
        """Call it after JAX's import: exit handlers run in reverse, and that of JAX waits for all hosts."""

        def leave() -> None:
            self.send("bye")
            for peer in self._peers.values():
                peer.sent_all.wait(GRACE_SECONDS)

        atexit.register(leave)

    def _receive(self, host: int) -> Any:
        value = self._peers[host].inbox.get()
        if value is None:
            self._end(Failure(f"Host {host} has exited, while the others still need it.", 1))
        return value

    def _read(self, host: int, peer: _Peer) -> None:
        try:
            with peer.connection.makefile("rb") as stream:
                while (message := pickle.load(stream))[0] != "bye":
                    self._handle(host, *message)
        except (OSError, EOFError, pickle.UnpicklingError) as error:
            peer.gone.set()
            silent = isinstance(error, TimeoutError)
            cause = f"it has not answered for {self._lost_seconds:g} s" if silent else "its process has died"
            self._end(Failure(f"Host {host} is lost: {cause}. The same command resumes from the last checkpoint.", 1))
        peer.gone.set()
        peer.inbox.put(None)

    def _handle(self, host: int, kind: str, content: Any) -> None:
        if kind == "value":
            self._peers[host].inbox.put(content)
        elif kind == "stop":
            self.on_stop(content)
        elif kind == "failed":
            self._note(host, content)
        elif kind == "shared":
            self._shared.release()
        elif kind == "end":
            self._end(content)

    def _note(self, host: int, failure: Failure) -> None:
        with self._changed:
            self._failures[host] = failure
            self._changed.notify()

    def _judge_failures(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._failures)
                self._changed.wait_for(lambda: len(self._failures) == self.count, GRACE_SECONDS)
                failures, self._failures = self._failures, {}
            host, first = next(iter(failures.items()))
            if [own.cause for own in failures.values()] != [first.cause] * self.count:
                self._end(first._replace(cause=f"Host {host} failed: {first.cause}"))
            self.send("shared")
            self._shared.release()

    def _end(self, failure: Failure) -> NoReturn:
        """Exits without unwinding, since the main thread may be in a collective that will never finish."""
        self._ending.acquire()  # The first cause is the true one. Later ones wait here for the exit.
        try:
            os.write(2, f"\n{failure.trace}Error: {failure.cause}\n".encode(errors="replace"))
            if self.index == 0:  # It goes last: JAX aborts a host whose coordinator is gone.
                self.send("end", failure)
                deadline = time.monotonic() + GRACE_SECONDS
                for peer in self._peers.values():
                    peer.gone.wait(max(deadline - time.monotonic(), 0))
                sys.stdout.flush()
        finally:
            os._exit(failure.status)
