"""A run's metrics, as JSON lines and as TensorBoard events."""

import contextlib
import json
import math
import struct
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import google_crc32c
import numpy as np
from tensorboardX.proto.event_pb2 import Event, SessionLog

from jaxreflect import files

_UPLOAD_SECONDS = 5.0  # A bucket takes about one write a second to the same file.


def plain(value: Any) -> Any:
    """`value` as strict JSON, which has no NaN."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else str(value)


def json_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    text = "".join(json.dumps(plain(record), ensure_ascii=False) + "\n" for record in records)
    return text.encode(errors="backslashreplace")


def read_lines(file: files.Location) -> list[dict[str, Any]]:
    return parse_lines(files.read(file) or b"")


def parse_lines(content: bytes) -> list[dict[str, Any]]:
    """Reads JSON lines, skipping any that a kill, a power cut or a full disk has corrupted."""
    records = []
    for line in content.split(b"\n")[:-1]:
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return [record for record in records if isinstance(record, dict)]


class _AppendableFile:
    """A file to append to. A bucket cannot append, so there the whole file is uploaded again every few seconds."""

    def __init__(self, file: files.Location, content: bytes) -> None:
        files.write(file, content)
        self._file, self._sent, self._sent_at = file, len(content), time.monotonic()
        self._content = bytearray(content) if files.in_bucket(file) else None

    def append(self, content: bytes) -> None:
        if self._content is None:
            with self._file.open("ab") as opened:
                opened.write(content)
        else:
            self._content += content
            if time.monotonic() - self._sent_at > _UPLOAD_SECONDS:
                self.flush()

    def flush(self) -> None:
        if self._content is None:
            files.sync(self._file)
        elif len(self._content) > self._sent:
            files.write(self._file, bytes(self._content))
            self._sent, self._sent_at = len(self._content), time.monotonic()


def _masked_crc(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)


def _framed(event: Event) -> bytes:
    """The event as a TFRecord. tensorboardX's writer is not used, as it hides failures and cannot drop steps."""
    data = event.SerializeToString()
    length = struct.pack("<Q", len(data))
    return length + _masked_crc(length) + data + _masked_crc(data)


def read_events(file: files.Location) -> Iterator[Event]:
    """Reads TensorBoard events, up to the first incomplete record."""
    content, start = files.read(file) or b"", 0
    while start + 12 <= len(content):
        end = start + 12 + struct.unpack_from("<Q", content, start)[0]
        if content[end : end + 4] != _masked_crc(content[start + 12 : end]):
            return
        yield Event.FromString(content[start + 12 : end])
        start = end + 4


def _scalars(line: Mapping[str, Any], wall_time: float) -> bytes:
    event = Event(step=line["step"], wall_time=wall_time)
    for name, value in line.items():
        if name != "step" and isinstance(value, int | float):
            event.summary.value.add(tag=name, simple_value=value)
    return _framed(event)


class MetricsLog:
    """Rewrites both logs from `lines` when it opens, so that they agree even after a kill."""

    def __init__(self, file: files.Location, events: files.Location, lines: Sequence[Mapping[str, Any]]) -> None:
        now = time.time()
        self._lines = _AppendableFile(file, json_lines(lines))

        old = [events / name for name in files.names(events) if "tfevents" in name]
        times = {event.step: event.wall_time for path in old for event in read_events(path) if event.summary.value}
        # A new file that opens with a restart makes a running TensorBoard forget the dropped steps too.
        start = _framed(Event(wall_time=now, file_version="brain.Event:2"))
        start += _framed(Event(wall_time=now, step=0, session_log=SessionLog(status=SessionLog.START)))
        history = b"".join(_scalars(line, times.get(line["step"], now)) for line in lines)
        self._events = _AppendableFile(events / f"events.out.tfevents.{now:.6f}", start + history)
        for path in old:
            files.remove(path)

    def add(self, metrics: Mapping[str, Any]) -> None:
        self._lines.append(json_lines([metrics]))
        self._events.append(_scalars(plain(metrics), time.time()))

    def flush(self) -> None:
        self._lines.flush()
        self._events.flush()
