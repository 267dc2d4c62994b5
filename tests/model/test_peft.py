"""A PEFT folder as a model, and a run's adapters as a PEFT folder."""

import contextlib
import json
import os
import pickle
import shutil
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy

import jaxreflect
from jaxreflect import UserError
from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.model.source import open_model
from tests.helpers import (
    REFERENCES,
    ROOT,
    all_logits,
    assert_trees_close,
    load,
    load_checkpoint,
    smoke,
    trained_weights,
)
from tests.run.test_lora_and_export import write_model

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = list(range(3, 40))
UP, QUERY = "model.layers.1.mlp.up_proj", "model.layers.0.self_attn.q_proj"


def factors(module, outputs, rank, inputs=64):
    rng = np.random.default_rng(rank)
    shapes = {f"{module}.lora_A.weight": (rank, inputs), f"{module}.lora_B.weight": (outputs, rank)}
    return {name: rng.normal(size=shape).astype(np.float32) for name, shape in shapes.items()}


def write_adapter(folder, tensors, **fields):
    folder.mkdir(exist_ok=True)
    config = {"peft_type": "LORA", "base_model_name_or_path": "tiny", "r": 4, "lora_alpha": 8} | fields
    (folder / "adapter_config.json").write_text(json.dumps(config))
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    safetensors.numpy.save_file(named, folder / "adapter_model.safetensors")
    return str(folder)


@pytest.mark.parametrize(("rslora", "scales"), [(False, (8 / 4, 3 / 9)), (True, (8 / 2, 3 / 3))])
def test_an_adapter_changes_only_its_modules_each_by_its_own_scale(rslora, scales, tiny, tmp_path):
    tensors = factors(QUERY, 64, 4) | factors(UP, 128, 9) | {"model.norm.weight": np.full(64, 2, np.float32)}
    patterns = {"rank_pattern": {"up_proj": 9, "proj": 1}, "alpha_pattern": {r"layers\.1\..*": 3}}
    name = write_adapter(tmp_path, tensors, use_rslora=rslora, use_dora=False, lora_dropout=0.1, **patterns)
    expected = jax.tree.map(np.array, tiny.weights["policy"])
    changed = expected["layers"]["self_attn"]["q_proj"]["weight"][0], expected["layers"]["mlp"]["up_proj"]["weight"][1]
    for weight, module, scale in zip(changed, (QUERY, UP), scales, strict=True):
        weight += scale * tensors[f"{module}.lora_B.weight"] @ tensors[f"{module}.lora_A.weight"]
    expected["norm"]["weight"][:] = 2
    assert_trees_close(load(name, MeshConfig(2, 2, 2)).weights["policy"], expected, 1e-6)


def test_an_adapters_own_template_replaces_that_of_its_base(tmp_path):
    (tmp_path / "chat_template.jinja").write_text("Q: {{ messages[0].content }}")
    assert open_model(write_adapter(tmp_path, {})).tokenizer().render([{"role": "user", "content": "a"}]) == "Q: a"


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"use_dora": True}, "use_dora=True is not supported"),
        ({"peft_type": "IA3", "feedforward_modules": ["down_proj"]}, "peft_type='IA3'"),
        ({"task_type": "SEQ_CLS"}, "task_type='SEQ_CLS'"),
        ({"init_lora_weights": "pissa"}, "init_lora_weights='pissa'"),
        ({"a_later_variant": {"on": 1}}, "a_later_variant="),
        ({"base_model_name_or_path": None}, "names no base model"),
        ({"base_model_name_or_path": "/moved/away"}, "base_model_name_or_path cannot be opened.*/moved/away"),
        ({"base_model_name_or_path": "."}, "is not a whole model"),
        ({"r": 0}, "r and the values of rank_pattern"),
        ({"alpha_pattern": {"(": 1}}, "alpha_pattern must map regular expressions"),
    ],
)
def test_a_config_that_cannot_be_honoured_is_refused_before_any_weights(fields, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=message):
        open_model(write_adapter(tmp_path, {}, **fields))


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        ({}, "has no tensors"),
        (factors(UP, 128, 5), r"lora_A.weight is F32 \(5, 64\).*\(4, 64\)"),
        (factors(UP, 256, 4), "Check base_model_name_or_path"),
        (factors("model.layers.2.mlp.up_proj", 128, 4), "has no place for"),
        (dict([factors(UP, 128, 4).popitem()]), "lacks the tensor .*lora_A"),
        ({"model.embed_tokens.lora_embedding_A": np.zeros((4, 260))}, "lora_embedding_A is not supported"),
        ({name: it * np.nan for name, it in factors(UP, 128, 4).items()}, "NaN"),
    ],
)
def test_tensors_that_do_not_fit_are_refused(tensors, message, tmp_path):
    with pytest.raises(UserError, match=message):
        load_checkpoint(write_adapter(tmp_path, tensors))


def test_a_head_that_is_tied_cannot_be_adapted(tmp_path):
    base = write_model(tmp_path / "base", tied=True)
    with pytest.raises(UserError, match="ties the embedding"):
        load_checkpoint(write_adapter(tmp_path / "peft", factors("lm_head", 260, 4), base_model_name_or_path=base))


def test_a_run_without_adapters_has_none_to_export(smoke_run, tmp_path):
    with pytest.raises(UserError, match=r"lora\.rank=0"):
        jaxreflect.export(smoke_run.workdir, tmp_path / "out", adapter=True)
    assert not list(tmp_path.iterdir())


def base_of(folder):
    return json.loads(Path(folder, "adapter_config.json").read_text())["base_model_name_or_path"]


@pytest.mark.contract
def test_the_adapter_of_any_step_loads_as_that_checkpoint_and_names_a_base_that_is_right(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model(tmp_path / "base", tied=False)
    keys = {"lora__rank": 4, "lora__targets": "q_proj,down_proj", "checkpoint__every": 1, "eval__problems": 0}
    jaxreflect.train(smoke(steps=2, model__name="base", **keys), "run")
    first, last = (load_checkpoint(jaxreflect.export(f"run@{step}", f"merged{step}"))[1] for step in (1, 2))
    assert np.abs(first["layers"]["mlp"]["down_proj"]["weight"] - last["layers"]["mlp"]["down_proj"]["weight"]).max()
    assert base_of(jaxreflect.export("run@1", "first", adapter=True)) == str(tmp_path / "base")
    assert_trees_close(load_checkpoint("first")[1], first, 1e-6)
    with contextlib.chdir("first"):
        assert base_of(jaxreflect.export("../run", "../elsewhere", adapter=True)) == str(tmp_path / "base")

    further = smoke(steps=1, model__name="first", **keys)
    jaxreflect.train(further, "further")
    assert base_of(jaxreflect.export("further", "stacked", adapter=True)) == str(tmp_path / "further/model")
    expected = all_logits(*trained_weights(further, "further"), TOKENS)
    np.testing.assert_allclose(all_logits(*load_checkpoint("stacked"), TOKENS), expected, atol=1e-4)

    shutil.copy("merged1/model.safetensors", "base")  # The same config with other weights.
    assert base_of(jaxreflect.export("run", "changed", adapter=True)) == str(tmp_path / "run/model")
    shutil.rmtree("base")
    assert_trees_close(load_checkpoint(jaxreflect.export("run", "last", adapter=True))[1], last, 1e-6)


@pytest.fixture
def ask_peft(tmp_path):
    def ask(function, **request):
        files = tmp_path / "request.json", tmp_path / "answer.pickle"
        files[0].write_text(json.dumps(request, default=str))
        subprocess.run([os.environ["PEER_PYTHON"], ROOT / "tests/reference/peft_peer.py", function, *files], check=True)
        return pickle.loads(files[1].read_bytes())

    return ask


def tokens_for(base):
    text = "The river rose for three days, and on the fourth the bridge was closed. How long is a week?"
    return list(open_model(SMALL).tokenizer().vocabulary.encode(text)) if base == SMALL else TOKENS


def assert_adapted_alike(name, model, theirs, base):
    ours = all_logits(*model, tokens_for(base))
    effect = np.abs(ours - all_logits(*load_checkpoint(base), tokens_for(base))).max()
    print(f"{name}: logits differ by {np.abs(ours - theirs).max():.1e}, and from the base's by {effect:.1e}")
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-3)
    assert effect > 0.02


@pytest.mark.parity
@pytest.mark.parametrize(("base", "dtype"), [(SMALL, "bfloat16"), ("tiny", "float32")])
def test_an_exported_adapter_gives_our_logits_in_peft(base, dtype, ask_peft, tmp_path):
    keys = {"lora__rank": 8, "lora__base_dtype": dtype, "optimizer__learning_rate": 1e-3, "eval__problems": 0}
    config = smoke("sft", steps=2, model__name=base, rollout__prompts=2, **keys)
    run = jaxreflect.train(config, tmp_path / "run").workdir
    out = jaxreflect.export(run, tmp_path / "out", adapter=True)
    assert base_of(out) == (SMALL if base == SMALL else str(run / "model"))
    ours = trained_weights(config, run)  # Not merged.
    for theirs in ask_peft("logits", folder=out, tokens=tokens_for(base)):
        assert_adapted_alike(f"exported for {base}", ours, theirs, base)


@pytest.mark.parity
def test_an_adapter_from_peft_gives_its_logits_here(ask_peft, tmp_path):
    untied = write_model(tmp_path / "untied", tied=False)
    patterns = {"rank_pattern": {"v_proj": 2, r"layers\.3\..*": 16}, "alpha_pattern": {"down_proj": 3}}
    cases = [
        (SMALL, {"target_modules": "all-linear", "use_rslora": True, **patterns}),
        (SMALL, {"target_modules": ["q_proj", "up_proj"], "layers_to_transform": [0, 7], "lora_alpha": 32}),
        (untied, {"target_modules": ["o_proj", "lm_head"], "modules_to_save": ["embed_tokens", "norm"]}),
    ]
    everywhere = {"target_modules": "all-linear", "lora_alpha": 64, "bias": "all"}
    attention = {"target_modules": ["q_proj", "o_proj"], "lora_alpha": 64}  # One on stacked experts is refused.
    folders = [file.parent for file in sorted(REFERENCES.glob("*/expected.npz"))]
    cases += [(folder, attention if "moe" in folder.name else everywhere) for folder in folders]
    made = [(base, tmp_path / str(number), fields, tokens_for(base)) for number, (base, fields) in enumerate(cases)]
    for (base, folder, *_), theirs in zip(made, ask_peft("make", cases=made), strict=True):
        assert_adapted_alike(f"PEFT's for {Path(base).name}", load_checkpoint(folder), theirs, base)
