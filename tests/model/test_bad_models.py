"""A model that is damaged, or is not what it seems, is refused by name."""

import json
import random
import shutil

import numpy as np
import pytest
import safetensors.numpy
import tokenizers

from jaxreflect import UserError
from jaxreflect.model import tiny
from jaxreflect.model.config import read_architecture
from jaxreflect.model.lora import Lora
from jaxreflect.model.source import open_model
from jaxreflect.run import models
from tests.helpers import REFERENCES, load

UP = "model.layers.1.mlp.up_proj.weight"


def write_model(folder, change=lambda tensor: tensor, **fields):
    files = tiny.tiny_files()
    config = json.loads(files["config.json"]) | fields
    for name, content in (files | {"config.json": json.dumps(config).encode()}).items():
        (folder / name).write_bytes(content)
    tensors = {name: it.astype(np.float32) for name, it in tiny.random_tensors(read_architecture(config)).items()}
    safetensors.numpy.save_file(tensors | {UP: change(tensors[UP])}, folder / "model.safetensors")
    return str(folder)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_one_weight_that_is_not_finite(tmp_path, value, dtype):
    with pytest.raises(UserError, match=f"{UP} .* NaN or infinite"):
        load(write_model(tmp_path, lambda tensor: np.where(tensor == tensor.max(), value, tensor).astype(dtype)))


@pytest.mark.parametrize(("dtype", "name"), [("int8", "I8"), ("uint8", "U8"), ("int32", "I32"), ("bool", "BOOL")])
def test_a_tensor_that_is_not_floating_point(tmp_path, dtype, name):
    with pytest.raises(UserError, match=f"{UP} has the type {name}"):
        load(write_model(tmp_path, lambda tensor: tensor.astype(dtype)))


@pytest.mark.parametrize("fields", [{"vocab_size": 200}, {"vocab_size": 259}, {"eos_token_id": [256, 999]}])
def test_ids_beyond_the_embedding(tmp_path, fields):
    with pytest.raises(UserError, match=r"vocab_size is \d+, but its tokenizer"):
        load(write_model(tmp_path, **fields))


def test_a_special_token_beyond_the_embedding_is_harmless_while_nothing_writes_it(tmp_path):
    name, file = write_model(tmp_path), str(tmp_path / "tokenizer.json")
    library = tokenizers.Tokenizer.from_file(file)
    library.add_special_tokens(["<picture>"])
    library.save(file)
    assert max(load(name).tokenizer.chat([{"role": "user", "content": "<picture>"}])) == 259
    library.add_tokens(["newword"])
    library.save(file)
    with pytest.raises(UserError, match="ids up to 261"):
        load(name)


@pytest.mark.parametrize("file", ["adapter_config.json", "adapter_model.safetensors"])
@pytest.mark.parametrize("has_weights", [True, False])
def test_a_peft_adapter(tmp_path, file, has_weights):
    (tmp_path / file).write_text("{}")
    with pytest.raises(UserError, match=f"PEFT adapter .{file}"):
        open_model(write_model(tmp_path) if has_weights else str(tmp_path))


@pytest.mark.parametrize(
    "fields",
    [
        {"num_attention_heads": 0},
        {"hidden_size": "64"},
        {"num_hidden_layers": 10**12},
        {"intermediate_size": 1.5},
        {"vocab_size": True},
        {"num_key_value_heads": 3},
        {"head_dim": 7},
        {"rms_norm_eps": -1e-6},
        {"rope_theta": float("nan")},
        {"tie_word_embeddings": "false"},
        {"architectures": "LlamaForCausalLM"},
        {"rope_scaling": "linear"},
    ],
    ids=str,
)
def test_a_config_value_of_the_wrong_type_or_range(fields):
    with pytest.raises(UserError, match=next(iter(fields))):
        read_architecture(json.loads(tiny.tiny_files()["config.json"]) | fields)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["llama_3", "llama_yarn", "qwen2_window", "gemma3"])
def test_no_value_in_a_config_gives_a_traceback(name):
    text, rng, refused = (REFERENCES / name / "config.json").read_text(), random.Random(0), 0
    for _ in range(1500):
        config = json.loads(text)
        part = rng.choice([config, config["rope_parameters"], config["rope_parameters"].get("full_attention", config)])
        part[rng.choice(sorted(part))] = rng.choice([None, 0, -1, 1, 0.5, "8", "", True, [], [1], {}, {"a": 1}, 10**40])
        try:
            assert np.isfinite(read_architecture(config).rope.frequencies).all()
        except UserError:
            refused += 1
    assert refused > 500


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("generation_config.json", b'{"eos_token_id": "256"}', "eos_token_id"),
        ("tokenizer_config.json", b'{"chat_template": 7}', "chat_template"),
        ("tokenizer_config.json", b'{"chat_template": [{"name": "default"}]}', "chat_template"),
        ("chat_template.jinja", b"\xff\xfe", "chat_template"),
        ("tokenizer.json", b"{}", "tokenizer"),
        ("config.json", b'{"model_type": "gemma3", "text_config": 3}', "text_config"),
    ],
)
def test_a_damaged_small_file(tmp_path, file, content, cause):
    name = write_model(tmp_path)
    (tmp_path / file).write_bytes(content)
    with pytest.raises(UserError, match=cause):
        load(name)


def test_a_file_is_not_taken_for_a_hub_id(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("huggingface_hub.snapshot_download", None)
    (tmp_path / "models").mkdir()
    for name in ("small.gguf", "weights"):
        (tmp_path / "models" / name).write_bytes(b"GGUF")
    for name, cause in [("small.gguf", "GGUF"), ("absent.gguf", "GGUF"), ("weights", "names a file")]:
        with pytest.raises(UserError, match=cause):
            models.open_source(f"models/{name}")


def test_a_rank_far_beyond_the_models_width():
    arch = open_model("tiny").arch
    assert models.adapted(arch, Lora(rank=256)).lora.rank == 256
    with pytest.raises(UserError, match=r"lora\.rank is 5000000, but the model is only 64 wide"):
        models.adapted(arch, Lora(rank=5_000_000))


def test_a_run_whose_copy_of_the_model_has_lost_its_template(smoke_run, tmp_path):
    copy = shutil.copytree(smoke_run.workdir, tmp_path / "run")
    assert not models.open_source(str(copy)).tokenizer().is_raw
    (copy / "model" / "tokenizer_config.json").unlink()
    with pytest.raises(UserError, match=r"tokenizer_config\.json is missing"):
        models.open_source(str(copy))
