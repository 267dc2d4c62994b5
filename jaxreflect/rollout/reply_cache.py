"""The replies that an endpoint has sent, and what they cost. A request is paid for once."""

import contextlib
import json
import re
import threading
from collections.abc import Iterator
from typing import NamedTuple

from jaxreflect import files
from jaxreflect.errors import ResumableError, UserError

_FILE = re.compile(r"([0-9a-f]{32})-(\d+)\.json")  # The request's hash and its cost, so that a listing gives the total.


class Reply(NamedTuple):
    text: str
    stopped: bool
    prompt_tokens: int
    completion_tokens: int

    @property
    def cost(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class ReplyCache:
    """A file for each reply, since a bucket cannot append. Without a folder, only costs are kept. Threads share it."""

    def __init__(self, folder: files.Location | None, token_cap: int | None) -> None:
        self._folder, self._cap, self._changed = folder, token_cap, threading.Condition()
        self._reserved = 0  # The most that the requests in flight can cost.
        with files.explained("read", folder) if folder else contextlib.nullcontext():
            found = [*filter(None, map(_FILE.fullmatch, files.names(folder) if folder else ()))]
        self._names, self.spent = {name[1]: name[0] for name in found}, sum(int(name[2]) for name in found)

    def get(self, key: str) -> Reply | None:
        if not (self._folder and key in self._names):
            return None
        with files.explained("read", file := self._folder / self._names[key]):
            content = files.read(file)
        try:
            return Reply(**json.loads(content or b""))
        except (ValueError, TypeError):
            raise UserError(f"The cached reply {file} is damaged. Delete it, and it will be asked for again.") from None

    def put(self, key: str, reply: Reply) -> None:
        with self._changed:
            self.spent += reply.cost
        if self._folder:
            with files.explained("write to", self._folder):
                files.write(self._folder / (name := f"{key}-{reply.cost}.json"), json.dumps(reply._asdict()).encode())
            self._names[key] = name

    @contextlib.contextmanager
    def reserving(self, most: int) -> Iterator[None]:
        """Waits until a request that costs up to `most` tokens is sure to stay within the cap."""

        def fits() -> bool:
            return self._cap is None or self.spent + self._reserved + most <= self._cap

        with self._changed:
            self._changed.wait_for(lambda: fits() or not self._reserved)
            if not fits():
                raise ResumableError(
                    f"The endpoint has cost {self.spent:,} tokens, the next request may take {most:,}, and "
                    f"endpoint.token_cap is {self._cap:,}. Raise that to go on."
                )
            self._reserved += most
        try:
            yield
        finally:
            with self._changed:
                self._reserved -= most
                self._changed.notify_all()

    def await_requests(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._reserved, seconds)
