"""A model behind an OpenAI-compatible endpoint, as the actor uses it. It gives text, and no probabilities."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, NoReturn

import numpy as np

from jaxreflect import images
from jaxreflect.engine.inference import requests_for
from jaxreflect.engine.replies import Completion, Request
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.scheduler import Finished
from jaxreflect.engine.stops import StopStrings
from jaxreflect.errors import UserError, refuse
from jaxreflect.model.remote import PREFIX, RemoteTokenizer
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.rollout.endpoints import Endpoints, Query
from jaxreflect.rollout.models import Counts, Model
from jaxreflect.rollout.reply_cache import Reply
from jaxreflect.tasks.chat_server import Server
from jaxreflect.tasks.problem import strings_in


@dataclasses.dataclass(frozen=True, kw_only=True)
class RemoteModel(Model):
    is_remote: ClassVar[bool] = True

    tokenizer: RemoteTokenizer = dataclasses.field(kw_only=False)
    name: str
    endpoints: Endpoints
    server: Server

    @classmethod
    def at(
        cls, endpoints: Endpoints, name: str, options: Mapping[str, Any] | None = None, *, is_policy: bool = False
    ) -> "RemoteModel":
        """`options` are for the server's chat template. Nothing is sent yet."""
        if not name.removeprefix(PREFIX).strip():
            raise UserError(f"Give the model's name at its server after {PREFIX}, as in {PREFIX}gpt-4.1-mini.")
        server = endpoints.server(name, is_policy)
        return cls(RemoteTokenizer(options), None, name=name, endpoints=endpoints, server=server)  # type: ignore[arg-type]

    @property
    def window(self) -> int:
        return self.endpoints.config.window

    def stop_strings(self, strings: tuple[str, ...]) -> StopStrings:
        return StopStrings(strings, self.tokenizer.vocabulary, 0)

    def sample(
        self,
        weights: str,
        contexts: Sequence[Tokens],
        n: Counts,
        settings: Sampling,
        seed: Sequence[int],
        finished: Finished | None = None,
    ) -> list[list[Completion]]:
        groups = requests_for(contexts, n, seed)
        completions = iter(self.generate([request for group in groups for request in group], settings, finished))
        return [[next(completions) for _ in group] for group in groups]

    def generate(self, requests: Sequence[Request], settings: Sampling, finished: Finished | None) -> list[Completion]:
        self.check_sampling(settings)
        queries = [self._query(request, settings) for request in requests]
        replies = self.endpoints.replies(self.server, queries) if queries else []
        return [self._completion(reply, settings) for reply in replies]

    def check_sampling(self, settings: Sampling) -> None:
        keys = {"min_new_tokens": 0, "repetition_penalty": 1, "ending_penalty": 0}
        refuse(
            {f"{self.name} cannot sample with {key}. Unset it.": getattr(settings, key) != keys[key] for key in keys}
        )

    def _query(self, request: Request, sampling: Sampling) -> Query:
        messages, tools = self.tokenizer.request(request.context)
        if any(map(images.keys_in, strings_in(list(messages)))):
            raise UserError(
                f"{self.name} would have to see an image, but an endpoint gets only text. Use a local model."
            )
        settings: dict[str, Any] = {"max_tokens": request.longest(sampling), "temperature": sampling.temperature}
        if sampling.temperature:  # A greedy request has no seed, so it is paid for once however often it is made.
            settings["seed"] = int(np.random.SeedSequence(request.seed).generate_state(1)[0] >> 1)
            settings |= {"top_p": sampling.top_p} if sampling.top_p < 1 else {}
            settings |= {"top_k": sampling.top_k} if sampling.top_k else {}
        given = {"tools": tools, "chat_template_kwargs": self.tokenizer.options}
        return Query(self.name.removeprefix(PREFIX), messages, settings | {key: it for key, it in given.items() if it})

    def _completion(self, reply: Reply, settings: Sampling) -> Completion:
        """A server drops the stop string and does not say which it was, so the reply is ended here."""
        text, stopped, count = reply.text, reply.stopped, reply.completion_tokens
        strings = settings.stop_strings.strings if settings.stop_strings else ()
        if ends := [text.index(string) + len(string) for string in strings if string in text]:
            text, stopped, count = text[: min(ends)], True, -(-count * min(ends) // len(text))
        tokens = self.tokenizer.written(text, count, stopped)
        unknown = np.full(len(tokens), np.nan, np.float32)
        return Completion(tokens, unknown, unknown, stopped)

    def score(self, *arguments: Any, **options: Any) -> NoReturn:
        raise UserError(f"This method needs token probabilities, and {self.name} gives only text. Use a local model.")

    values = ranks = leads = score
