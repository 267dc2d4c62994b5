"""A client for an OpenAI-compatible chat endpoint."""

import http.client
import json
import os
import random
import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Sequence
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Message
from jaxreflect.tasks.verifiers.config import JudgeConfig
from jaxreflect.tasks.verifiers.failures import Failure

_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30.0
_MOST_BYTES = 2**24
_EXCERPT = 300


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """The key and the data go only to the address that the user gave."""

    def redirect_request(self, *arguments: Any, **keywords: Any) -> None:
        return None


class Endpoint:
    """Holds the name of the key's variable and never the key, so it is safe to pickle and to print."""

    def __init__(self, config: JudgeConfig) -> None:
        self._config, self._url = config, _parse(config.url or "")
        self._key()

    @property
    def longest_wait(self) -> float:
        """Seconds for all tries and the pauses between them."""
        return (self._config.retries + 1) * self._config.timeout + self._config.retries * _LONGEST_PAUSE

    def ask(self, messages: Sequence[Message]) -> str | Failure:
        tries = self._config.retries + 1
        for attempt in range(tries):
            pause = _FIRST_PAUSE * 2**attempt * random.uniform(0.5, 1)  # Scattered, so workers do not return as one.
            try:
                return self._read(self._post(messages))
            except urllib.error.HTTPError as error:
                cause = self._describe(error)
                if error.code not in (408, 429) and error.code < 500:
                    return Failure(f"{self._url.netloc} refused the request. {cause}", raised=True)
                if (wish := error.headers.get("Retry-After", "")).isdecimal():
                    pause = max(pause, float(wish))
            except (OSError, http.client.HTTPException) as error:
                cause = self._excerpt(f"{type(error).__name__}: {error}")
            if attempt + 1 < tries:
                time.sleep(min(pause, _LONGEST_PAUSE))
        return Failure(f"{self._url.netloc} gave no answer in {tries} {'try' if tries == 1 else 'tries'}. {cause}")

    def _post(self, messages: Sequence[Message]) -> str:
        config, key = self._config, self._key()
        body = {"model": config.model, "messages": messages, "max_tokens": config.max_tokens, "temperature": 0}
        headers = {"Content-Type": "application/json", "User-Agent": "jaxreflect"}
        headers |= {"Authorization": f"Bearer {key}"} if key else {}
        request = urllib.request.Request(self._url.geturl(), json.dumps(body).encode(), headers)
        is_local = self._url.hostname in ("localhost", "127.0.0.1", "::1")  # A proxy would look on its own machine.
        opener = urllib.request.build_opener(_NoRedirects, urllib.request.ProxyHandler({} if is_local else None))
        with opener.open(request, timeout=config.timeout) as reply:
            return reply.read(_MOST_BYTES).decode(errors="replace")

    def _read(self, body: str) -> str | Failure:
        try:
            choice = json.loads(body)["choices"][0]
            if choice.get("finish_reason") == "length":
                return Failure("The judge ran out of tokens. Raise grading.judge.max_tokens.")
            return self._hide_key(choice["message"]["content"].strip())
        except (ValueError, LookupError, TypeError, AttributeError):
            return Failure(f"{self._url.netloc} did not send a chat completion with text: {self._excerpt(body)}")

    def _describe(self, error: urllib.error.HTTPError) -> str:
        try:
            with error:
                body = error.read(_MOST_BYTES).decode(errors="replace")
        except (OSError, http.client.HTTPException):
            body = ""
        about_key = "Set grading.judge.key_variable to the name of an environment variable with a valid key."
        hints = {401: about_key, 403: about_key, 404: "Check grading.judge.url and grading.judge.model."}
        hint = "Redirects are not followed: give the final address." if error.code < 400 else hints.get(error.code, "")
        return f"HTTP {error.code}: {self._excerpt(body)!r}. {hint}".strip()

    def _excerpt(self, text: str) -> str:
        return self._hide_key(text)[:_EXCERPT]

    def _hide_key(self, text: str) -> str:
        """Some servers repeat a key that they reject, perhaps with JSON's escapes."""
        key = self._key()
        return text.replace(key, "[key]").replace(key.replace("/", "\\/"), "[key]") if key else text

    def _key(self) -> str:
        if not self._config.key_variable:
            return ""
        key = os.environ.get(self._config.key_variable, "").strip()
        if not key or not key.isascii() or not key.isprintable():
            # The name is left out, in case it is the key itself.
            raise UserError(
                "The environment variable that grading.judge.key_variable names is not set, or is not one line of "
                "ASCII. Give the variable's name, such as OPENAI_API_KEY, and never the key itself."
            )
        return key


def _parse(url: str) -> urllib.parse.SplitResult:
    try:
        parts = urllib.parse.urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError("grading.judge.url must be an http or https address, such as http://localhost:8000/v1.")
    if "@" in parts.netloc:
        raise UserError("grading.judge.url is saved with the run, so it may hold no password. Use key_variable.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions") + "/chat/completions")
