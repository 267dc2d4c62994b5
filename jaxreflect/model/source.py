"""Opens a model. Its small files are read at once and its weights only on request, so mistakes show early."""

import contextlib
import dataclasses
import json
import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from jaxreflect.errors import UserError
from jaxreflect.model import hub, tiny
from jaxreflect.model.config import Architecture, read_architecture, text_part
from jaxreflect.model.decoder import Params
from jaxreflect.model.tokenizer import Tokenizer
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
)
_WEIGHT_FILES = ("model*.safetensors", "model.safetensors.index.json")
_ADAPTER_FILES = ("adapter_config.json", "adapter_model.safetensors", "adapter_model.bin")


@dataclasses.dataclass(frozen=True)
class Source:
    name: str
    files: Mapping[str, bytes]  # Those of SMALL_FILES that the model has.
    arch: Architecture
    load: Callable[[Params], Params]  # From the parameters' shardings to the parameters.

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
        return Tokenizer(vocabulary, stop_ids, self._template(settings), special | dict(template_options or {}), chat)

    def _template(self, settings: Mapping[str, Any]) -> str | None:
        try:
            template = self.files.get("chat_template.jinja", b"").decode() or settings.get("chat_template")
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


@contextlib.contextmanager
def stored_tensors(name: str, arch: Architecture, with_vision: bool = False) -> Iterator[Tensors]:
    """A model's tensors, checked against `arch` and still on disk."""
    with hub.fetch(name, _WEIGHT_FILES) as folder:
        tensors = text_tensors(open_tensors(folder)) if with_vision else open_tensors(folder)
        check_tensors(tensors, arch)
        yield tensors


def _refuse_adapter(name: str, folder: Path) -> None:
    """transformers would apply it, so leaving it out would give another model."""
    if found := [file for file in _ADAPTER_FILES if (folder / file).exists()]:
        raise UserError(
            f"{name!r} holds a PEFT adapter ({found[0]}), which is not supported. Merge it into its base model with "
            "PEFT's merge_and_unload(), and save that in a new folder. For the base alone, move the adapter away."
        )


def open_model(name: str) -> Source:
    """Opens a hub id, a Hugging Face folder (local or gs://), or a built-in model."""
    built_in = name == "tiny"
    if built_in:
        files = tiny.tiny_files()
    else:
        with hub.fetch(name, (*SMALL_FILES, _ADAPTER_FILES[0])) as folder:
            _refuse_adapter(name, folder)
            files = {file: (folder / file).read_bytes() for file in SMALL_FILES if (folder / file).is_file()}
    if "config.json" not in files:
        raise UserError(f"{name!r} is not a model: it has no config.json.")
    with_vision = _json(files, "config.json").get("model_type") == "gemma3"
    try:
        if with_vision:
            files["config.json"] = json.dumps(text_part(_json(files, "config.json")), indent=2).encode()
        arch = read_architecture(_json(files, "config.json"))
    except UserError as error:
        raise UserError(f"Cannot use the model {name!r}: {error}") from None

    def load(shardings: Params) -> Params:
        logger.info("Loading the weights of %s", name)
        if built_in:
            return read_params(tiny.random_tensors(arch), arch, shardings)
        with stored_tensors(name, arch, with_vision) as tensors:
            return read_params(tensors, arch, shardings)

    return Source(name, files, arch, load)
