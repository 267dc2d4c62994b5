"""Sets from tensorflow-datasets, named as `NAME[/CONFIG][:VERSION][:SPLIT]`. TensorFlow is not needed."""

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.data import limits
from jaxreflect.tasks.data.records import Record

# A name has no namespace, so TFDS never asks its community register or the Hugging Face hub about one.
_SPEC = re.compile(r"(\w+(?:/[\w.-]+)?(?::\d[\d.*]*)?)(?::(.+))?")
_BATCH_ROWS = 1024


def records(spec: str, default_split: str) -> Iterator[Record]:
    """The rows in the order on disk, which TFDS shuffles once, by a hash of their keys."""
    name, split = _parse(spec)
    with _explained(name):
        builder = _prepared(name)
        splits = list(builder.info.splits)
        if not split:
            split = (_held_out(splits) if default_split == "test" else None) or default_split
        if split.isidentifier() and split not in (*splits, "all"):
            raise unknown(f"split of tfds:{name}:", split, splits)
        source = builder.as_data_source(split)
        limits.check_file(f"tfds:{name}", builder.info.splits[split].num_bytes if split in splits else 0, len(source))
        for start in range(0, len(source), _BATCH_ROWS):
            rows = source.__getitems__(list(range(start, min(start + _BATCH_ROWS, len(source)))))
            for number, row in enumerate(rows, start + 1):
                yield Record(f"tfds:{name}:{split}, row {number}", _plain(row))


def held_out(spec: str) -> str | None:
    name, _ = _parse(spec)
    with _explained(name):
        split = _held_out(list(_prepared(name).info.splits))
    return split and f"tfds:{name}:{split}"


def offline_tfds() -> Any:
    """The tensorflow_datasets module, with its look-ups in Google's bucket and its community register off."""
    try:
        import array_record  # noqa: F401
        import tensorflow_datasets
        from tensorflow_datasets.core import visibility
        from tensorflow_datasets.core.utils import gcs_utils
    except ImportError:
        raise UserError("tfds: needs tensorflow-datasets. Install the tfds extra: pip install '.[tfds]'") from None
    gcs_utils._is_gcs_disabled = True  # There is no public switch, and the default differs between releases.
    visibility.set_availables([visibility.DatasetType.TFDS_PUBLIC])
    return tensorflow_datasets


def _parse(spec: str) -> tuple[str, str | None]:
    match = _SPEC.fullmatch(spec)
    if not match:
        raise UserError(f"'tfds:{spec}' is not of the form tfds:NAME[/CONFIG][:VERSION][:SPLIT].")
    return match[1], match[2]


def _held_out(splits: list[str]) -> str | None:
    return next((split for split in ("test", "validation") if split in splits), None)


def _prepared(name: str) -> Any:
    """The set's builder. One that is not on disk yet is built from its publisher's files."""
    tfds = offline_tfds()
    data_dir = os.environ.get("TFDS_DATA_DIR")
    not_found = tfds.core.registered.DatasetNotFoundError
    with contextlib.suppress(not_found):
        return tfds.core.read_only_builder.builder_from_files(name, data_dir=data_dir)
    known = tfds.list_builders(with_community_datasets=False)  # This also imports the builders.
    if (base := re.split("[/:]", name)[0]) not in known:
        raise UserError(
            f"tfds:{base} is neither in the TFDS catalogue nor prepared in {data_dir or '~/tensorflow_datasets'}. "
            "Check the name, or set TFDS_DATA_DIR."
        )
    builder = tfds.builder(name, data_dir=data_dir, file_format="array_record")
    with contextlib.redirect_stdout(sys.stderr):
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
    return builder


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    """A builder is anyone's code, so it can raise anything."""
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"tfds:{name} cannot be read ({type(error).__name__}: {' '.join(str(error).split())[:400]}). "
            "It must be downloadable, or prepared under TFDS_DATA_DIR with file_format=array_record."
        ) from error


def _plain(value: Any) -> Any:
    """Python values in place of NumPy's, and text in place of bytes that are text."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            return value.decode()
    return value
