"""Images within text.

An image stands in a text as a tag, `<image:KEY>`, whose key is a hash of its pixels. So whatever quotes, stores or
compares a prompt does the same with its images. The pixels stay here, and are decoded only when they are needed. A tag
whose key this process has not met is plain text.
"""

import functools
import hashlib
import io
import os
import pickle
import re
import tempfile
import threading
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from jaxreflect.errors import UserError

if TYPE_CHECKING:
    from PIL.Image import Image

MOST_PIXELS, MOST_BYTES = 2**26, 2**28
FORMATS = ("PNG", "JPEG", "WEBP", "GIF", "BMP", "TIFF")  # Pillow would hand some others to an outside program.
KEY_DIGITS = 15  # So that a key fits into a token's id.

_TAG = re.compile(rf"<image:([0-9a-f]{{{KEY_DIGITS}}})>")
_TAG_BYTES = re.compile(_TAG.pattern.encode())
_URL = re.compile(r"[a-z][a-z0-9+.-]+://", re.IGNORECASE)

_readers: dict[str, Callable[[], bytes]] = {}  # Of each image's file, by its key.
_keys: dict[bytes, str] = {}  # By the hash of a file.
_writing = threading.Lock()


def image(source: Any) -> str:
    """The text that shows an image to the model, wherever it stands in a prompt or an observation.

    `source` is a path, the bytes of an image file, or a Pillow image. A URL is never fetched. Transparent parts become
    white, and a photograph is turned as its EXIF data says.
    """
    if isinstance(source, str | os.PathLike):
        content = _read(path := _path_of(source))  # Copied, since an environment may draw each frame into one file.
        _keep(key := _key_of_file(content, f"The image {path}"), lambda: content)
    elif isinstance(source, bytes):
        _keep(key := _key_of_file(source, "An image"), lambda: source)
    elif hasattr(source, "getbands"):
        _keep(key := _key_of(upright := _as_rgb(source, "An image")), lambda: _as_png(upright))
    else:
        raise UserError(f"An image must be a path, a file's bytes or a Pillow image, not {type(source).__name__}.")
    return tag(key)


def left_in_place(source: str | os.PathLike[str], folder: Path = Path()) -> str:
    """As `image`, for a file that outlasts the run and so needs no copy. A relative path starts at `folder`."""
    content = _read(path := _path_of(source, folder))
    key = _key_of_file(content, f"The image {path}")
    _readers.setdefault(key, functools.partial(_read, path))
    return tag(key)


def tag(key: str) -> str:
    return f"<image:{key}>"


def keys_in(text: str) -> list[str]:
    """Of the images in `text`, in their order."""
    return [key for key in _TAG.findall(text) if key in _readers]


def keys_within(packed: bytes) -> set[str]:
    """Pickle, JSON and Arrow hold texts as they are, so this finds a tag at any depth, even in a snapshot."""
    return {key for key in map(bytes.decode, _TAG_BYTES.findall(packed) if _readers else ()) if key in _readers}


def unknown_in(text: str) -> list[str]:
    """The keys of the tags that are plain text here."""
    return [key for key in _TAG.findall(text) if key not in _readers]


def is_known(key: str) -> bool:
    return key in _readers


def any_known() -> bool:
    return bool(_readers)


def is_only_tags(value: Any) -> bool:
    """Whether it is the text of one image or more, and nothing else."""
    return isinstance(value, str) and value.startswith("<image:") and not replaced(value, lambda key: "")


def replaced(text: str, by: Callable[[str], str]) -> str:
    """`text`, with `by(key)` in place of each image."""
    return _TAG.sub(lambda match: by(match[1]) if match[1] in _readers else match[0], text)


def cut(text: str, length: int) -> str:
    """The first `length` characters, and the rest of a tag in which they end."""
    ends = (match.end() for match in _TAG.finditer(text) if match.start() < length < match.end())
    return text[: next(ends, length)]


def file_of(key: str) -> bytes:
    """The image as it was given, in one of `FORMATS`."""
    if key not in _readers:
        raise UserError(f"The image {key} is neither in the data nor in the run's folder images. Put it back.")
    return _readers[key]()


def suffix_of(content: bytes) -> str:
    """For the name of an image's file."""
    return str(_opened(content, "An image").format).lower().replace("mpo", "jpeg")


def pixels_of(key: str) -> "Image":
    """The image, upright and in RGB."""
    decoded = _decoded(file_of(key), f"The image {key}")
    if _key_of(decoded) != key:
        raise UserError(f"The file of the image {key} has changed since it was first read. Put it back.")
    return decoded


def pixels_in(text: str) -> list["Image"]:
    return [pixels_of(key) for key in keys_in(text)]


def _pickled(value: Any) -> bytes:
    import cloudpickle  # The graders import this module, and need only the standard library.

    return bytes(cloudpickle.dumps(value))


def files_added(answer: Any, question: Any) -> dict[str, bytes]:
    """What the process that sent `question` has to `adopt` in order to read `answer`. Both may be any values."""
    keys = keys_within(_pickled(answer)) if _readers else set()
    return {key: file_of(key) for key in keys and keys - keys_within(_pickled(question))}


def pickled_for_child(value: Any) -> bytes:
    """A pickle that tells a child process where the images in `value` lie. It must have `spill_descriptor()` open."""
    pickled = _pickled(value)
    readers = {key: _readers[key] for key in keys_within(pickled)}
    return _pickled(_Preceded(adopt_unread, readers, pickled)) if readers else pickled


def pickled_for_parent(value: Any, question: bytes) -> bytes:
    """A pickle that brings along those images in `value` which are not in the pickle that it answers."""
    pickled = pickle.dumps(value)
    files = {key: file_of(key) for key in keys_within(pickled) - keys_within(question)}
    return pickle.dumps(_Preceded(adopt, files, pickled)) if files else pickled


def spill_descriptor() -> int:
    return _spill().fileno()


def adopt(files: Mapping[str, bytes]) -> None:
    for key in files:
        _keep(key, functools.partial(files.__getitem__, key))


def adopt_unread(readers: Mapping[str, Callable[[], bytes]]) -> None:
    """For images that have been stored under their keys."""
    _readers.update({**readers, **_readers})


class _Preceded:
    """Unpickles as the value in `pickled`, after a call to `function(argument)`."""

    def __init__(self, function: Callable[[Any], None], argument: Any, pickled: bytes) -> None:
        self._parts = function, argument, pickled

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled_after, self._parts


def _unpickled_after(function: Callable[[Any], None], argument: Any, pickled: bytes) -> Any:
    function(argument)
    return pickle.loads(pickled)


def _path_of(source: str | os.PathLike[str], folder: Path = Path()) -> Path:
    if _URL.match(str(source)):
        raise UserError(f"The image {str(source)!r:.80} is a URL, which is never fetched. Give a file's path.")
    return Path(folder, os.path.expanduser(source)).absolute()  # noqa: PTH111 - it never raises.


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MOST_BYTES or not path.is_file():
            raise ValueError(f"it must be a file of at most {MOST_BYTES // 2**20} MiB")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise UserError(f"Cannot read the image {path!s:.200}: {getattr(error, 'strerror', error)}.") from None


def _decoded(content: bytes, name: str) -> "Image":
    return _as_rgb(_opened(content, name), name)


def _opened(content: bytes, name: str) -> "Image":
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"):  # Our limit on the size is lower than Pillow's.
            return Image.open(io.BytesIO(content), formats=FORMATS)
    except Image.DecompressionBombError:
        raise UserError(f"{name} has more than {MOST_PIXELS:,} pixels. Scale it down.") from None
    except (OSError, ValueError):
        raise UserError(f"{name} is damaged, or in none of the formats {', '.join(FORMATS)}.") from None


def _as_rgb(opened: "Image", name: str) -> "Image":
    from PIL import Image, ImageOps

    if not 0 < opened.width * opened.height <= MOST_PIXELS:
        raise UserError(f"{name} has {opened.width} x {opened.height} pixels. It may have 1 to {MOST_PIXELS:,}.")
    try:
        upright = ImageOps.exif_transpose(opened)
        if upright.mode.startswith("I;16"):  # Converting would turn all but the darkest greys white.
            upright = upright.convert("I").point(lambda value: value / 257 + 0.5)
        if upright.has_transparency_data:
            upright = Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright.convert("RGBA"))
        return upright.convert("RGB")
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{name} is damaged: {error}.") from None


def _key_of(pixels: "Image") -> str:
    return hashlib.sha256(str(pixels.size).encode() + pixels.tobytes()).hexdigest()[:KEY_DIGITS]


def _key_of_file(content: bytes, name: str) -> str:
    """Many sets ask several questions about one image, and decoding it takes far longer than hashing its file."""
    if (digest := hashlib.sha256(content).digest()) not in _keys:
        _keys[digest] = _key_of(_decoded(content, name))
    return _keys[digest]


def _as_png(pixels: "Image") -> bytes:
    pixels.save(buffer := io.BytesIO(), "PNG", compress_level=1)
    return buffer.getvalue()


@functools.cache
def _spill() -> IO[bytes]:
    """A long run meets more images than memory would hold."""
    return tempfile.TemporaryFile()


def _keep(key: str, content_of: Callable[[], bytes]) -> None:
    with _writing:
        if key not in _readers:
            start, size = _spill().tell(), _spill().write(content_of())
            _spill().flush()
            _readers[key] = functools.partial(os.pread, _spill().fileno(), size, start)
