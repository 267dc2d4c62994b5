"""A wave whose sequences take several turns, with their keys and values kept in between."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxreflect.engine import waves
from jaxreflect.engine.programs import SamplingPrograms
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.sizes import power_of_two
from jaxreflect.engine.waves import Completion, Member, Wave
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokens

_SHORTEST_MESSAGE = 16


class Conversations:
    """A prompt is computed once for its group, and each later token once, whether it was sampled or given.

    A sequence keeps its slot to the end, so finished ones are not compacted away.

    Attributes:
      members: the index of each sequence's context, and its own.
      prefilled: how many tokens have been given after the prompts.
    """

    def __init__(
        self, programs: SamplingPrograms, params: Params, wave: Wave, settings: Sampling, stops: Tokens, room: int
    ) -> None:
        """`room` is the most tokens that follow a prompt."""
        self._programs, self._params, self._wave, self._room = programs, params, wave, room
        self._settings, self._stops, self._places = settings, stops, waves.places(wave)
        self.members, self.prefilled = list(self._places), 0
        self._prompts = programs.prefill(params, programs.put(wave.prompts))
        self._known: dict[Member, Tokens] = {}  # What is cached of each, its last reply included.
        self._cache = None  # Of the last replies, with `_fed` tokens in each slot.
        self._fed = np.zeros((programs.shards, wave.members[0, ..., 0].size), np.int32)

    def reply(self, contexts: Mapping[Member, Tokens], seed: Sequence[int]) -> dict[Member, Completion]:
        """The first contexts are the wave's. A later one holds the sequence's last context and reply, and more."""
        if self._cache is not None:
            self._extend(contexts)
        placed = {member: (self._places[member], context) for member, context in contexts.items()}
        given = self._programs, self._params, self._prompts, self._wave, placed, self._settings, self._stops, seed
        replies, self._cache = waves.decode(*given, compacts=False)
        self._fed = np.zeros_like(self._fed)
        for member, own in replies.items():
            self._known[member], self._fed[self._places[member]] = contexts[member] + own.tokens[:-1], len(own.tokens)
        return replies

    def _extend(self, contexts: Mapping[Member, Tokens]) -> None:
        new = {member: context[len(self._known[member]) : -1] for member, context in contexts.items()}
        if any(self._known[member] + own != contexts[member][:-1] for member, own in new.items()):
            raise ValueError("a turn's context must continue the last one and its reply")
        longest = power_of_two(max(_SHORTEST_MESSAGE, *map(len, new.values())))
        tokens, lengths = np.zeros((*self._fed.shape, longest), np.int32), np.zeros_like(self._fed)
        for member, own in new.items():
            tokens[self._places[member]][: len(own)], lengths[self._places[member]] = own, len(own)
        self.prefilled += int(lengths.sum())
        programs = self._programs
        if len(self._prompts.memories) == len(self._wave.prompts):
            first, last = self._prompts, programs.empty_history(self._fed.shape[1], self._room, self._prompts.ends)
            self._prompts = last._replace(
                memories=first.memories + last.memories, positions=first.positions + last.positions
            )
        self._prompts = programs.extend(
            self._params, self._prompts, self._cache, *programs.put((self._fed, tokens, lengths))
        )

    def close(self) -> None:
        """Frees its memory for the next wave."""
        self._prompts = self._cache = None
