"""Several processes that run the same code in step. In a single process all of this is trivial."""

from jaxreflect.hosts.group import Joint, count, gather, index, is_alone, is_leader, on_leader, require_same, watch
from jaxreflect.hosts.joining import together
from jaxreflect.hosts.stopping import Stop, interruptibly, pause, stop_signals, stoppable

__all__ = [
    "Joint",
    "Stop",
    "count",
    "gather",
    "index",
    "interruptibly",
    "is_alone",
    "is_leader",
    "on_leader",
    "pause",
    "require_same",
    "stop_signals",
    "stoppable",
    "together",
    "watch",
]
