"""Remakes the shipped models `lab` and `lab-teacher`, with our own `sft`.

    python -m experiments lab-models

It resumes if it is interrupted. Results from before and after a remake cannot be compared.
"""

import argparse
import io
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import corpus
import numpy as np
import safetensors.numpy
import sentencepiece

import jaxreflect
from jaxreflect.model import tiny
from jaxreflect.model.config import read_architecture
from jaxreflect.model.hub import SHIPPED
from jaxreflect.tasks.lab import language

VOCABULARY = 640
SPECIAL = [*tiny.SPECIAL, "<|reserved|>"]
TAGS = [f"<{slash}{tag}>" for tag in ("think", "answer", "reflection", "advice") for slash in ("", "/")]
ARCHITECTURE = {
    "architectures": ["Qwen3ForCausalLM"],
    "model_type": "qwen3",
    "vocab_size": VOCABULARY,
    "hidden_size": 128,
    "intermediate_size": 480,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 32,
    "max_position_embeddings": 1024,
    "rms_norm_eps": 1e-6,
    "rope_theta": 10_000.0,
    "tie_word_embeddings": True,
    "bos_token_id": None,
    "eos_token_id": 1,
}


class Stage(NamedTuple):
    name: str
    conversations: Iterator[dict[str, Any]]  # None is seen twice.
    steps: int
    longest_reply: int
    optimizer: dict[str, float]


STAGES = [
    Stage("basics", corpus.records(128_000, 1, basic=True), 1400, 72, {"learning_rate": 3e-3, "warmup_steps": 160}),
    Stage(
        "lab",
        corpus.records(48_000, 2),
        1500,
        128,
        {"learning_rate": 2.5e-3, "warmup_steps": 30, "decay_start": 200, "decay_steps": 1300},
    ),
    Stage(
        "lab-teacher",
        corpus.records(9_600, 3, fixed_dialect=True),
        300,
        128,
        {"learning_rate": 1e-3, "warmup_steps": 20, "decay_start": 100, "decay_steps": 200},
    ),
]


def vocabulary() -> bytes:
    """Bytes cover whatever the corpus lacks, so that any text can be encoded."""
    records = corpus.records(2000, seed=0, basic=True)
    texts = (
        text for record in records for text in (record["solution"], *(turn["content"] for turn in record["prompt"]))
    )
    whole = [f"\u2581{word}" for word in (*language.WORDS, *language.KINDS, *"0123456789")]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=texts,
        model_writer=model,
        vocab_size=VOCABULARY,
        model_type="bpe",
        hard_vocab_limit=False,
        byte_fallback=True,
        character_coverage=1.0,
        control_symbols=SPECIAL,
        user_defined_symbols=["\n", "\n\n", *TAGS, *whole],
        normalization_rule_name="identity",
        add_dummy_prefix=False,
        remove_extra_whitespaces=False,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,
        minloglevel=2,
    )
    return model.getvalue()


def write_untrained(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    settings = {"tokenizer_class": "LlamaTokenizer", "eos_token": SPECIAL[0], "chat_template": tiny.TEMPLATE}
    (folder / "tokenizer.model").write_bytes(vocabulary())
    (folder / "tokenizer_config.json").write_text(json.dumps(settings | {"add_bos_token": False}, indent=2))
    tensors = {
        name: array.astype(np.float32) for name, array in tiny.random_tensors(read_architecture(ARCHITECTURE)).items()
    }
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(ARCHITECTURE, indent=2))


def train(stage: Stage, start: Path, workdir: Path) -> Path:
    data = workdir / f"{stage.name}.jsonl"
    data.write_text("".join(json.dumps(record) + "\n" for record in stage.conversations))
    config = jaxreflect.default_config("sft")
    config.steps = stage.steps
    config.model.name = start
    config.data.update(train=data, eval="lab:validation")
    config.rollout.update(prompts=32, max_new_tokens=stage.longest_reply)
    config.optimizer.update(beta2=0.98, weight_decay=0.1, final_fraction=0.01, **stage.optimizer)
    config.engine.micro_batch = 16
    config.eval.update(every=250, problems=256, temperature=1.0)
    config.checkpoint.every = 250
    print(jaxreflect.train(config, workdir / stage.name))
    return workdir / stage.name


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workdir", type=Path, default=Path("runs/lab-models"))
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    write_untrained(model := arguments.workdir / "untrained")
    for stage in STAGES:
        model = train(stage, model, arguments.workdir)
        if stage.name.startswith("lab"):
            shutil.rmtree(arguments.out / stage.name, ignore_errors=True)
            jaxreflect.export(model, arguments.out / stage.name, "bfloat16")


if __name__ == "__main__":
    main()
