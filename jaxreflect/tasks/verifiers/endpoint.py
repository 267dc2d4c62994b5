"""Asks a judge at an OpenAI-compatible chat endpoint."""

import json
from collections.abc import Sequence
from typing import Any

from jaxreflect.tasks.chat_server import INTERRUPTIONS, LIMITS, Keys, NoReplyError, Server
from jaxreflect.tasks.problem import Message
from jaxreflect.tasks.verifiers.config import JudgeConfig
from jaxreflect.tasks.verifiers.failures import OUT_OF_TOKENS, Failure

_KEYS = Keys(
    "grading.judge.url", "grading.judge.key_variable", "grading.judge.model", "grading.workers", "grading.judge.retries"
)


class Endpoint:
    def __init__(self, config: JudgeConfig) -> None:
        self._server = Server(config.url or "", config.key_variable, config.timeout, config.retries, _KEYS)
        self._model, self.longest_wait = config.model or "", self._server.longest_wait
        self._settings: dict[str, Any] = {"max_tokens": config.max_tokens, "temperature": 0}
        self._settings |= {"chat_template_kwargs": config.template_options} if config.template_options else {}

    def ask(self, messages: Sequence[Message]) -> str | Failure:
        server = self._server
        try:
            body = server.complete(self._model, messages, self._settings)
        except NoReplyError as error:
            return Failure(str(error), raised=error.status is not None)
        try:
            choice = json.loads(body)["choices"][0]
            if (reason := str(choice.get("finish_reason")).lower()) in LIMITS:
                return OUT_OF_TOKENS
            if reason in INTERRUPTIONS:
                return Failure(f"{server.host} broke off the judge's reply, for the reason {reason!r}.")
            return server.hide_key(choice["message"]["content"].strip())
        except (ValueError, LookupError, TypeError, AttributeError):
            return Failure(f"{server.host} did not send a chat completion with text: {server.excerpt(body)!r}")
