"""Writes a row's images into its prompt as tags, before anything else reads the row.

All later steps, such as the fingerprint and the search for equal prompts, then cover the pixels without knowing.
"""

import contextlib
import contextvars
import dataclasses
import functools
import logging
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxreflect import images
from jaxreflect.errors import UserError
from jaxreflect.tasks import content
from jaxreflect.tasks.content import MARKERS, MEDIA_FILE
from jaxreflect.tasks.data import cells, conversations, pairs
from jaxreflect.tasks.data.layouts import Layouts
from jaxreflect.tasks.data.records import AUTO, Columns, Record, listing
from jaxreflect.tasks.data.whole import WholeLayouts
from jaxreflect.tasks.problem import Problem, fold, shows_images, strings_in

logger = logging.getLogger(__name__)

Shown = Mapping[str, Sequence[str]]  # By kind, the text of each of a row's images or videos.

_USUAL = {"image": ("images", "image"), "video": ("videos", "video")}  # As in TRL, the first of a kind wins.
_USUAL_NAMES = frozenset(name for names in _USUAL.values() for name in names)
_CHATS = (*conversations.CONVERSATIONS, *pairs.SIDES, "completion", "solution", "history")
_MARKER = re.compile("<(image|video)>")
_SPEECH = ("content", "value", "text")
_OFF = "To read the rows as text, set data.columns.images=None."

_sees = contextvars.ContextVar[Callable[[], bool] | None]("sees", default=None)


@contextlib.contextmanager
def for_model(sees: Callable[[], bool]) -> Iterator[None]:
    """Reads data for a model. `sees` says whether it has a vision tower, and is asked only if that matters."""
    token = _sees.set(functools.cache(sees))
    try:
        yield
    finally:
        _sees.reset(token)


def as_read_for(sees: Callable[[], bool], problems: Sequence[Problem]) -> Sequence[Problem]:
    """Problems that were loaded before their model was known. A text-only one gets them without their image columns."""

    def without(problem: Problem) -> Problem:
        columns = (value for name, value in problem.columns.items() if name in _USUAL_NAMES)
        unseen = {key for value in columns for text in strings_in(value) for key in images.keys_in(text)}

        def cut(text: str) -> str:
            return images.replaced(text, lambda key: "" if key in unseen else images.tag(key))

        if isinstance(prompt := problem.prompt, str):
            return dataclasses.replace(problem, prompt=cut(prompt))
        return dataclasses.replace(problem, prompt=[{**turn, "content": cut(turn["content"])} for turn in prompt])

    if not any(_USUAL_NAMES & problem.columns.keys() and shows_images(problem) for problem in problems) or sees():
        return problems
    logger.warning("These problems have a column of images, but the model takes only text and will not see it")
    return [without(problem) for problem in problems]


class Pictures:
    """Reads the images of one source. A column with a usual name holds images if any row's value looks like one."""

    def __init__(self, columns: Columns) -> None:
        self._is_on, self._sees, self._notices = bool(columns.images), _sees.get(), cells.Notices()
        named = () if columns.images == AUTO else (columns.images or "").split(",")
        self._named = {name.strip(): "video" if "video" in fold(name) else "image" for name in named}
        self._prompt_column = (WholeLayouts if columns.whole else Layouts)("", columns).prompt_column
        self._chats = (*_CHATS, *filter(None, [columns.solution]))
        self._taken = {fold(name) for name in (columns.prompt, columns.answer, columns.solution) if name}
        self._kinds = set(self._named.values())  # Those that the source is known to have.
        self._doubted: dict[str, tuple[Record, Path]] = {}  # By kind, a row that is wrong if the source has that kind.

    def shown(self, records: Iterator[Record], folder: Path) -> Iterator[Record]:
        """The records, changed in place. Their paths start at `folder`."""
        for record in records:
            if self._is_on and (self._kinds or _may_have_images(record)):
                self._read(record, folder)
            yield record

    def _read(self, record: Record, folder: Path) -> None:
        """An image that no prompt or key asks for is left out for a text-only model. Without a model, a bad one is."""
        is_optional = not (self._named or _USUAL_NAMES.isdisjoint(record.names) or self._asks_for_images(record))
        if is_optional and self._sees and not self._sees():
            return  # The layout warns of the column.
        try:
            self._notice_kinds(record, folder)
            self._show(record, folder)
        except UserError as error:
            if self._sees or not is_optional:
                raise
            self._doubted.clear()
            self._notices.give("bad image", record.where, f"read as text. A model that sees would be refused: {error}")

    def _asks_for_images(self, record: Record) -> bool:
        """Whether its prompt has a marker or a part for one."""
        prompt = cells.unpacked(record, self._prompt_column(record) or pairs.SIDES[0])
        return any(_MARKER.search(text) or content.kind_of({"type": text}) for text in strings_in(prompt))

    def _columns(self, record: Record, kind: str) -> list[str]:
        if self._named:
            return [name for name, own in self._named.items() if own == kind and record.has(name)]
        present = [name for name in _USUAL[kind] if name in record.names and name not in self._taken]
        return ([name for name in present if _items(record, name)] or present)[:1]

    def _notice_kinds(self, record: Record, folder: Path) -> None:
        for kind in (kind for kind in MARKERS if kind not in self._kinds and not self._named):
            items = [item for name in self._columns(record, kind) for item in _items(record, name)]
            is_marked = any(MARKERS[kind] in text for text in strings_in(record.get(self._prompt_column(record) or "")))
            is_lacking = is_marked and record.get(_USUAL[kind][0]) == []
            if is_lacking or any(_looks_like_media(item, is_marked) for item in items):
                self._kinds.add(kind)
                if kind in self._doubted:
                    self._show(*self._doubted[kind])
                    raise self._doubted[kind][0].error(
                        f"not all rows name their {kind}s alike. Set data.columns.images."
                    )
            elif items or is_marked:
                self._doubted.setdefault(kind, (record, folder))

    def _show(self, record: Record, folder: Path) -> None:
        if self._named and not any(map(record.has, self._named)):
            raise record.error(
                f"no column {listing(self._named)} with images. The columns are {listing(record.fields)}. "
                "In a row without images, write null."
            )
        shown: dict[str, list[str]] = {kind: [] for kind in MARKERS if kind in self._kinds}
        for kind in list(shown):
            for name in self._columns(record, kind):
                shown[kind] += _read_column(record, name, kind, folder)
        prompt = self._prompt_column(record)
        for name in dict.fromkeys([*filter(None, [prompt]), *self._chats]):
            if record.has(name):
                holds_prompt = name == prompt or (prompt is None and name in pairs.SIDES)
                _write_into(record, name, shown, folder, holds_prompt)


def _may_have_images(record: Record) -> bool:
    """A fast look, since most sets have none."""
    if not _USUAL_NAMES.isdisjoint(record.names):
        return True
    if record.json_text:
        return "image" in record.json_text or "video" in record.json_text
    for value in record.fields.values():
        if type(value) is list:
            if any(type(item) is dict and (type(item.get("content")) is list or "type" in item) for item in value):
                return True
        elif type(value) is str and value[:1] == "[" and ("image" in value or "video" in value):
            return True
    return False


def _items(record: Record, column: str) -> list[Any]:
    """A column's images or videos as they are given. Parquet writes a missing one as a dict of nulls."""
    value = cells.unpacked(record, column)
    items = value if isinstance(value, list) else [value]
    return [item for item in items if not cells.is_empty(item) and not _is_null(item)]


def _is_null(item: Any) -> bool:
    return isinstance(item, dict) and all(value is None for value in item.values())


def _looks_like_media(item: Any, is_marked: bool = False) -> bool:
    """Not so an id or a container's name. A URL counts only if the prompt has a place for it."""
    source = content.source_in(item)
    if isinstance(source, list):
        return any(_looks_like_media(frame, is_marked) for frame in source)
    if isinstance(source, str) and not content.is_written_out(source):
        return is_marked if "://" in source.removeprefix("file://") else bool(MEDIA_FILE.search(source))
    return isinstance(source, str) or (isinstance(source, bytes) and not source.isascii())


def _read_column(record: Record, column: str, kind: str, folder: Path) -> list[str]:
    """Leaves tags in the column in place of the files, which then take no memory."""
    items, is_list = _items(record, column), isinstance(cells.unpacked(record, column), list)
    if not (items or is_list):
        return []
    try:
        if kind == "video" and is_list and items and all(map(_is_frame, items)):
            items, is_list = [items], False
        texts = [content.tags_of(kind, item, folder) for item in items]
    except UserError as error:
        raise record.error(f"in column {column!r}: {error} {_OFF}") from None
    kept = [[*map(images.tag, images.keys_in(text))] if kind == "video" else text for text in texts]
    record.put(column, kept if is_list else kept[0])
    return texts


def _is_frame(item: Any) -> bool:
    """As against a video, which is a list of frames or a file."""
    source = content.source_in(item)
    if isinstance(source, bytes):
        return source[4:8] != b"ftyp" and not source.startswith(b"\x1aE\xdf\xa3")  # MP4 and Matroska.
    return isinstance(source, str) and not ((suffix := MEDIA_FILE.search(source)) and suffix[1])


def _write_into(record: Record, column: str, shown: Shown, folder: Path, holds_prompt: bool) -> None:
    """Another column than the prompt's gets the row's images only if it repeats the prompt, as `chosen` may."""
    given = cells.unpacked(record, column)
    is_chat = conversations.is_conversation(record, column)
    if isinstance(given, str) if is_chat else not holds_prompt:  # A broken chat is refused when it is read.
        return
    if is_chat:
        given = cells.as_rows(given)
        given = given if isinstance(given, list) else [given]
    elif not content.has_images(given):
        given = record.get(column)
    if cells.is_empty(given):  # More likely a slip than a prompt that is only its image, so it is refused later.
        return
    messages = given if is_chat else [{"role": "user", "content": given}]
    try:
        written = with_images(messages, shown, folder, is_prompt=holds_prompt or _repeats_prompt(column, messages))
    except UserError as error:
        raise record.error(f"in column {column!r}: {error}") from None
    if written != messages:
        record.put(column, written if is_chat else written[0]["content"])


def _repeats_prompt(column: str, messages: Sequence[Mapping[str, Any]]) -> bool:
    return column != "history" and not _is_reply(messages[0])


def _is_reply(message: Mapping[str, Any]) -> bool:
    return conversations.role_of(message) == "assistant"


def with_images(
    messages: Sequence[Mapping[str, Any]], shown: Shown, folder: Path | None = None, is_prompt: bool = True
) -> list[dict[str, Any]]:
    """The messages with text for content, in which each marker has become the next of the images that are `shown`.

    Without markers, the images stand before the first user message, as in TRL. A marker of a kind that is not in
    `shown` is text, as the `<video>` of a question about HTML is.
    """
    shown, written = dict(shown), [dict(message) for message in messages]
    spoken = [(message, next((key for key in _SPEECH if key in message), "content")) for message in written]
    for message, key in spoken:
        if content.has_images(parts := message.get(key)):
            message[key] = content.text_of(parts, folder, markers=True)
            shown = {kind: () for kind in content.kinds_wanted(parts)} | shown
        elif shown and isinstance(parts, list) and all(content.text_in(part) is not None for part in parts):
            message[key] = content.text_of(parts)
    if not is_prompt:
        return written
    asking = [(message, key) for message, key in spoken if isinstance(message.get(key), str) and not _is_reply(message)]
    whole, unplaced = "".join(message[key] for message, key in asking), ""
    for kind, texts in shown.items():
        if (count := whole.count(MARKERS[kind])) not in (0, len(texts)):
            raise UserError(f"The prompt has {count} place(s) for {kind}s, but {len(texts)} {kind}(s) come with it.")
        unplaced += "" if count else "".join(text for text in texts if text not in whole)
    coming = {kind: iter(texts) for kind, texts in shown.items()}
    for message, key in asking:
        message[key] = _MARKER.sub(lambda match: next(coming.get(match[1], iter([match[0]]))), message[key])
    for message, key in _first_user(asking) if unplaced else ():
        if conversations.is_rendered(message[key]):
            raise UserError("The prompt is a rendered chat. Write <image> in it wherever an image belongs.")
        message[key] = unplaced + message[key]
    return written


def _first_user(asking: Iterable[tuple[dict[str, Any], str]]) -> list[tuple[dict[str, Any], str]]:
    if not (users := [(message, key) for message, key in asking if conversations.role_of(message) == "user"]):
        raise UserError("The prompt has no text from the user, before which its images could stand.")
    return users[:1]
