"""Remakes the shipped model `lab-vision` from random weights, with our own `sft`.

    python -m experiments vision-model

It resumes if it is interrupted. Results from before and after a remake cannot be compared.
"""

import argparse
import json
import re
import shutil
from pathlib import Path

import corpus
import games
import numpy as np
import safetensors.numpy
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

import jaxreflect
from jaxreflect import images
from jaxreflect.configs.lab_vision import TASKS
from jaxreflect.model import tiny
from jaxreflect.model.config import read_architecture
from jaxreflect.model.hub import SHIPPED
from jaxreflect.run.xla import determinism
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.vision import wording

STEPS = 1800
DECAYING, LAPSING = 550, 250  # How many of the last steps have a falling learning rate, and lapses.
WORD = r" ?[A-Za-z]+| ?\d|\n+|."
SPECIAL = [*tiny.SPECIAL, *tiny.IMAGE_TOKENS, "<|reserved|>"]
TAGS = [f"<{slash}{tag}>" for tag in ("think", "answer", "transform", "reflection") for slash in ("", "/")]
# Each is one token, so the questions that a real model needs cost this one nothing.
SENTENCES = [
    *(text for name, text in vars(wording).items() if name.isupper() and isinstance(text, str) and "{" not in text),
    *games.SENTENCES,
    prompts.VERIFY,
    prompts.RETRY,
    prompts.SELF_CORRECT,
]
DECODER = {
    "hidden_size": 96,
    "intermediate_size": 192,
    "num_hidden_layers": 4,
    "num_attention_heads": 4,
    "num_key_value_heads": 4,
    "head_dim": 24,
    "max_position_embeddings": 1024,
    "rope_theta": 300.0,  # Rows and columns are few, so a slow turn would not tell them apart.
    "rope_scaling": {"rope_type": "default", "mrope_section": [4, 4, 4]},
}
TOWER = {"depth": 1, "hidden_size": 48, "intermediate_size": 96, "num_heads": 3, "out_hidden_size": 96}


def vocabulary() -> Tokenizer:
    """Each word of the corpus is a token, and any other is spelt in bytes."""
    as_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    splitter = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(WORD), "isolated"), as_bytes])
    whole = sorted({*TAGS, *SENTENCES}, key=lambda text: (-len(text), text))
    turns = (turn for seed in range(60) for chat in corpus.chats(f"words {seed}", corpus.LAPSES) for turn in chat)
    texts = {images.replaced(turn["content"], lambda _: TAGS[0]) for turn in turns}
    parts = (part for text in texts for part in re.split("|".join(map(re.escape, whole)), text))
    words = {word for part in parts for word, _ in splitter.pre_tokenize_str(part)}
    tokens = [*SPECIAL, *whole, *sorted(words | set(as_bytes.alphabet()))]
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, [], ignore_merges=True))
    tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    tokenizer.add_tokens(whole)
    return tokenizer


def write_untrained(folder: Path) -> None:
    """In the form of `tiny-vision`."""
    files, tokenizer = tiny.vision_files(), vocabulary()
    config, size = json.loads(files["config.json"]), -(-tokenizer.get_vocab_size() // 64) * 64
    ids = ("vision_start_token_id", "vision_end_token_id", "image_token_id")
    shared = {"eos_token_id": 0, "tie_word_embeddings": True}
    config |= shared | dict(zip(ids, map(SPECIAL.index, tiny.IMAGE_TOKENS), strict=True))
    config["text_config"] |= shared | DECODER | {"vocab_size": size}
    config["vision_config"] |= TOWER | {"deepstack_visual_indexes": []}
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in (files | {"config.json": json.dumps(config, indent=2).encode()}).items():
        (folder / name).write_bytes(content)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    tensors = tiny.random_tensors(read_architecture(config, json.loads(files["preprocessor_config.json"])))
    tensors["model.visual.pos_embed.weight"] *= 6  # So that a patch's place counts as much as its colours.
    for name in (name for name in tensors if name.endswith("q_norm.weight")):  # So that attention can be sharp at once.
        tensors[name] *= 2
    safetensors.numpy.save_file(
        {name: array.astype(np.float32) for name, array in tensors.items()}, folder / "model.safetensors"
    )


def train(start: Path, workdir: Path) -> None:
    config = jaxreflect.default_config(corpus.Pretraining)
    config.steps = STEPS
    config.model.update(name=start, train_tower=True)
    config.method.lapses_from = STEPS - LAPSING
    config.data.train = [f"{setting.source}:size=16" for setting in TASKS.values()]  # For the evaluations.
    config.rollout.max_new_tokens = 16
    config.optimizer.update(
        name="muon", learning_rate=2.5e-3, beta1=0.9, beta2=0.98, weight_decay=0.05, decay_norms=False
    )
    config.optimizer.update(warmup_steps=20, decay_start=STEPS - DECAYING, decay_steps=DECAYING, final_fraction=0.05)
    config.engine.update(micro_batch_tokens=896, head_chunk=128, squeeze=False, dtype="float32", attention="xla")
    config.eval.update(every=600, problems=224, temperature=1.0)
    config.checkpoint.every = 250
    config.rollout_log.every = 0
    print(jaxreflect.train(config, workdir))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--workdir", type=Path, default=Path("runs/vision-model"))
    parser.add_argument("--out", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    determinism.configure(True)  # Writing the random weights starts JAX before the run would set its flags.
    write_untrained(arguments.workdir / "untrained")
    train(arguments.workdir / "untrained", arguments.workdir / "lab-vision")
    shutil.rmtree(arguments.out / "lab-vision", ignore_errors=True)
    jaxreflect.export(arguments.workdir / "lab-vision", arguments.out / "lab-vision", "bfloat16")


if __name__ == "__main__":
    main()
