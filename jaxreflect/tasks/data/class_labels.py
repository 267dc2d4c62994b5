"""Columns that `datasets` shows with names, but stores as numbers."""

import contextlib
import functools
import json
import logging
from typing import Any

from jaxreflect.tasks.data.records import ANSWERS
from jaxreflect.tasks.problem import fold

logger = logging.getLogger(__name__)

_ANSWERS = {"label"}.union(*ANSWERS)
_OPTIONS = {"choices", "options", "endings"}  # Beside these, the number picks an option, as it should.


def warn_of_class_labels(schema: Any) -> None:
    """The numbers stay, because reward functions that were written for the set expect them."""
    if _OPTIONS.isdisjoint(map(fold, schema.names)):
        with contextlib.suppress(ValueError, LookupError, TypeError, AttributeError):  # The notes are optional.
            for column, feature in json.loads(schema.metadata[b"huggingface"])["info"]["features"].items():
                if fold(column) in _ANSWERS and "names" in feature and feature.get("_type") == "ClassLabel":
                    _warn(column, feature["names"][0])


@functools.cache  # Every shard of a set has the same notes.
def _warn(column: str, first: str) -> None:
    logger.warning(
        "The column %r is a ClassLabel, so it is read as numbers, such as 0 for %r. If replies are to give the names, "
        "write those to a new column with int2str, and set data.columns.answer to it.",
        *(column, first),
    )
