"""The files in `rollouts/`: a step's rows as JSON lines, plain or compressed."""

import dataclasses
import gzip
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from jaxreflect import files
from jaxreflect.engine.rows import Row
from jaxreflect.run.storage.logs import json_lines, parse_lines

_NAME = re.compile(r"(\w+)-(\d+)\.jsonl(\.gz)?")
_LEVEL = 3  # Higher levels take several times as long, for a little less.


def first_groups(rows: Sequence[Row], count: int | None) -> Sequence[Row]:
    """Whole problems, so that a reply can be read beside its rivals and retries. None is picked by outcome."""
    names = [row.notes.get("problem", row.group) for row in rows]
    first = set(list(dict.fromkeys(names))[:count])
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
