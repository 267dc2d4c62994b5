"""A model as an actor uses it."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from jaxreflect.engine import inference
from jaxreflect.engine.conversations import Conversations
from jaxreflect.engine.inference import Completion
from jaxreflect.engine.programs import Programs
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import NO_RUN, Sizes
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokenizer, Tokens

Counts = int | Sequence[int]  # For all contexts, or for each.


@dataclasses.dataclass(frozen=True)
class Model:
    """A tokenizer and programs, with sets of weights by name."""

    tokenizer: Tokenizer
    programs: Programs
    weights: Mapping[str, Params] = dataclasses.field(default_factory=dict)
    sizes: Sizes = NO_RUN

    def sample(
        self, weights: str, contexts: Sequence[Tokens], n: Counts, settings: Sampling, seed: Sequence[int]
    ) -> list[list[Completion]]:
        stops = self.tokenizer.stop_ids
        return inference.sample(self.programs, self.weights[weights], contexts, n, settings, stops, seed, self.sizes)

    def converse(
        self, contexts: Sequence[Tokens], counts: Sequence[int], settings: Sampling, room: int
    ) -> Iterator[Conversations]:
        given = contexts, counts, settings, self.tokenizer.stop_ids, room, self.sizes
        return inference.converse(self.programs, self.weights[POLICY], *given)

    def require_same_vocabulary(self, name: str, other: "Model") -> None:
        """A teacher scores the student's own token ids."""
        if (size := self.programs.arch.vocab_size) != other.programs.arch.vocab_size:
            fault = f"it has {other.programs.arch.vocab_size} tokens, and the student {size}"
        elif len({own.tokenizer.decode(range(size), special=True) for own in (self, other)}) > 1:
            fault = "its token ids stand for other text than the student's"
        else:
            return
        raise UserError(f"{name} cannot teach this model: {fault}. Choose a teacher with the same vocabulary.")
