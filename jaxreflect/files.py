"""The same few file operations on a disk and in a Cloud Storage bucket. Failures are OSErrors on both."""

import base64
import concurrent.futures
import contextlib
import errno
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import fsspec
import google_crc32c
from etils import epath

from jaxreflect.errors import UserError

Location: TypeAlias = Path | epath.Path

_BUCKET_PATH = re.compile(r"gs://[a-z0-9][\w.-]*(/[^*?#\[\]]*)?")  # gcsfs reads those as patterns or versions.
_ABSENT = (FileNotFoundError, NotADirectoryError, IsADirectoryError)


def locate(name: str | os.PathLike[str]) -> Location:
    """A folder or a gs:// path."""
    name = os.fspath(name)
    if "://" not in name:
        return Path(name).expanduser().absolute()
    if not _BUCKET_PATH.fullmatch(name):
        raise UserError(f"Cannot use {name}. Give a folder, or gs://bucket/path without any of * ? # [ ].")
    # gcsfs would remember listings for ever, and miss what TensorStore and other hosts write. Orbax uses it too.
    # In a zonal bucket it would leave each object unfinalised, and so without a checksum.
    fsspec.config.conf.setdefault("gcs", {}).update(use_listings_cache=False, finalize_on_close=True)
    try:
        fsspec.get_filesystem_class("gcs")
    except ImportError:
        raise UserError(f"{name} needs the gcsfs package. Run: pip install gcsfs") from None
    return epath.Path(name)


def canonical(path: Location) -> Location:
    """The same for all names of one folder."""
    return path.resolve() if isinstance(path, Path) else path


def in_bucket(path: Location | str) -> bool:
    return os.fspath(path).startswith("gs://")


def _bucket(operation: str, *arguments: Any, **options: Any) -> Any:
    """Calls gcsfs, which epath also uses, directly: epath does not give out checksums."""
    try:
        plain = (os.fspath(own) if isinstance(own, os.PathLike) else own for own in arguments)
        return getattr(fsspec.filesystem("gcs"), operation)(*plain, **options)
    except OSError:
        raise
    except Exception as error:  # It passes on whatever its HTTP and sign-in libraries raise.
        raise OSError(f"{type(error).__name__}: {error}") from error


def reason(error: BaseException) -> str:
    """An error as a few words."""
    if os.strerror(errno.ENOSPC) in str(error):
        return "the disk is full"
    if code := re.search(r"OS error (\d+)|os_error_code='(\d+)", str(error)):  # Deep in a message of TensorStore's.
        return os.strerror(int(code[1] or code[2]))
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return text.partition("\n")[0].partition(" [source locations")[0][:300].rstrip(".")


@contextlib.contextmanager
def explained(action: str, path: Location) -> Iterator[None]:
    """Turns a failure of the storage into a message."""
    try:
        yield
    except OSError as error:
        if in_bucket(path):
            fix = "Check that the bucket exists, and that this machine's account may read and write its objects"
        else:
            fix = "Free some space" if error.errno in (errno.ENOSPC, errno.EDQUOT) else "Check the folder and its disk"
        raise UserError(f"Cannot {action} {path}: {reason(error)}. {fix}, then run the same command again.") from None


def read(file: Location) -> bytes | None:
    """None if there is no such file."""
    try:
        return _bucket("cat_file", file) if in_bucket(file) else file.read_bytes()
    except _ABSENT:
        return None


def write(file: Location, content: bytes) -> None:
    """Replaces a file in one step, so that a kill or a power cut leaves the old one or the new one."""
    if in_bucket(file):
        _bucket("pipe_file", file, content)
        return
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{file.name}.partial")
    try:
        partial.write_bytes(content)
        sync(partial)
        partial.replace(file)
    except OSError:
        remove(partial)
        raise
    sync(file.parent)


def sync(path: Location) -> None:
    """Gets a local file or folder out of the system's cache and onto the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP):  # Some mounted drives cannot.
            raise
    finally:
        os.close(descriptor)


def names(folder: Location) -> list[str]:
    """The files and folders directly in `folder`; none if it does not exist."""
    try:
        if in_bucket(folder):
            entries = (f"gs://{entry.rstrip('/')}" for entry in _bucket("ls", folder, detail=False))
            return sorted({entry.rpartition("/")[2] for entry in entries if entry != os.fspath(folder)})
        return sorted(entry.name for entry in folder.iterdir())
    except _ABSENT:
        return []


def is_file(path: Location) -> bool:
    """Whether a file stands where a folder should be. In a bucket, the two can share a name."""
    return not in_bucket(path) and path.is_file()


def remove(path: Location) -> None:
    """Deletes a file or a whole folder, if it exists."""
    with contextlib.suppress(FileNotFoundError):
        if in_bucket(path):
            _bucket("rm", path, recursive=True)
        elif path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()


def move(folder: Location, target: Location) -> None:
    """Where folders cannot be renamed, this copies and then deletes."""
    if in_bucket(folder):
        for name in checksums(folder):  # Through this host, since a zonal bucket cannot copy.
            write(target / name, _bucket("cat_file", folder / name))
        remove(folder)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(folder, target)


def download(file: Location, target: Path) -> None:
    _bucket("get_file", file, target)


def checksums(folder: Location, durable: bool = False) -> dict[str, str]:
    """The CRC32C of each file under `folder`. A bucket lists them; on a disk, the files are read.

    Args:
      durable: also sync each file to the disk.
    """
    if in_bucket(folder):
        listed = _bucket("find", folder, detail=True)
        prefix = os.fspath(folder).removeprefix("gs://") + "/"
        return {name.removeprefix(prefix): own["crc32c"] for name, own in listed.items() if not name.endswith("/")}

    def checksum(file: Path) -> str:
        total = google_crc32c.Checksum()
        with file.open("rb") as opened:
            while block := opened.read(2**24):
                total.update(block)
        if durable:
            sync(file)
        return base64.b64encode(total.digest()).decode()

    def fail(error: OSError) -> None:  # A folder that cannot be listed must not look empty.
        if not isinstance(error, _ABSENT):
            raise error

    found = [Path(root, name) for root, _, own in os.walk(folder, onerror=fail) for name in own]
    if durable:
        for parent in {file.parent for file in found}:
            sync(parent)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        sums = pool.map(checksum, found)
        return {file.relative_to(folder).as_posix(): own for file, own in zip(found, sums, strict=True)}
