"""Asks a judge at an OpenAI-compatible chat endpoint, through OpenAI's client."""

import functools
import json
import os
import urllib.parse
from collections.abc import Sequence
from typing import Any

import openai

from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Message
from jaxreflect.tasks.verifiers.config import JudgeConfig
from jaxreflect.tasks.verifiers.failures import OUT_OF_TOKENS, Failure

_LONGEST_PAUSE = 120.0  # That the client makes when a server asks for one.
_EXCERPT = 300
_LIMITS = ("length", "max_tokens", "model_length")  # What servers give as the finish_reason of a cut-off reply.
_INTERRUPTIONS = ("content_filter", "abort", "error")


class Endpoint:
    """Holds the name of the key's variable and not the key, so until it has asked it is safe to pickle."""

    def __init__(self, config: JudgeConfig) -> None:
        self._config, self._url = config, _parse(config.url or "")
        self._key()
        self._settings: dict[str, Any] = {"max_tokens": config.max_tokens, "temperature": 0}
        self._settings |= {"chat_template_kwargs": config.template_options} if config.template_options else {}

    @property
    def longest_wait(self) -> float:
        """Seconds for all tries and the pauses between them."""
        return (self._config.retries + 1) * self._config.timeout + self._config.retries * _LONGEST_PAUSE

    def ask(self, messages: Sequence[Message]) -> str | Failure:
        return self._ask(messages, self._settings)

    def _ask(self, messages: Sequence[Message], settings: dict[str, Any]) -> str | Failure:
        try:
            body = self._post(messages, settings)
        except openai.APIConnectionError as error:
            cause = error.__cause__ or error
            return self._unanswered(self._excerpt(f"{type(cause).__name__}: {cause}"))
        except openai.APIStatusError as error:
            status, body = error.status_code, error.response.text
        else:
            self._settings = settings  # Only now, since a refusal of one long prompt may name a setting too.
            return self._read(body)
        if status in (400, 422) and (others := _without_refused(settings, body)) != settings:
            return self._ask(messages, others)
        if status in (408, 409, 429) or status >= 500:
            return self._unanswered(self._describe(status, body))
        return Failure(f"{self._url.netloc} refused the request. {self._describe(status, body)}", raised=True)

    @functools.cached_property
    def _client(self) -> openai.OpenAI:
        is_local = self._url.hostname in ("localhost", "127.0.0.1", "::1")  # A proxy would look on its own machine.
        direct = {f"all://{self._url.netloc}": None} if is_local else {}
        return openai.OpenAI(
            api_key=self._key() or "none",  # Or it would take OPENAI_API_KEY to whatever server this is.
            base_url=self._url._replace(query="", fragment="").geturl(),
            default_query=dict(urllib.parse.parse_qsl(self._url.query, keep_blank_values=True)),
            timeout=self._config.timeout,
            max_retries=self._config.retries,
            # The key and the data go only to the address that the user gave.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, mounts=direct, event_hooks={"response": [_outlast_rate_limit]}
            ),
        )

    def _post(self, messages: Any, settings: dict[str, Any]) -> str:
        headers: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project"], openai.Omit())
        headers["Authorization"] = f"Bearer {key}" if (key := self._key()) else openai.Omit()
        return self._client.chat.completions.with_raw_response.create(
            model=self._config.model or "", messages=messages, extra_body=settings, extra_headers=headers
        ).text

    def _read(self, body: str) -> str | Failure:
        try:
            choice = json.loads(body)["choices"][0]
            if (reason := str(choice.get("finish_reason")).lower()) in _LIMITS:
                return OUT_OF_TOKENS
            if reason in _INTERRUPTIONS:
                return Failure(f"{self._url.netloc} broke off the judge's reply, for the reason {reason!r}.")
            return self._hide_key(choice["message"]["content"].strip())
        except (ValueError, LookupError, TypeError, AttributeError):
            return Failure(f"{self._url.netloc} did not send a chat completion with text: {self._excerpt(body)!r}")

    def _unanswered(self, cause: str) -> Failure:
        tries = f"{self._config.retries + 1} tries" if self._config.retries else "1 try"
        return Failure(f"{self._url.netloc} gave no answer in {tries}. {cause}")

    def _describe(self, status: int, body: str) -> str:
        about_key = "Set grading.judge.key_variable to the name of an environment variable with a valid key."
        hints = {
            401: about_key,
            403: about_key,
            404: "Check grading.judge.url and grading.judge.model.",
            429: "Lower grading.workers, or raise grading.judge.retries.",
        }
        hint = "Redirects are not followed: give the final address." if status < 400 else hints.get(status, "")
        return f"HTTP {status}: {self._excerpt(body)!r}. {hint}".strip()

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


def _outlast_rate_limit(response: Any) -> None:
    """Limits are mostly by the minute, and the client's own pauses would use up three tries in seconds."""
    if response.status_code == 429 and "retry-after" not in response.headers:
        tries = int(response.request.headers.get("x-stainless-retry-count", 0))
        response.headers["retry-after"] = str(min(5 * 3**tries, 60))


def _without_refused(settings: dict[str, Any], refusal: str) -> dict[str, Any]:
    """Reasoning models refuse a temperature, and have another name for the limit. A model's name does not tell."""
    others = {key: value for key, value in settings.items() if key != "temperature" or key not in refusal}
    if "max_tokens" in others and ("max_tokens" in refusal or "max_completion_tokens" in refusal):
        others["max_completion_tokens"] = others.pop("max_tokens")
    return others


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
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"))
