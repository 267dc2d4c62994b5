"""The splits of a folder, a workbook or a hub data set, by their usual names."""

import re
from collections.abc import Collection

from jaxreflect.errors import unknown

_SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval", "evaluation"), "validation"),
}


def split_in(name: str) -> str | None:
    """The split that the name of a file, folder or sheet stands for, as `train-00000-of-00002.parquet` does."""
    return next((_SPLITS[word] for word in re.findall(r"[^\W\d_]+", name.lower()) if word in _SPLITS), None)


def held_out_split(splits: Collection[str]) -> str | None:
    """The split to evaluate on, if there is also one to train on."""
    return next((split for split in ("test", "validation") if split in splits and "train" in splits), None)


def default_split(splits: Collection[str], wanted: str, name: str) -> str:
    """The split to read where the spec names none. A source with only one is like a file, and serves any purpose."""
    if len(splits) == 1:
        return next(iter(splits))
    for split in (wanted, "validation") if wanted == "test" else (wanted,):
        if split in splits:
            return split
    raise unknown(f"split of {name}:", wanted, splits, f"Name one, as in {name}:{min(splits)}.")
