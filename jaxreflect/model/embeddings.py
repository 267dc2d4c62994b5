"""Sentence embeddings: a BERT encoder whose token states are averaged and scaled to unit length."""

import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import tokenizers
from flax.traverse_util import flatten_dict, unflatten_dict

from jaxreflect.errors import UserError
from jaxreflect.model import hub
from jaxreflect.model.weights import Tensors, open_tensors

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"

_POOLING, _LIMITS = "1_Pooling/config.json", "sentence_bert_config.json"
_FILES = ("config.json", "tokenizer.json", "model.safetensors", _POOLING, _LIMITS)
_SHORTEST = 16  # Texts are padded to a power of two from this on.


class Shape(NamedTuple):
    """With the names of a BERT's config.json."""

    vocab_size: int
    hidden_size: int
    intermediate_size: int
    num_hidden_layers: int
    num_attention_heads: int
    max_position_embeddings: int
    type_vocab_size: int
    layer_norm_eps: float


class Encoder(nn.Module):
    """Its parameters bear the names of the checkpoint's tensors."""

    shape: Shape

    @nn.compact
    def __call__(self, tokens: jax.Array, mask: jax.Array) -> jax.Array:
        """`[D]` for `tokens [T]`, of which those outside `mask [T]` are padding."""
        shape = self.shape

        def embed(name: str, size: int, ids: Any) -> jax.Array:
            return nn.Embed(size, shape.hidden_size, name=f"embeddings.{name}_embeddings")(ids)

        def dense(name: str, inputs: jax.Array, width: int = shape.hidden_size) -> jax.Array:
            return nn.Dense(width, precision="highest", name=name)(inputs)

        def norm(name: str, inputs: jax.Array) -> jax.Array:
            return nn.LayerNorm(shape.layer_norm_eps, use_fast_variance=False, name=f"{name}.LayerNorm")(inputs)

        hidden = embed("word", shape.vocab_size, tokens)
        hidden += embed("position", shape.max_position_embeddings, jnp.arange(len(tokens)))
        hidden = norm("embeddings", hidden + embed("token_type", shape.type_vocab_size, jnp.zeros_like(tokens)))
        for layer in (f"encoder.layer.{number}" for number in range(shape.num_hidden_layers)):
            query, key, value = (
                dense(f"{layer}.attention.self.{part}", hidden).reshape(len(tokens), shape.num_attention_heads, -1)
                for part in ("query", "key", "value")
            )
            attended = nn.dot_product_attention(query, key, value, mask=mask[None, None], precision="highest")
            attended = dense(f"{layer}.attention.output.dense", attended.reshape(hidden.shape))
            hidden = norm(f"{layer}.attention.output", hidden + attended)
            inner = nn.gelu(dense(f"{layer}.intermediate.dense", hidden, shape.intermediate_size), approximate=False)
            hidden = norm(f"{layer}.output", hidden + dense(f"{layer}.output.dense", inner))
        pooled = hidden.mean(0, where=mask[:, None])
        return pooled / jnp.linalg.norm(pooled)


class Embedder:
    """Embeds each text alone, so that its vector never depends on others. It runs on this host's first device."""

    def __init__(self, name: str = DEFAULT_MODEL) -> None:
        with hub.fetch(name, _FILES) as folder:
            config, pooling, limits = (_json(name, folder / file) for file in ("config.json", _POOLING, _LIMITS))
            is_mean = pooling.get("pooling_mode_mean_tokens", pooling.get("pooling_mode", "mean") == "mean")
            kind = config.get("model_type"), config.get("hidden_act"), config.get("position_embedding_type", "absolute")
            if kind != ("bert", "gelu", "absolute") or not is_mean or not (folder / "tokenizer.json").exists():
                raise UserError(
                    f"{name} cannot give sentence embeddings: that takes a BERT encoder with mean pooling and a "
                    f"tokenizer.json, such as {DEFAULT_MODEL}."
                )
            self._encoder = Encoder(shape := Shape(*(config[field] for field in Shape._fields)))
            self._params = jax.device_put(_params(name, self._encoder, open_tensors(folder)), jax.local_devices()[0])
            self._tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.width, self._longest = shape.hidden_size, limits.get("max_seq_length") or shape.max_position_embeddings
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(self._longest)
        self._apply = jax.jit(self._encoder.apply)

    def __call__(self, text: str) -> np.ndarray:
        """`[D]`, from as many of the text's first tokens as the model was trained on."""
        ids = self._tokenizer.encode(text.encode(errors="replace").decode().strip()).ids
        size = min(max(1 << (len(ids) - 1).bit_length(), _SHORTEST), self._longest)
        tokens = np.pad(np.array(ids, np.int32), (0, size - len(ids)))
        return np.asarray(self._apply({"params": self._params}, tokens, np.arange(size) < len(ids)))


@functools.cache
def embedder(name: str) -> Embedder:
    return Embedder(name)


def _json(name: str, file: Path) -> Mapping[str, Any]:
    try:
        return dict(json.loads(file.read_bytes())) if file.exists() else {}
    except (ValueError, TypeError) as error:
        raise UserError(f"The {file.name} of {name} is not a JSON object: {error}") from None


def _params(name: str, encoder: Encoder, tensors: Tensors) -> dict[str, Any]:
    shapes = jax.eval_shape(encoder.init, jax.random.key(0), np.zeros(1, np.int32), np.ones(1, bool))["params"]
    params = {}
    for (module, leaf), wanted in flatten_dict(shapes).items():
        stored = f"{module}.{'bias' if leaf == 'bias' else 'weight'}"
        tensor = tensors.get(stored) or tensors.get(f"bert.{stored}")
        values = np.asarray(tensor[(slice(None),)], np.float32) if tensor else np.zeros(0)
        params[module, leaf] = values = values.T if leaf == "kernel" else values
        if values.shape != wanted.shape:
            raise UserError(f"The checkpoint of {name} lacks the tensor {stored} that its config.json calls for.")
    return unflatten_dict(params)
