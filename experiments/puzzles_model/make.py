"""Remakes the shipped models `puzzles` and `puzzles-teacher`, through the common training loop.

    python -m experiments puzzles-models

It resumes if it is interrupted. Results from before and after a remake cannot be compared.
"""

import argparse
import itertools
import json
import re
import shutil
from pathlib import Path
from typing import Any, NamedTuple

import corpus
import jax
import numpy as np
import safetensors.numpy
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

import jaxreflect
from jaxreflect.model import tiny
from jaxreflect.model.config import read_architecture
from jaxreflect.model.hub import SHIPPED

DEVICES = 2  # A device for each core is faster than one that shares its small products between them.
WORD = r"[ >]?[A-Za-z]+| ?\d|\n+|."
SPECIAL = [*tiny.SPECIAL, "<|reserved|>"]
TAGS = [f"<{slash}{tag}>" for tag in ("think", "answer", "reflection", "advice") for slash in ("", "/")]
ARCHITECTURE = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 240,
    "num_hidden_layers": 6,
    "num_attention_heads": 3,
    "num_key_value_heads": 3,
    "head_dim": 48,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
    "tie_word_embeddings": True,
    "bos_token_id": None,
    "eos_token_id": 0,
}


class Stage(NamedTuple):
    name: str
    steps: int
    method: dict[str, Any]
    optimizer: dict[str, Any]


STAGES = [
    Stage("lookups", 500, {"formats": "lookups", "care": 1, "tokens": 1880}, {"learning_rate": 3e-3}),
    Stage("skills", 3000, {"formats": "skills", "care": 1}, {"learning_rate": 2e-3}),
    Stage("formats", 2000, {"formats": "all", "care": 0.35}, {"learning_rate": 2e-3}),
    Stage("puzzles", 7000, {"care": 0.35}, {"learning_rate": 2e-3, "decay_start": 1000, "decay_steps": 6000}),
    Stage("puzzles-teacher", 700, {"care": 1}, {"learning_rate": 6e-4, "decay_start": 100, "decay_steps": 600}),
]


def vocabulary() -> Tokenizer:
    """Each word of the corpus is a token, and any other is spelt in bytes. `fox>owl` is ` fox` and `>owl`."""
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    splitter = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(WORD), "isolated"), as_bytes])
    texts = itertools.chain.from_iterable(itertools.islice(corpus.conversations("all", 0.5, "vocabulary"), 20_000))
    words = {word for text in texts for word, _ in splitter.pre_tokenize_str(re.sub("|".join(TAGS), "\n", text))}
    tokens = [*SPECIAL, *TAGS, *sorted(words | set(as_bytes.alphabet()))]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(TAGS)
    return tokenizer


def write_untrained(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": SPECIAL[0], "chat_template": tiny.TEMPLATE}
    vocabulary().save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "tokenizer_config.json").write_text(json.dumps(settings, indent=2))
    tensors = {
        name: array.astype(np.float32) for name, array in tiny.random_tensors(read_architecture(ARCHITECTURE)).items()
    }
    for name in (name for name in tensors if name.endswith("q_norm.weight")):  # So that attention can be sharp at once.
        tensors[name] *= 2
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(ARCHITECTURE, indent=2))


def train(stage: Stage, start: Path, workdir: Path) -> None:
    config = jaxreflect.default_config(corpus.Pretraining)
    config.steps = stage.steps
    config.model.name = start
    config.method.update(stage.method)
    config.data.update(train="puzzles", eval="puzzles:validation")
    config.rollout.max_new_tokens = 40
    config.optimizer.update(name="muon", beta1=0.95, beta2=0.98, weight_decay=0.1, decay_norms=False)
    config.optimizer.update(warmup_steps=20, final_fraction=0.01, **stage.optimizer)
    config.mesh.update(data=DEVICES, fsdp=1)
    config.engine.update(micro_batch_tokens=992, squeeze=False)
    config.eval.update(every=500, problems=256, temperature=1.0)
    config.checkpoint.every = 250
    config.rollout_log.every = 0
    print(jaxreflect.train(config, workdir))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workdir", type=Path, default=Path("runs/puzzles-models"))
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    jax.config.update("jax_num_cpu_devices", DEVICES)
    write_untrained(model := arguments.workdir / "untrained")
    for stage in STAGES:
        train(stage, model, model := arguments.workdir / stage.name)
        if stage.name.startswith("puzzles"):
            shutil.rmtree(arguments.out / stage.name, ignore_errors=True)
            jaxreflect.export(model, arguments.out / stage.name, "bfloat16")


if __name__ == "__main__":
    main()
