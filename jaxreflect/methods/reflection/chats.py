"""A chat of several sampled turns as one row, so that each of its tokens is computed once."""

from collections.abc import Sequence

import numpy as np

from jaxreflect.engine.rows import Row
from jaxreflect.methods.samples import Sample


def whole_chat(row: Row, turns: Sequence[Sample], trained: Sequence[bool]) -> Row:
    """Extends the last turn's `row` back over all `turns`, each of which has the one before in its context.

    The mask keeps the tokens of the `trained` turns, and none of the requests between them.
    """
    context = turns[0].context
    tokens = (turns[-1].context + turns[-1].tokens)[len(context) :]
    mask, logprobs = np.zeros(len(tokens), bool), np.zeros(len(tokens), np.float32)
    for turn, counts in zip(turns, trained, strict=True):
        start = len(turn.context) - len(context)
        own = slice(start, start + len(turn.tokens))
        # The template may close a turn with another token than the one that was sampled.
        mask[own], logprobs[own] = np.equal(tokens[own], turn.tokens) & counts, turn.logprobs
    return row.replace(
        context=context,
        tokens=tokens,
        mask=mask & bool(row.mask),
        sampler_logprobs=None if any(turn.helped for turn in turns) else logprobs,
        notes={**row.notes, "follows": turns[0].follows},
    )
