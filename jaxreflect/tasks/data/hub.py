"""Sets that the library `datasets` loads, named as `NAME[:SPLIT][:subset=SUBSET][:revision=REVISION]`."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.data import arrow
from jaxreflect.tasks.data.records import Record
from jaxreflect.tasks.data.splits import default_split, held_out_split

_FORM = "hf:NAME[:SPLIT][:subset=SUBSET][:revision=REVISION]"
_OPTIONS = ("subset", "revision")


@dataclasses.dataclass(frozen=True)
class _Spec:
    name: str
    split: str | None = None
    subset: str | None = None
    revision: str | None = None

    def __str__(self) -> str:
        options = [f"{key}={value}" for key in _OPTIONS if (value := getattr(self, key))]
        return ":".join(filter(None, ["hf", self.name, self.split, *options]))


def records(text: str, wanted: str) -> Iterator[Record]:
    """`text` is what follows `hf:`."""
    spec = _parse(text)
    dataset = _load(spec)
    if not spec.split:
        spec = dataclasses.replace(spec, split=default_split(list(dataset), wanted, str(spec)))
        dataset = dataset[spec.split]
    return arrow.table_records(dataset.with_format("arrow").iter(arrow.BATCH_ROWS), str(spec))


def held_out(text: str) -> str | None:
    spec = _parse(text)
    split = held_out_split(list(_load(dataclasses.replace(spec, split=None))))
    is_trained_on = split in re.findall(r"\w+", spec.split or "") or spec.split == "all"
    return str(dataclasses.replace(spec, split=split)) if split and not is_trained_on else None


def _parse(text: str) -> _Spec:
    name, *parts = re.split(r":(?![^\[\]]*\])", text)  # The colon of a slice, as in train[:500], separates nothing.
    options = dict(part.split("=", 1) for part in parts if "=" in part)
    splits = [part for part in parts if part and "=" not in part]
    if not name or len(splits) > 1:
        raise UserError(f"'hf:{text}' is not of the form {_FORM}.")
    for key in sorted(options.keys() - _OPTIONS):
        raise unknown("option of hf:", key, _OPTIONS)
    return _Spec(name, splits[0] if splits else None, **options)


def _load(spec: _Spec) -> Any:
    try:
        import datasets
    except ImportError:
        raise UserError("hf: needs the datasets package. Install that extra: pip install '.[datasets]'") from None
    try:
        name = str(Path(spec.name).expanduser()) if spec.name.startswith("~") else spec.name
        return datasets.load_dataset(name, spec.subset, split=spec.split, revision=spec.revision)
    except Exception as error:  # It passes on whatever its file formats and its HTTP library raise.
        cause = " ".join(str(error.__cause__ or error).partition("Example of usage")[0].split())[:400].rstrip(".")
        is_saved = "load_from_disk" in cause
        fix = "Leave out hf: for a folder that save_to_disk wrote" if is_saved else f"The form is {_FORM}"
        raise UserError(f"{spec} cannot be loaded: {cause}. {fix}.") from error
