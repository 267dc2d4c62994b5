"""The keys under `endpoint.`."""

import dataclasses
import re

from jaxreflect.errors import UserError
from jaxreflect.options import option


@dataclasses.dataclass(frozen=True)
class EndpointConfig:
    """The server of each model whose name is `endpoint:NAME`."""

    url: str | None = option(
        None,
        "The OpenAI-compatible server of the models that are named endpoint:NAME, such as http://localhost:8000/v1. "
        "Needs the extra `openai`.",
    )
    key_variable: str | None = option(None, "The name of the environment variable that holds that server's key.")
    helper_url: str | None = option(None, "Another server, for all such models but the policy.")
    helper_key_variable: str | None = option(None, "The name of the variable that holds the key of helper_url.")
    concurrency: int = option(16, "The most requests at a time.", low=1, high=1024)
    timeout: float = option(120.0, "Seconds to wait for the server at each try.", low=0.01, high=86400)
    retries: int = option(5, "More tries after a timeout, lost connection, HTTP 408, 409, 429 or 5xx.", low=0, high=20)
    token_cap: int | None = option(
        None, "The most prompt and completion tokens that all the replies in the cache may cost together.", low=1
    )
    cache: str | None = option(
        None, "The folder that keeps each reply. Default: `replies` in the run directory, and none outside a run."
    )
    window: int = option(32768, "The context window that is assumed, at four bytes a token.", low=1)

    def __post_init__(self) -> None:
        """These are stored with a run even if no model uses them. No message repeats a value, which may be the key."""
        for name in ("key_variable", "helper_key_variable"):
            if not re.fullmatch(r"[A-Z0-9_]*", getattr(self, name) or ""):
                raise UserError(f"endpoint.{name} is a variable's name, in capitals, and never the key itself.")
        for name in ("url", "helper_url"):
            if re.search(r"//[^/]*@|[?&][\w-]*(key|token|secret)=", getattr(self, name) or "", re.IGNORECASE):
                raise UserError(f"endpoint.{name} is saved with the run, so it may hold no password. Use key_variable.")
