"""The built-in models `tiny` and `tiny-vision`: two layers of random weights over bytes, for offline trials."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import tokenizers

from jaxreflect.model.config import Architecture
from jaxreflect.model.weights import Tensors, tensor_shapes

SPECIAL = ["<|end|>", "<|system|>", "<|user|>", "<|assistant|>"]
TEMPLATE = (
    "{% for message in messages %}<|{{ message['role'] }}|>{{ message['content'] }}<|end|>{% endfor %}"
    "{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
_CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "model_type": "llama",
    "vocab_size": 256 + len(SPECIAL),
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 2048,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
    "tie_word_embeddings": False,
    "bos_token_id": None,
    "eos_token_id": 256,
}
IMAGE_TOKENS = ["<|vision_start|>", "<|vision_end|>", "<|image_pad|>"]
VISION_TEMPLATE = TEMPLATE.replace(
    "{{ message['content'] }}",
    "{% for part in message['content'] %}"
    "{{ '<|vision_start|><|image_pad|><|vision_end|>' if part['type'] == 'image' else part['text'] }}{% endfor %}",
)
_VISION_CONFIG = {
    "architectures": ["Qwen3VLForConditionalGeneration"],
    "model_type": "qwen3_vl",
    "tie_word_embeddings": False,
    "eos_token_id": 256,
    **{"vision_start_token_id": 260, "vision_end_token_id": 261, "image_token_id": 262},
    "text_config": {key: value for key, value in _CONFIG.items() if key not in ("architectures", "model_type")}
    | {"vocab_size": 264, "head_dim": 16, "rope_scaling": {"rope_type": "default", "mrope_section": [4, 2, 2]}},
    "vision_config": {
        **{"depth": 2, "hidden_size": 64, "intermediate_size": 128, "num_heads": 4, "out_hidden_size": 64},
        **{"patch_size": 4, "num_position_embeddings": 64, "deepstack_visual_indexes": [0]},
    },
}
_PROCESSOR = {
    "image_processor_type": "Qwen2VLImageProcessor",
    "processor_class": "Qwen3VLProcessor",
    "patch_size": 4,
    "size": {"shortest_edge": 8**2, "longest_edge": 64**2},
    **dict.fromkeys(("image_mean", "image_std"), (0.5, 0.5, 0.5)),
}


def tiny_files() -> dict[str, bytes]:
    return _files(_CONFIG, SPECIAL, TEMPLATE)


def vision_files() -> dict[str, bytes]:
    """In the form of Qwen3-VL, with a token for each 8 x 8 pixels."""
    files = _files(_VISION_CONFIG, SPECIAL + IMAGE_TOKENS, VISION_TEMPLATE)
    return files | {"preprocessor_config.json": json.dumps(_PROCESSOR).encode()}


MODELS = {"tiny": tiny_files, "tiny-vision": vision_files}


def _files(config: Mapping[str, Any], special: Sequence[str], template: str) -> dict[str, bytes]:
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({byte: i for i, byte in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(list(special))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>", "chat_template": template}
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": tokenizer.to_str().encode(),
        "tokenizer_config.json": json.dumps(settings).encode(),
    }


def random_tensors(arch: Architecture, seed: int = 0) -> Tensors:
    rng = np.random.default_rng(seed)
    return {
        name: np.ones(shape) if re.search(r"norm\d?\.weight$", name) else rng.normal(0, 0.05, shape)
        for name, shape in sorted(tensor_shapes(arch).items())
    }
