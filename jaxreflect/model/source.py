"""Opens a model. Its small files are read at once and its weights only on request, so mistakes show early."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol

from jaxreflect.errors import UserError
from jaxreflect.model import hub, peft, tiny
from jaxreflect.model.config import Architecture, read_architecture, text_part
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokenizer
from jaxreflect.model.vision.config import FAMILIES, PROCESSOR_FILES, Tiling, check_options
from jaxreflect.model.vision.parameters import with_present_names
from jaxreflect.model.vocabulary import JsonVocabulary, SentencePieceVocabulary, Vocabulary
from jaxreflect.model.weights import Tensors, check_tensors, open_tensors, read_params, text_tensors

logger = logging.getLogger(__name__)

SMALL_FILES = (
    "config.json",
    "generation_config.json",
    "tokenizer.json",
    "tokenizer.model",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "chat_template.jinja",
    "chat_template.json",
    "added_tokens.json",
    *PROCESSOR_FILES,
)
_NOT_THE_TOKENIZERS = ("config.json", "generation_config.json", *PROCESSOR_FILES)
_WEIGHT_FILES = ("model*.safetensors", "model.safetensors.index.json")


class Loader(Protocol):
    def __call__(self, shardings: Params, dtype: str = "float32") -> Params:
        """The parameters that `shardings` places, with the matrices in `dtype`."""


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    files: Mapping[str, bytes]  # Those of SMALL_FILES that the model has.
    arch: Architecture
    load: Loader

    def tokenizer(self, *, chat: bool = True, template_options: Mapping[str, Any] | None = None) -> Tokenizer:
        settings = _json(self.files, "special_tokens_map.json") | _json(self.files, "tokenizer_config.json")
        special = {
            key: str(value.get("content")) if isinstance(value, dict) else value
            for key, value in settings.items()
            if key.endswith("_token") and isinstance(value, str | dict)
        }
        vocabulary = self._vocabulary(settings)
        stops = [vocabulary.token_id(special["eos_token"])] if "eos_token" in special else []
        for file in ("generation_config.json", "config.json"):
            ids = _json(self.files, file).get("eos_token_id")
            stops += ids if isinstance(ids, list) else [ids]
            if not all(i is None or (type(i) is int and i >= 0) for i in stops):
                raise UserError(
                    f"In the model's {file}, eos_token_id must be a token's id or several, not {ids!r:.60}."
                )
        stop_ids = [i for i in dict.fromkeys(stops) if i is not None]
        if not stop_ids:
            raise UserError(f"Model {self.name!r} names no stop token. Set eos_token_id in its config.json.")
        variables = special | dict(template_options or {})
        return Tokenizer(vocabulary, stop_ids, self._template(settings), variables, chat, self.arch.vision)

    def with_image_options(self, options: Mapping[str, Any]) -> "Source":
        """With these among its image processor's settings, where a run and its export find them."""
        check_options(self.arch.vision, options)
        settings = _processor(self.files)
        if "size" in options:  # The older keys would take precedence.
            settings = {key: value for key, value in settings.items() if key not in ("min_pixels", "max_pixels")}
        try:
            arch = read_architecture(_json(self.files, "config.json"), settings := settings | dict(options))
        except UserError as error:
            raise UserError(f"Cannot use model.image_options: {error}") from None
        whole = {k: v for k, v in _json(self.files, "processor_config.json").items() if k != "image_processor"}
        if arch.vision and isinstance(tiling := arch.vision.sizing, Tiling):
            whole["image_seq_len"] = (tiling.tile // (arch.vision.patch * arch.vision.merge)) ** 2
        changed = {"preprocessor_config.json": settings, "processor_config.json": whole}
        files = {name: json.dumps(content, indent=2, sort_keys=True).encode() for name, content in changed.items()}
        return dataclasses.replace(self, files={**self.files, **files}, arch=arch)

    def _template(self, settings: Mapping[str, Any]) -> str | None:
        try:
            template: Any = self.files.get("chat_template.jinja", b"").decode()
            if not template and not (self.arch.vision and "chat_template.json" in self.files):
                template = settings.get("chat_template")  # Beside a processor's, it may know nothing of images.
            template = template or _json(self.files, "chat_template.json").get("chat_template")
            if isinstance(template, list):
                template = {entry["name"]: entry["template"] for entry in template}.get("default")
            if isinstance(template, str | None):
                return template
        except (UnicodeDecodeError, KeyError, TypeError):
            pass
        raise UserError(f"The chat_template of {self.name!r} is neither UTF-8 text nor a list of named templates.")

    def _vocabulary(self, settings: Mapping[str, Any]) -> Vocabulary:
        try:
            if "tokenizer.json" in self.files:
                return JsonVocabulary(self.files["tokenizer.json"])
            if "tokenizer.model" in self.files:
                return SentencePieceVocabulary(self.files["tokenizer.model"], settings)
        except (ValueError, RuntimeError, KeyError, TypeError, AttributeError) as error:
            raise UserError(f"The tokenizer of {self.name!r} cannot be read: {error}") from None
        raise UserError(f"Model {self.name!r} has neither tokenizer.json nor tokenizer.model.")


def _json(files: Mapping[str, bytes], name: str) -> dict[str, Any]:
    try:
        return dict(json.loads(files.get(name, b"{}")))
    except (ValueError, TypeError) as error:
        raise UserError(f"The model's {name} is not a JSON object: {error}") from None


def _processor(files: Mapping[str, bytes]) -> dict[str, Any]:
    """The image processor's settings, which transformers 5 saves within those of the whole processor."""
    return _json(files, "processor_config.json").get("image_processor") or _json(files, "preprocessor_config.json")


@contextlib.contextmanager
def stored_tensors(name: str, arch: Architecture, with_vision: bool = False) -> Iterator[Tensors]:
    """A model's tensors, checked against `arch` and still on disk."""
    with hub.fetch(name, _WEIGHT_FILES) as folder:
        tensors = text_tensors(open_tensors(folder)) if with_vision else open_tensors(folder)
        check_tensors(tensors := with_present_names(arch.vision, tensors), arch)
        yield tensors


def _read_folder(name: str) -> tuple[dict[str, bytes], peft.Adapter | None]:
    """A model's small files, and its adapter's config if it is a PEFT folder."""
    if name in tiny.MODELS and hub.is_built_in(name):
        return tiny.MODELS[name](), None
    with hub.fetch(name, (*SMALL_FILES, peft.CONFIG)) as folder:
        files = {file: (folder / file).read_bytes() for file in SMALL_FILES if (folder / file).is_file()}
        if not (found := [file for file in peft.FILES if (folder / file).exists()]):
            return files, None
        if peft.CONFIG not in found:
            raise UserError(f"{name!r} holds a PEFT adapter ({found[0]}) without its {peft.CONFIG}. Put that back.")
        if hub.is_folder(name) and any(any(folder.glob(pattern)) for pattern in _WEIGHT_FILES):
            raise UserError(
                f"{name!r} holds a PEFT adapter ({peft.CONFIG}) beside a model's weights, which may include it "
                "already. Move the adapter's files to a folder of their own, and name the one that you mean."
            )
        if hub.is_folder(name) and peft.WEIGHTS not in found:
            raise UserError(
                f"{name!r} holds a PEFT adapter ({peft.CONFIG}) without its {peft.WEIGHTS}. Save it again with "
                "safe_serialization=True."
            )
        return files, peft.read_adapter(name, (folder / peft.CONFIG).read_bytes())


def _with_base(files: Mapping[str, bytes], adapter: peft.Adapter) -> dict[str, bytes]:
    """The base's small files, except where the adapter's folder has a tokenizer or settings of its own."""
    try:
        base, nested = _read_folder(adapter.base)
    except UserError as error:
        raise adapter.refusal(f"its base_model_name_or_path cannot be opened. {error}") from None
    if nested or "config.json" not in base:
        raise adapter.refusal(f"its base {adapter.base!r} is not a whole model. Correct base_model_name_or_path.")
    if files.keys() & {"tokenizer.json", "tokenizer.model"}:
        base = {name: content for name, content in base.items() if name in _NOT_THE_TOKENIZERS}
    return base | dict(files) | {"config.json": base["config.json"]}


def open_model(name: str) -> Source:
    """Opens a hub id, a Hugging Face folder (local or gs://), or a built-in model. A PEFT adapter is merged."""
    files, adapter = _read_folder(name)
    base, files = (adapter.base, _with_base(files, adapter)) if adapter else (name, files)
    if "config.json" not in files:
        is_memory = Path(name, "memory.jsonl").exists()
        advice = " It holds only a memory, so give it as --memory, beside a model." * is_memory
        raise UserError(f"{name!r} is not a model: it has no config.json.{advice}")
    with_vision = _json(files, "config.json").get("model_type") == "gemma3"
    if str(_json(files, "config.json").get("model_type")) not in FAMILIES:
        files = {file: content for file, content in files.items() if file not in PROCESSOR_FILES}
    try:
        if with_vision:
            files["config.json"] = json.dumps(text_part(_json(files, "config.json")), indent=2).encode()
        arch = read_architecture(_json(files, "config.json"), _processor(files))
    except UserError as error:
        raise UserError(f"Cannot use the model {base!r}: {error}") from None

    def load(shardings: Params, dtype: str = "float32") -> Params:
        logger.info("Loading the weights of %s", name)
        with contextlib.ExitStack() as stack:
            if base in tiny.MODELS and hub.is_built_in(base):
                tensors = tiny.random_tensors(arch)
            else:
                tensors = stack.enter_context(stored_tensors(base, arch, with_vision))
            if adapter:
                folder = stack.enter_context(hub.fetch(name, [peft.WEIGHTS]))
                tensors = peft.merged(tensors, folder, adapter, arch, with_vision)
            return read_params(tensors, arch, shardings, dtype)

    return Source(name, files, arch, load)
