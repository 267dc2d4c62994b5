"""The arms of TRACE's replication, which the sweep on `puzzles` and the pod's share."""

from typing import Any

_TRACE = {"method": "trace"}  # Its defaults are the paper's: the forward KL on key spans, clipped and annealed.
_NEVER = 10**9

TRACE: dict[str, dict[str, Any]] = {
    # With TRACE's own policy loss, so that it is TRACE without a teacher.
    "GRPO": {"method": "grpo", "method.aggregation": "sequence_mean", "method.clip_high": 0.28},
    "TRACE": _TRACE,
    "TRACE, reverse KL": _TRACE | {"method.key_spans": "reverse"},
    # The paper's reverse route, which also teaches other responses.
    "TRACE, reverse KL on error spans": _TRACE | {"method.key_spans": "off", "method.error_spans": "reverse"},
    "TRACE, no annealing": _TRACE | {"method.hold_steps": _NEVER},
    "TRACE, no clip": _TRACE | {"method.vocabulary_clip": None},
    # The same teacher and labels, with another mask.
    "Random spans": _TRACE | {"method.positions": "random"},
    "All tokens": _TRACE | {"method.positions": "all"},
}
