"""The splits of a folder, a workbook or a hub data set, by their usual names."""

import re
from collections.abc import Collection

from jaxreflect.errors import unknown

SPLITS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "eval", "evaluation"), "validation"),
}


def _words(name: str) -> list[str]:
    """Those of `trainData` and `trainset` are `train` and one more."""
    words = re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return [part for word in words for part in re.split(r"(?<=\w)(set|data|split)", word, maxsplit=1) if part]


def splits_in(name: str) -> set[str]:
    return {SPLITS[word] for word in _words(name) if word in SPLITS}


def split_in(name: str) -> str | None:
    """The one split that the name of a file, folder or sheet stands for, as `train-00000-of-00002.parquet` does."""
    splits = splits_in(name)
    return splits.pop() if len(splits) == 1 else None


def variant(name: str) -> list[str]:
    """What `train_sft` shares with `test_sft`."""
    return [word for word in _words(name) if word not in SPLITS]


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
