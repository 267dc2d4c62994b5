"""The padded lengths of a run. Each is a compiled program, so there are few, and they are known at its start."""

import dataclasses
import os
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from jaxreflect.model.tokenizer import Tokens

_SHORTEST_PREFIX = 16  # A shorter one saves less than its padding costs.
_WORTH_A_SHAPE = 64  # A call's own prefix is used if it is this much longer than the run's.
_SHORTEST_RUNG = 32


def power_of_two(count: int) -> int:
    return 1 << (max(count, 1) - 1).bit_length()


def length_bucket(length: int) -> int:
    """The next of 8, 16, 24, 32, 48, 64, 96, 128, 192..."""
    whole = max(power_of_two(length), 8)
    return whole * 3 // 4 if 16 < length <= whole * 3 // 4 else whole


def _rounded(length: int) -> int:
    """Pads by at most an eighth, for a length that a whole run keeps."""
    return max(length + -length % max(power_of_two(length) // 16, 8), 8)


def common_prefix(sequences: Iterable[Tokens]) -> Tokens:
    prefix: Any = os.path.commonprefix(list(sequences))  # type: ignore[arg-type]  # noqa: RUF071
    return prefix


@dataclasses.dataclass(frozen=True)
class Sizes:
    """What a run's prompts and replies are padded to. Longer ones, and all without a run, go to `length_bucket`.

    They follow from the config and the data alone, since padding affects rounding and a resume has to be exact.
    """

    prefix: Tokens = ()  # What all prompts begin with.
    prompts: tuple[int, ...] = ()  # For the rest of a prompt, without its last token.
    replies: tuple[int, ...] = ()
    planned_prompt: int = 0  # Waves leave room for prompts of this length, so that they are those that `plan` saw.
    rows: int = 0  # The most that one update trains on, so that a step with fewer or more makes no new shape.
    squeeze: bool = False  # Whether the learner's products leave out padding.

    @classmethod
    def of(cls, prompts: Sequence[Tokens], shortest: int, longest: int, replies_at_once: int) -> "Sizes":
        """For prompts like these, and replies between these lengths."""
        bodies = [prompt[:-1] for prompt in prompts]
        prefix = common_prefix(bodies)
        prefix = prefix if len(prefix) >= _SHORTEST_PREFIX and len(set(bodies)) > 1 else ()
        lengths = [len(body) - len(prefix) for body in bodies]
        usual, most = _rounded(int(np.quantile(lengths, 0.9))), _rounded(max(lengths))
        # A few long prompts get a size of their own, unless padding to them costs little beside the replies.
        rungs = (usual, most) if most - usual > max(replies_at_once * longest // 16, _SHORTEST_RUNG) else (most,)
        shorter = [longest // part for part in (4, 2) if longest // part >= max(shortest, _SHORTEST_RUNG)]
        return cls(prefix, rungs, tuple(map(_rounded, (*shorter, longest))))

    def shared(self, contexts: Iterable[Tokens]) -> tuple[Tokens, int]:
        """The prefix that these contexts compute once, and its padded length."""
        bodies = {context[:-1] for context in contexts}
        own = common_prefix(bodies)
        enough = len(self.prefix) + _WORTH_A_SHAPE if self.prompts else _SHORTEST_PREFIX
        if len(bodies) > 1 and len(own) >= enough:
            return own, length_bucket(len(own))
        return (self.prefix, _rounded(len(self.prefix))) if own[: len(self.prefix)] == self.prefix else ((), 0)

    def prompt(self, length: int) -> int:
        return next((rung for rung in self.prompts if rung >= length), length_bucket(length))

    def reply(self, length: int) -> int:
        return next((rung for rung in self.replies if rung >= length), length_bucket(length))


NO_RUN = Sizes()
