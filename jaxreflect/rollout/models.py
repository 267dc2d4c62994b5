"""A model with its tokenizer, compiled programs and weights, as the actor uses it."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np

from jaxreflect.engine import inference, stops
from jaxreflect.engine.inference import Workspace
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.replies import Completion, Request
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.scheduler import Finished
from jaxreflect.engine.sizes import NO_RUN, Sizes
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokenizer, Tokens

Counts = int | Sequence[int]  # One count for all contexts, or one for each.


@dataclasses.dataclass(frozen=True)
class Model:
    """A tokenizer and programs, with sets of weights by name. The models of a run share one `workspace`."""

    is_remote: ClassVar[bool] = False  # If so, it has no programs and no weights.

    tokenizer: Tokenizer
    programs: Programs
    weights: Mapping[str, Params] = dataclasses.field(default_factory=dict)
    sizes: Sizes = NO_RUN
    workspace: Workspace = dataclasses.field(default_factory=Workspace)

    @property
    def window(self) -> int:
        return self.programs.arch.max_positions

    def stop_strings(self, strings: tuple[str, ...]) -> stops.StopStrings:
        return stops.prepared(stops.StopStrings(strings, self.tokenizer.vocabulary, self.programs.arch.vocab_size))

    def sample(
        self,
        weights: str,
        contexts: Sequence[Tokens],
        n: Counts,
        settings: Sampling,
        seed: Sequence[int],
        finished: Finished | None = None,
    ) -> list[list[Completion]]:
        given = settings, self.tokenizer.stop_ids, seed, self.sizes, self.workspace, finished
        return inference.sample(self.programs, self.weights[weights], contexts, n, *given)

    def generate(self, requests: Sequence[Request], settings: Sampling, finished: Finished | None) -> list[Completion]:
        """Samples the policy's completions for requests that each have a seed."""
        given = settings, self.tokenizer.stop_ids, self.sizes, self.workspace, finished
        return inference.generate(self.programs, self.weights[POLICY], requests, *given)

    def score(
        self, weights: str, contexts: Sequence[Tokens], continuations: Sequence[Tokens], temperature: float
    ) -> list[np.ndarray]:
        self.workspace.clear()  # A pass may need the KV cache's memory.
        return inference.score(self.programs, self.weights[weights], contexts, continuations, temperature, self.sizes)

    def values(self, weights: str, contexts: Sequence[Tokens], continuations: Sequence[Tokens]) -> list[np.ndarray]:
        self.workspace.clear()
        return inference.values(self.programs, self.weights[weights], contexts, continuations, self.sizes)

    def ranks(self, contexts: Sequence[Tokens], continuations: Sequence[Tokens]) -> list[np.ndarray]:
        """Each token's rank among the policy's choices at its place, from 1."""
        self.workspace.clear()
        return inference.score(self.programs, self.weights[POLICY], contexts, continuations, 1.0, self.sizes, "ranks")

    def leads(self, contexts: Sequence[Tokens], continuations: Sequence[Tokens]) -> list[np.ndarray]:
        """At each token's place, the policy's highest probability less its second highest."""
        self.workspace.clear()
        return inference.score(self.programs, self.weights[POLICY], contexts, continuations, 1.0, self.sizes, "leads")

    def require_same_vocabulary(self, name: str, other: "Model") -> None:
        """A teacher scores the student's token ids directly, so both need the same vocabulary."""
        if (size := self.programs.arch.vocab_size) != other.programs.arch.vocab_size:
            fault = f"it has {other.programs.arch.vocab_size} tokens, and the student {size}"
        elif len({model.tokenizer.decode(range(size), special=True) for model in (self, other)}) > 1:
            fault = "its token ids stand for other text than the student's"
        elif _image_form(self) not in (None, _image_form(other)):
            fault = "it does not turn an image into the same tokens as the student"
        else:
            return
        raise UserError(f"{name} cannot teach this model: {fault}. Choose a teacher with the same vocabulary.")


def _image_form(model: Model) -> tuple[object, ...] | None:
    vision = model.tokenizer.vision
    return (vision.sizing, vision.patch * vision.merge) if vision else None
