"""The arms of the first replication, which the lab's sweep and the pod's share."""

from typing import Any

_TRACE = {"method": "trace"}  # Its defaults are the paper's: the forward KL on key spans, clipped and annealed.
_NEVER = 10**9

TRACE: dict[str, dict[str, Any]] = {
    "GRPO": {"method": "grpo"},
    "TRACE": _TRACE,
    "TRACE, reverse KL on error spans": _TRACE | {"method.key_spans": "off", "method.error_spans": "reverse"},
    "TRACE, no annealing": _TRACE | {"method.hold_steps": _NEVER},
    "TRACE, no clip": _TRACE | {"method.vocabulary_clip": None},
    # The same teacher and labels, with another mask.
    "Random spans": _TRACE | {"method.positions": "random"},
    "All tokens": _TRACE | {"method.positions": "all"},
    # Self-distillation alone: a frozen teacher that sees the reference, on every token of every reply, and no GRPO.
    "All tokens, reference teacher": _TRACE
    | {
        "method.annotator": "all",
        "method.teacher_sees": "reference",
        "method.teacher_refresh": 0,
        "method.error_spans": "forward",
        "method.hold_steps": _NEVER,
        "method.vocabulary_clip": None,
    },
}
