"""The files in `rollouts/`: a step's rows as JSON lines, plain or compressed."""

import dataclasses
import gzip
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxreflect import files
from jaxreflect.engine.rows import Row
from jaxreflect.options import option
from jaxreflect.run.storage.logs import json_lines, parse_lines

_NAME = re.compile(r"(\w+)-(\d+)\.jsonl(\.gz)?")
_LEVEL = 3  # Higher levels take several times as long, for a little less.


@dataclasses.dataclass(frozen=True)
class RolloutLogConfig:
    every: int = option(1, "Log the training rows of the first step and of every this many; 0 for none.", low=0)
    groups: int | None = option(None, "Log only the first this many groups of a step. Default: all.", low=1)
    compress: bool | None = option(
        None, "Write the rollouts with gzip. Default: whenever `every` or `groups` thins the log."
    )

    @property
    def compresses(self) -> bool:
        return (self.every != 1 or self.groups is not None) if self.compress is None else self.compress

    def is_due(self, step: int) -> bool:
        return self.every > 0 and (step == 1 or step % self.every == 0)

    def kept(self, rows: Sequence[Row]) -> Sequence[Row]:
        """Whole problems, so that a reply can be read beside its rivals and retries. None is picked by outcome."""
        if self.groups is None:
            return rows
        names = [row.notes.get("problem", row.group) for row in rows]
        first = set(list(dict.fromkeys(names))[: self.groups])
        return [row for row, name in zip(rows, names, strict=True) if name in first]


@dataclasses.dataclass(frozen=True)
class RolloutLog:
    """`kind` is train or eval. Only one host works on the folder."""

    folder: files.Location

    def _file(self, kind: str, step: int, compressed: bool) -> files.Location:
        return self.folder / f"{kind}-{step:06}.jsonl{'.gz' * compressed}"

    def write(self, kind: str, step: int, records: Iterable[Mapping[str, Any]], compress: bool) -> None:
        content = json_lines(records)
        files.write(self._file(kind, step, compress), gzip.compress(content, _LEVEL, mtime=0) if compress else content)

    def read(self, kind: str, step: int) -> list[dict[str, Any]]:
        if packed := files.read(self._file(kind, step, compressed=True)):
            return parse_lines(gzip.decompress(packed))
        return parse_lines(files.read(self._file(kind, step, compressed=False)) or b"")

    def steps(self, kind: str) -> list[int]:
        matches = filter(None, map(_NAME.fullmatch, files.names(self.folder)))
        return sorted({int(match[2]) for match in matches if match[1] == kind})

    def drop_after(self, step: int) -> None:
        for name in files.names(self.folder):
            if name.endswith(".partial") or ((match := _NAME.fullmatch(name)) and int(match[2]) > step):
                files.remove(self.folder / name)
