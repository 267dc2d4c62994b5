"""Sends a batch of requests to an endpoint, many at a time, and only those whose reply is not known yet."""

import contextlib
import functools
import hashlib
import json
import logging
import re
import threading
import time
from collections.abc import Mapping, Sequence
from multiprocessing.pool import ThreadPool
from typing import Any, NamedTuple

from jaxreflect import files, hosts
from jaxreflect.errors import ResumableError, UserError
from jaxreflect.model.messages import END_THINK, THINK, Messages, with_decoded_calls
from jaxreflect.rollout.endpoint_config import EndpointConfig
from jaxreflect.rollout.reply_cache import Reply, ReplyCache
from jaxreflect.tasks.chat_server import LIMITS, Keys, NoReplyError, Server

logger = logging.getLogger(__name__)

_TEMPLATE_TOKENS = 256  # An allowance for what a server adds to a prompt, such as its default system message.
_SHORTEST_SECRET = 16  # Local servers take keys such as "none" or "1234", which a reply may well contain.
_GRACE_SECONDS = 10  # How long a stop waits for the replies that are being paid for.
# A refusal of one prompt, which would otherwise stop the run at this step for ever.
_OF_THIS_PROMPT = re.compile(
    r"context[ _](length|size|window)|prompt is too long|content[ _](filter|policy|manage)|invalid_prompt|usage policy"
)
_REFUSED = Reply("", False, 0, 0)


class Query(NamedTuple):
    model: str
    messages: Messages
    settings: Mapping[str, Any]

    @property
    def text(self) -> str:
        return json.dumps(self, sort_keys=True, ensure_ascii=False)

    @property
    def key(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()[:32]


class Endpoints:
    """What all the remote models of a run or command share: the cache, the cap and the step's metrics."""

    def __init__(self, config: EndpointConfig) -> None:
        self.config, self.folder = config, files.locate(config.cache) if config.cache else None
        self._counted: dict[str, int] = {}

    @functools.cached_property
    def _cache(self) -> ReplyCache:
        return ReplyCache(self.folder, self.config.token_cap)

    def server(self, name: str, is_policy: bool) -> Server:
        config, which = self.config, "helper_" * bool(self.config.helper_url and not is_policy)
        if not (url := getattr(config, f"{which}url")):
            raise UserError(f"{name} needs its server's address. Set endpoint.url, as in http://localhost:8000/v1.")
        named = f"endpoint.{which}url", f"endpoint.{which}key_variable", f"the name in {name}"
        keys = Keys(*named, "endpoint.concurrency", "endpoint.retries")
        return Server(url, getattr(config, f"{which}key_variable"), config.timeout, config.retries, keys)

    def replies(self, server: Server, queries: Sequence[Query]) -> list[Reply]:
        """Host 0 asks, and every host gets the replies."""
        replies = hosts.interruptibly(lambda: self._replies(server, queries))
        counts = {"tokens": sum(reply.cost for reply in replies), "requests": len(replies)}
        counts["empty"] = sum(not reply.text.strip() for reply in replies)
        self._counted = {name: self._counted.get(name, 0) + count for name, count in counts.items()}
        return replies

    def take_metrics(self) -> dict[str, float]:
        """Of the replies since the last call. Cached ones count too, so that a resumed run logs the same."""
        counted, self._counted = self._counted, {}
        return {f"endpoint/{name}": count for name, count in counted.items()}

    def _replies(self, server: Server, queries: Sequence[Query]) -> list[Reply]:
        cache, distinct, is_over = self._cache, {query.key: query for query in queries}, threading.Event()
        refusals: list[str] = []

        def reply_to(key: str) -> tuple[str, Reply | None]:
            if is_over.is_set() or (reply := cache.get(key)):
                return key, None if is_over.is_set() else reply
            query = distinct[key]
            # A token is at least a byte.
            with cache.reserving(len(query.text.encode()) + _TEMPLATE_TOKENS + query.settings["max_tokens"]):
                if is_over.is_set():
                    return key, None
                try:
                    cache.put(key, reply := self._ask(server, query))
                except NoReplyError as refusal:  # It is not kept: it cost nothing, and the server may be repaired.
                    refusals.append(str(refusal))
                    return key, _REFUSED
            return key, reply

        # Unlike an executor's, these threads do not keep a stopped process alive while they back off.
        with ThreadPool(min(self.config.concurrency, len(distinct))) as threads:
            try:
                found = dict(threads.imap_unordered(reply_to, distinct))
            finally:
                is_over.set()
                cache.await_requests(_GRACE_SECONDS)
        if len(refusals) == len(distinct) and not cache.spent:  # With no reply ever, a setting is the likelier cause.
            raise ResumableError(refusals[0])
        return [reply for query in queries if (reply := found[query.key])]

    def _ask(self, server: Server, query: Query) -> Reply:
        """Raises NoReplyError if only this prompt is refused."""
        for tries in range(self.config.retries + 1):
            time.sleep(min(2**tries / 4, 30) * bool(tries))
            try:
                body = server.complete(*query)
            except NoReplyError as error:
                if error.status in (400, 413, 422) and (cause := _OF_THIS_PROMPT.search(str(error).lower())):
                    _warn_once(server.host, cause[0])
                    raise
                raise ResumableError(str(error)) from None
            with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):
                reply = _read(json.loads(body), query)
                return reply._replace(text=server.hide_key(reply.text, _SHORTEST_SECRET))
        raise ResumableError(f"{server.host} did not send a chat completion: {server.excerpt(body)!r}")


def _read(body: Mapping[str, Any], query: Query) -> Reply:
    """Reasoning and tool calls become text, as a local model writes them. Without a count, a token is three bytes."""
    choice, usage = body["choices"][0], body.get("usage") or {}
    message, reason = with_decoded_calls(choice["message"]), str(choice.get("finish_reason")).lower()
    if reason in ("abort", "error"):
        raise ValueError(reason)
    stopped, said = reason not in (*LIMITS, "content_filter"), message.get("content") or ""
    said = "".join(part.get("text", "") for part in said) if isinstance(said, list) else said
    for call in message.get("tool_calls", ()):
        written = json.dumps({key: call["function"][key] for key in ("name", "arguments")}, ensure_ascii=False)
        said += "\n" * bool(said) + f"<tool_call>\n{written}\n</tool_call>"
    if thought := message.get("reasoning_content") or message.get("reasoning"):
        said = f"{THINK}\n{thought}" + f"\n{END_THINK}\n\n{said}" * bool(stopped or said)
    estimates = {"prompt_tokens": len(query.text) // 3, "completion_tokens": len(said.encode(errors="replace")) // 3}
    return Reply(said, stopped, *(max(int(usage.get(name) or guess), 0) for name, guess in estimates.items()))


@functools.cache
def _warn_once(host: str, cause: str) -> None:
    logger.warning("%s has refused a prompt (%s). Such a reply counts as empty and cut off", host, cause)
