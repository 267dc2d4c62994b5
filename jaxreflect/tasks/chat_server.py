"""One request to an OpenAI-compatible chat endpoint, through OpenAI's client. The key never leaves this module."""

import functools
import importlib.util
import logging
import os
import urllib.parse
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from jaxreflect.errors import UserError
from jaxreflect.tasks.problem import Message

if TYPE_CHECKING:
    import openai

logger = logging.getLogger(__name__)

LIMITS = ("length", "max_tokens", "model_length")  # What servers give as the finish_reason of a cut-off reply.
INTERRUPTIONS = ("content_filter", "abort", "error")

_LONGEST_PAUSE = 120.0  # That the client makes when a server asks for one.
_EXCERPT = 300
_OPTIONAL = ("temperature", "top_p", "seed")  # Some models refuse these, and a model's name does not tell.


class Keys(NamedTuple):
    """The config keys that a message tells the user to change."""

    url: str
    key_variable: str
    model: str
    concurrency: str
    retries: str


class NoReplyError(Exception):
    """`status` is that of a refusal, which another try would meet too. It is None if the tries ran out."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class Server:
    """Holds the name of the key's variable and not the key, so until it has asked it is safe to pickle."""

    def __init__(self, url: str, key_variable: str | None, timeout: float, retries: int, keys: Keys) -> None:
        if not importlib.util.find_spec("openai"):
            raise UserError(f"{keys.url} needs the extra `openai`, OpenAI's client. Run: pip install openai")
        self._url, self._key_variable, self._keys = _parse(url, keys), key_variable, keys
        self._timeout, self._retries, self.host = timeout, retries, self._url.netloc
        self._refused: dict[str, set[str]] = {}  # By model, the settings that it does not take.
        self._key()

    @property
    def longest_wait(self) -> float:
        """Seconds for all tries and the pauses between them."""
        return (self._retries + 1) * self._timeout + self._retries * _LONGEST_PAUSE

    def complete(self, model: str, messages: Sequence[Message], settings: Mapping[str, Any]) -> str:
        """The body of the reply. Raises NoReplyError."""
        import openai

        refused = self._refused.get(model, set())
        while True:
            try:
                body = self._post(model, messages, _without(settings, refused))
            except openai.APIConnectionError as error:
                cause = error.__cause__ or error
                raise self._unanswered(self.excerpt(f"{type(cause).__name__}: {cause}")) from None
            except openai.APIStatusError as error:
                status, body = error.status_code, error.response.text
            else:
                for setting in sorted(refused.intersection(_OPTIONAL)):
                    _warn_once(self.host, model, setting)
                self._refused[model] = refused  # Only now, since a refusal of one long prompt may name a setting too.
                return body
            if status in (400, 422) and (named := _named_in(body, settings) - refused):
                refused = refused | named
            elif status in (408, 409, 429) or status >= 500:
                raise self._unanswered(self._describe(status, body))
            else:
                raise NoReplyError(f"{self.host} refused the request. {self._describe(status, body)}", status)

    @functools.cached_property
    def _client(self) -> "openai.OpenAI":
        import openai

        is_local = self._url.hostname in ("localhost", "127.0.0.1", "::1")  # A proxy would look on its own machine.
        direct = {f"all://{self.host}": None} if is_local else {}
        return openai.OpenAI(
            api_key=self._key() or "none",  # Or it would take OPENAI_API_KEY to whatever server this is.
            base_url=self._url._replace(query="", fragment="").geturl(),
            default_query=dict(urllib.parse.parse_qsl(self._url.query, keep_blank_values=True)),
            timeout=self._timeout,
            max_retries=self._retries,
            # The key and the data go only to the address that the user gave.
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False, mounts=direct, event_hooks={"response": [_outlast_rate_limit]}
            ),
        )

    def _post(self, model: str, messages: Any, settings: dict[str, Any]) -> str:
        import openai

        headers: dict[str, Any] = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project"], openai.Omit())
        headers["Authorization"] = f"Bearer {key}" if (key := self._key()) else openai.Omit()
        return self._client.chat.completions.with_raw_response.create(
            model=model, messages=messages, extra_body=settings, extra_headers=headers
        ).text

    def _unanswered(self, cause: str) -> NoReplyError:
        tries = f"{self._retries + 1} tries" if self._retries else "1 try"
        return NoReplyError(f"{self.host} gave no answer in {tries}. {cause}")

    def _describe(self, status: int, body: str) -> str:
        keys = self._keys
        about_key = f"Set {keys.key_variable} to the name of an environment variable with a valid key."
        hints = {
            401: about_key,
            403: about_key,
            404: f"Check {keys.url} and {keys.model}.",
            429: f"Lower {keys.concurrency}, or raise {keys.retries}.",
        }
        hint = "Redirects are not followed: give the final address." if status < 400 else hints.get(status, "")
        return f"HTTP {status}: {self.excerpt(body)!r}. {hint}".strip()

    def excerpt(self, text: str) -> str:
        return self.hide_key(text)[:_EXCERPT]

    def hide_key(self, text: str, shortest: int = 1) -> str:
        """Some servers repeat a key that they reject, perhaps with JSON's escapes."""
        key = self._key()
        return text.replace(key, "[key]").replace(key.replace("/", "\\/"), "[key]") if len(key) >= shortest else text

    def _key(self) -> str:
        if not self._key_variable:
            return ""
        key = os.environ.get(self._key_variable, "").strip()
        if not key or not key.isascii() or not key.isprintable():
            # The name is left out, in case it is the key itself.
            raise UserError(
                f"The environment variable that {self._keys.key_variable} names is not set, or is not one line of "
                "ASCII. Give the variable's name, such as OPENAI_API_KEY, and never the key itself."
            )
        return key


@functools.cache
def _warn_once(host: str, model: str, setting: str) -> None:
    logger.warning("%s refuses %s for %s, so the server's default applies", host, setting, model)


def _outlast_rate_limit(response: Any) -> None:
    """Limits are mostly by the minute, and the client's own pauses would use up three tries in seconds."""
    if response.status_code == 429 and "retry-after" not in response.headers:
        tries = int(response.request.headers.get("x-stainless-retry-count", 0))
        response.headers["retry-after"] = str(min(5 * 3**tries, 60))


def _named_in(refusal: str, settings: Mapping[str, Any]) -> set[str]:
    refusal = refusal.replace("max_completion_tokens", "max_tokens")
    return {name for name in (*_OPTIONAL, "max_tokens") if name in settings and name in refusal}


def _without(settings: Mapping[str, Any], refused: set[str]) -> dict[str, Any]:
    """Reasoning models have another name for the limit."""
    kept = {key: value for key, value in settings.items() if key not in refused}
    return kept | ({"max_completion_tokens": settings["max_tokens"]} if "max_tokens" in refused else {})


def _parse(url: str, keys: Keys) -> urllib.parse.SplitResult:
    try:
        parts = urllib.parse.urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_valid = False
    if not is_valid:
        raise UserError(f"{keys.url} must be an http or https address, such as http://localhost:8000/v1.")
    if "@" in parts.netloc:
        raise UserError(f"{keys.url} is saved with the run, so it may hold no password. Use key_variable.")
    return parts._replace(path=parts.path.rstrip("/").removesuffix("/chat/completions"))
