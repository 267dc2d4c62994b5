"""What the translation of a recipe tells the user."""

import functools
import logging

logger = logging.getLogger(__name__)


@functools.cache
def say_once(text: str, level: int = logging.WARNING) -> None:
    """A sweep translates its recipe several times for each run."""
    logger.log(level, "%s", text)
