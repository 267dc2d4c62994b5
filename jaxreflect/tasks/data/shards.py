"""A data set in several files: a folder, which may have splits, or a glob."""

import glob
import itertools
import json
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.data import bfcl, workbooks
from jaxreflect.tasks.data.files import expanded
from jaxreflect.tasks.data.records import Record, listing
from jaxreflect.tasks.data.splits import SPLITS, default_split, held_out_split, split_in, splits_in, variant
from jaxreflect.tasks.problem import fold

logger = logging.getLogger(__name__)

_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet", ".arrow", *workbooks.SUFFIXES)
# What the hub, `datasets`, Spark, Jupyter and an open Excel leave beside the data.
_NOT_DATA = re.compile(r"[._].*|README.*|LICENSE.*|~\$.*|(?:dataset_(?:infos?|dict)|state)\.json|cache-\w+\.arrow")
_NUMBERED = re.compile(r"(.*)-(\d+)-of-(\d+)(?:-\w+)?\.[\w.]+")
_UNNAMED = ""  # The split of the files whose paths name none.
_COMPARED_ROWS = 100


def in_folder(folder: Path, name: str, split: str | None, wanted: str) -> list[str]:
    """The files of `split`, or else of the split that suits `wanted`, as paths that begin with `name`."""
    splits = _splits(folder, name)
    if len(splits) > 1 and (others := splits.pop(_UNNAMED, None)):
        if split is None and wanted == "train" and wanted not in splits:
            raise UserError(
                f"In {name}, {next(iter(splits.values()))[0]} is named for a split and {others[0]} is not. Put train "
                "in the names of the files to train on, or give a glob."
            )
        logger.warning("%s has splits, so files that belong to none are left out, such as %s.", name, others[0])
    named = _by_name(splits)
    if split is None:
        files = splits[default_split(splits, wanted, name)]
    elif _UNNAMED in splits:
        raise UserError(f"No file in {name} is named for a split. Leave out :{split}.")
    elif not (files := named.get(split) or splits.get(SPLITS.get(split.lower(), split), [])):
        raise unknown(f"split of {name}:", split, {*splits, *named})
    names = sorted(set(map(_split_name, files)))
    if len({re.sub(r"(?<![v0-9])[0-9]+", "0", each) for each in names}) > 1:  # Shards differ only in their number.
        where = " (for a run, in data.eval)" if wanted == "test" else ""
        raise UserError(
            f"{name} holds several versions of a split: {listing(names)}. Name one{where}, as in {name}:{names[-1]}, "
            "or give a glob for all of them."
        )
    _require_one_set(files, name)
    if len(files) > 1:
        logger.info("Reading %d files of %s, from %s to %s", len(files), name, files[0], files[-1])
    return [str(PurePath(name, file)) for file in files]


def held_out(folder: Path, name: str, trained: str | None) -> str | None:
    """The split to evaluate on. For `train_sft`, that is `test_sft` if there is one."""
    splits = _splits(folder, name)
    if trained and variant(trained):
        twins = {split_in(each) or each: each for each in _by_name(splits) if variant(each) == variant(trained)}
        if held := held_out_split(twins):
            return twins[held]
    return held_out_split(splits)


def matching(pattern: str) -> list[str]:
    found = map(Path, glob.glob(str(expanded(pattern)), recursive=True))  # noqa: PTH207 - it takes absolute patterns.
    return sorted((str(file) for file in found if file.is_file() and not _NOT_DATA.fullmatch(file.name)), key=_natural)


def joined(names: Sequence[str], read: Callable[[str], Iterator[Record]]) -> Iterator[Record]:
    """The records of each shard in turn. Their columns must agree."""
    first: tuple[str, list[set[str]]] | None = None
    for name in names:
        records = read(name)
        top = list(itertools.islice(records, _COMPARED_ROWS))
        if columns := [set(map(fold, record.fields)) for record in top]:
            first = first or (name, columns)
            _require_same_columns(name, columns, *first)
        yield from itertools.chain(top, records)


def _require_same_columns(name: str, rows: list[set[str]], first: str, first_rows: list[set[str]]) -> None:
    """In JSON a row may leave a column out, so only one that all rows of a shard have can be missed in the other."""
    lacking = set.intersection(*first_rows).difference(*rows)
    added = set.intersection(*rows).difference(*first_rows)
    if lacking or added:
        changes = [f"{verb} {listing(sorted(names))}" for verb, names in (("lacks", lacking), ("adds", added)) if names]
        raise UserError(
            f"{name} has other columns than {first}: it {' and '.join(changes)}. Give the shards the same columns, "
            "or list them as separate sources."
        )


def _natural(path: str | PurePath) -> tuple[list[str | int], str]:
    """Puts part-2 before part-10, whatever order the file system lists them in."""
    parts = re.split(r"([0-9]+)", str(path))
    return [int(part) if index % 2 else part for index, part in enumerate(parts)], str(path)


def _format(file: PurePath) -> str:
    return PurePath(file.name.lower().removesuffix(".gz")).suffix


def _files(folder: Path) -> Iterator[PurePath]:
    def fail(error: OSError) -> None:  # A folder that cannot be listed must not look empty.
        raise UserError(f"{error.filename} cannot be read: {error.strerror}.")

    for root, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        folders[:] = [name for name in folders if not _NOT_DATA.fullmatch(name) and name != bfcl.ANSWERS]
        if "state.json" in names and any(name.endswith(".arrow") for name in names):
            # `save_to_disk` does not remove the shards of an earlier save.
            saved = _index(Path(root, "state.json"), lambda state: [file["filename"] for file in state["_data_files"]])
            if "dataset_dict.json" in names:
                raise UserError(
                    f"{root} holds both a Dataset and a DatasetDict. Save the one you mean to a new folder."
                )
            names[:] = set(names).intersection(saved)
        paths = (Path(root, name).relative_to(folder) for name in names if not _NOT_DATA.fullmatch(name))
        yield from (path for path in paths if _format(path) in _SUFFIXES)


def _splits(folder: Path, name: str) -> dict[str, list[PurePath]]:
    index = folder / "dataset_dict.json"  # The splits of `DatasetDict.save_to_disk` may have any name.
    saved = _index(index, lambda listed: list(listed["splits"])) if index.is_file() else []
    splits: dict[str, list[PurePath]] = {}
    for file in sorted(_files(folder), key=_natural):
        if not saved or file.parts[0] in saved:
            splits.setdefault(file.parts[0] if saved else _split_of(file, name), []).append(file)
    if set(splits) == {_UNNAMED}:
        trains, tests = ({file for file in splits[_UNNAMED] if word in str(file).lower()} for word in ("train", "test"))
        if trains - tests and tests - trains:
            raise UserError(
                f"In {name}, {min(trains - tests)} and {min(tests - trains)} may be splits. Set train and test apart "
                "in their names, as in my_train, or give a glob to read them as one set."
            )
    if not splits:
        raise UserError(f"{name} is a folder without data files. Their names must end in {', '.join(_SUFFIXES)}.")
    return splits


def _index(path: Path, read: Callable[[Any], list[str]]) -> list[str]:
    """The names in one of the JSON files that `save_to_disk` writes."""
    try:
        return read(json.loads(path.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError):
        raise UserError(f"{path} is damaged. Save the data set again.") from None


def _split_of(file: PurePath, name: str) -> str:
    """A name with several splits, such as the folder `train_test_split`, counts only if there is no clearer one."""
    splits = set(filter(None, map(split_in, file.parts))) or splits_in(str(file))
    if len(splits) > 1:
        raise UserError(
            f"In {name}, the path {file} names several splits: {listing(sorted(splits))}. Rename it, or give each "
            "split as a file or a glob, in data.train and data.eval."
        )
    return min(splits, default=_UNNAMED)


def _split_name(file: PurePath) -> str:
    """A file's split as its path spells it, such as `train_sft`."""
    part = next(filter(split_in, file.parts), _UNNAMED)
    if part != file.name:
        return part
    return numbered[1] if (numbered := _NUMBERED.fullmatch(part)) else PurePath(part.removesuffix(".gz")).stem


def _by_name(splits: Mapping[str, list[PurePath]]) -> dict[str, list[PurePath]]:
    named: dict[str, list[PurePath]] = {}
    for split, files in splits.items():
        for file in files:
            named.setdefault(_split_name(file) or split, []).append(file)
    return named


def _subset(file: PurePath) -> PurePath:
    """The folders above a split, as in main/train.parquet and socratic/train.parquet."""
    return PurePath(*file.parts[: next((depth for depth, part in enumerate(file.parts) if split_in(part)), 0)])


def _require_one_set(files: Sequence[PurePath], name: str) -> None:
    """Refuses what would silently double the data, or leave a part of it out."""
    if len(subsets := sorted(set(map(_subset, files)))) > 1:
        raise UserError(
            f"{name} holds several subsets: {listing(map(str, subsets))}. Give one, as in "
            f"{PurePath(name, subsets[-1])}, or a glob for all of them."
        )
    if len(formats := sorted(set(map(_format, files)))) > 1:
        raise UserError(
            f"{name} holds files in several formats ({', '.join(formats)}), which may be copies of each other. "
            f"Choose with a glob, as in {PurePath(name, files[0].parent, '*' + files[0].suffix)}."
        )
    series: dict[tuple[PurePath, int], int] = {}
    for file in files:
        if numbered := _NUMBERED.fullmatch(file.name):
            key = file.parent / numbered[1], int(numbered[3])
            series[key] = series.get(key, 0) + 1
    for (stem, total), count in series.items():
        if count < total:
            raise UserError(
                f"{name} has {count} of the {total} shards of {stem}. Download the rest, or take these alone with "
                f"the glob {PurePath(name, stem)}-*."
            )
