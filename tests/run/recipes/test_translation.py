"""TRL recipes as configs: what their fields mean, what is refused, and YAML as people save it."""

import dataclasses
import enum
import re
import sys

import pytest

from jaxreflect import (
    GradingConfig,
    Response,
    UserError,
    default_config,
    export,
    from_trl,
    load_config,
    load_problems,
    load_verifier,
    train,
)
from jaxreflect.methods import GRPO, Problem
from jaxreflect.run.checks.idle_options import idle_options
from jaxreflect.run.recipes.fields import IGNORED, KNOWN, REFUSED, REWARD_OPTIONS, TRANSLATED
from jaxreflect.run.recipes.notices import say_once
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage.directory import flatten
from tests.helpers import ROOT, read_jsonl, write_jsonl

CHATS = [{"prompt": [{"role": "user", "content": "6 times 7?"}], "answer": "42"}]
YAML = """\
# Größe
model_name_or_path: some/model
dataset_name: some/data
dataset_config: hard
dataset_prompt_column: problem
reward_funcs: [math, my.rewards.tidy]
reward_weights:
- 1
- 1e-1
learning_rate: 2e-5
adam_epsilon: 1e-8
lr_scheduler_type: cosine_with_min_lr
lr_scheduler_kwargs: {min_lr: 2e-6}
warmup_ratio: 0.1
eval_strategy: no
scale_rewards: false
use_vllm: true
hub_token: hf_secret
"""


def keys(config):
    return flatten(config.to_dict())


@pytest.fixture(autouse=True)
def nothing_said_yet():
    say_once.cache_clear()


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text(YAML)
    return str(tmp_path / "recipe.yaml")


def test_an_empty_recipe_has_trls_defaults_and_not_ours():
    ours = keys(default_config())
    assert {key: value for key, value in keys(from_trl()).items() if value != ours[key]} == {
        "seed": 42,
        "epochs": 3,
        "rollout.prompts": 1,
        "rollout.max_new_tokens": 512,
        "rollout.cut_off": "grade",
        "optimizer.decay_to_end": True,
        "optimizer.final_fraction": 0,
        "checkpoint.every": 500,
        "checkpoint.keep_every": 500,
        "eval.problems": 0,
        "data.columns.whole": False,
    }


@pytest.mark.parametrize(
    ("fields", "prompts", "minibatches", "steps"),
    [
        ({"gradient_accumulation_steps": 4, "num_processes": 8}, 32, 1, 100),
        ({"gradient_accumulation_steps": 2, "steps_per_generation": 8}, 8, 4, 25),
        ({"generation_batch_size": 48, "num_iterations": 2}, 6, 6, 9),
        ({"gradient_accumulation_steps": 4, "steps_per_generation": 2}, 4, 1, 100),
    ],
)
def test_a_step_is_a_batch_of_completions_with_all_its_updates(fields, prompts, minibatches, steps):
    config = from_trl(fields, max_steps=100, warmup_steps=100, save_steps=100, eval_strategy="steps", eval_steps=100)
    assert (config.rollout.prompts, config.optimizer.minibatches, config.epochs) == (prompts, minibatches, None)
    assert config.steps == config.optimizer.warmup_steps == config.checkpoint.every == config.eval.every == steps


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"epsilon": 0.1}, {"method.clip_low": 0.1, "method.clip_high": 0.1}),
        ({"loss_type": "cispo"}, {"method.objective": "capped", "method.clip_low": 1, "method.clip_high": 4}),
        (
            {"loss_type": "bnpo", "per_device_train_batch_size": 1, "num_processes": 8},
            {"method.aggregation": "sequence_mean"},
        ),
        ({"beta": 0.04}, {"method.kl_weight": 0.04, "method.kl_estimator": "k2"}),
        ({"mask_truncated_completions": True}, {"rollout.cut_off": "mask"}),
        ({"top_k": None, "max_grad_norm": 0}, {"rollout.top_k": 0, "optimizer.max_grad_norm": None}),
        ({"repetition_penalty": 1.1, "max_prompt_length": 88}, {"rollout.penalty_window": 600}),
        ({"weight_decay": 0.1}, {"optimizer.weight_decay": 0.1, "optimizer.decay_norms": False}),
        ({"weight_decay": 0.1, "peft_config": {"target_modules": '["k_proj"]'}}, {"lora.targets": ("k_proj",)}),
        ({"save_strategy": "best", "metric_for_best_model": "reward"}, {"checkpoint.keep_best": "eval/reward"}),
        ({"dataset_name": "lab"}, {"data.train": "lab"}),
        ({"optim": "sgd", "adam_beta2": 0.9}, {"optimizer.name": "sgd", "optimizer.beta1": 0}),
        ({"lr_scheduler_type": "constant", "warmup_ratio": 0.1}, {"optimizer.decay_to_end": False}),
        ({"use_peft": True, "lora_dropout": 0}, {"lora.rank": 16, "lora.targets": ("q_proj", "v_proj")}),
        ({"peft_config": {"r": 4, "use_rslora": True, "target_modules": {"o_proj"}}}, {"lora.alpha": 16}),
        ({"max_steps": 200, "save_steps": 0.05, "save_total_limit": 1}, {"checkpoint.every": 10, "checkpoint.keep": 1}),
        ({"eval_dataset": "held.csv", "temperature": 0.7}, {"eval.samples": 8, "eval.temperature": 0.7}),
        ({"model_init_kwargs": {"dtype": "bfloat16", "revision": "main"}, "bf16": False}, {"engine.dtype": "float32"}),
    ],
)
def test_a_field_sets_its_keys_and_none_that_is_idle(fields, expected):
    config = from_trl(**fields)
    assert {key: keys(config)[key] for key in expected} == expected
    assert not idle_options(resolve(config))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"learning_rat": 1}, "Unknown recipe field 'learning_rat'. Did you mean 'learning_rate'"),
        ({"actor_rollout_ref": {}}, "Unknown recipe field 'actor_rollout_ref'. Remove it"),
        ({"min_p": 0.1, "sync_ref_model": True}, "min_p=0.1 .* and sync_ref_model=True change the result"),
        ({"model_init_kwargs": {"revision": "v2"}}, "model_init_kwargs=.* has no counterpart"),
        ({"env": {"HF_TOKEN": "hf_secret"}}, r"env=\['HF_TOKEN'\] \(set these"),
        ({"callbacks": [object()]}, "callbacks=.*jaxreflect.train"),
        ({"loss_type": "sapo"}, "loss_type must be one of dapo, "),
        ({"max_completion_length": None}, "max_completion_length must be a whole number"),
        ({"optim": "lion_8bit"}, "optim='lion_8bit'"),
        ({"lr_scheduler_type": "cosine", "lr_scheduler_kwargs": {"num_cycles": 2}}, "num_cycles"),
        ({"lr_scheduler_type": "cosine_with_min_lr"}, "needs either min_lr_rate"),
        ({"delta": 1.1}, "delta=1.1"),
        ({"num_generations": 14}, "8 completions .* --config.trl.num_processes=7"),
        ({"gradient_accumulation_steps": 2, "steps_per_generation": 3}, "multiple of gradient_accumulation_steps"),
        ({"per_device_train_batch_size": 4, "steps_per_generation": 4}, "whole groups of 8"),
        ({"use_peft": True}, "lora_dropout is 0.05, which is the default"),
        ({"peft_config": {"use_dora": True}}, "peft_config.use_dora=True"),
        ({"peft_config": {"layers_to_transform": 0}}, "peft_config.layers_to_transform=0"),
        ({"peft_config": {"target_modules": ["lm_head"]}}, "LoRA target 'lm_head'"),
        ({"reward_funcs": "some/reward-model"}, "a reward model"),
        ({"reward_funcs": ["acuracy"]}, "Did you mean 'accuracy'"),
        ({"reward_funcs": ["math"], "reward_weights": [1, 2]}, "2 reward_weights for 1 reward_funcs"),
        ({"model": "lab", "model_name_or_path": "tiny"}, "both model and model_name_or_path"),
        ({"dataset_name": "rows.jsonl", "dataset_train_split": "train[:50%]"}, "dataset_train_split picks"),
        ({"model": object()}, "save_pretrained"),
    ],
)
def test_what_cannot_be_translated_is_refused_by_name(fields, message):
    with pytest.raises(UserError, match=message) as error:
        from_trl(**fields)
    assert len(str(error.value)) < 450


def test_a_grpo_config_is_read_with_its_own_defaults_and_number_of_processes(caplog):
    @dataclasses.dataclass
    class OlderConfig:
        beta: float = 0.04
        lr_scheduler_type: enum.Enum = enum.Enum("Scheduler", {"COSINE": "cosine"}).COSINE
        per_device_train_batch_size: int = 8
        gradient_accumulation_steps: int = 2
        steps_per_generation: int = 2
        generation_batch_size: int = 64
        logging_steps: int = 10
        run_name: str = ""
        _n_gpu: int = dataclasses.field(default=1, init=False)

    config = from_trl(args=OlderConfig(run_name="first"))
    assert (config.method.kl_weight, config.method.kl_estimator, config.optimizer.schedule) == (0.04, "k3", "cosine")
    assert config.rollout.prompts == 8 and "learnt: run_name\n" in caplog.text
    assert from_trl(OlderConfig(), gradient_accumulation_steps=4).rollout.prompts == 16
    assert from_trl(OlderConfig(), num_processes=1).rollout.prompts == 2


def test_a_yaml_recipe_is_translated_and_its_ignored_fields_are_named(recipe, caplog):
    config = load_config(recipe)
    assert (config.data.train, config.eval.problems) == ("hf:some/data:train:subset=hard", 0)
    assert (config.verifier, config.grading.weights) == (["math", "my.rewards:tidy"], (1, 0.1))
    assert (config.optimizer.learning_rate, config.optimizer.final_fraction) == pytest.approx((2e-5, 0.1))
    assert config.method.advantage_scale == "none" and config.grading.as_messages
    assert "hub_token, use_vllm" in caplog.text and "hf_secret" not in caplog.text
    assert from_trl(recipe) == config and caplog.text.count("Ignoring") == 1


def test_overrides_change_a_field_or_replace_its_keys(recipe):
    overrides = {"trl.num_processes": "4", "trl.system_prompt": "no: 007", "trl.min_p": "None", "steps": "5"}
    overrides |= {"trl.reward_funcs": "accuracy", "verifier": "exact", "data.eval": "held.csv", "seed": "1"}
    config = load_config(f"{recipe}:rloo", overrides)
    assert (config.rollout.prompts, config.data.system, config.steps, config.epochs) == (4, "no: 007", 5, None)
    assert (config.verifier, config.grading.weights, config.seed, config.method.name) == ("exact", (), 1, "rloo")
    assert config.eval.problems > 0


@pytest.mark.parametrize(
    "content",
    [
        YAML.encode("utf-8-sig"),
        YAML.encode("utf-16"),
        YAML.replace("\n", "\r\n").encode(),
        f"---\n{YAML}learning_rate: 2e-5  # Again.\n".encode(),
    ],
    ids=["bom", "utf-16", "crlf", "repeated"],
)
def test_yaml_as_people_save_it_gives_the_same_config(recipe, tmp_path, content):
    (tmp_path / "saved.YML").write_bytes(content)
    assert load_config(str(tmp_path / "saved.YML")) == load_config(recipe)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"beta: 0.1\nseed: 1\nbeta: 0.2\n", "sets beta twice, in lines 1 and 3"),
        (b"seed: 1\nreward_funcs:\n\t- math\n", "line 3: this is not plain YAML"),
        (b"seed: !!python/name:os.getcwd\n", "line 1: this is not plain YAML"),
        (YAML.encode("cp1252"), "Save it as UTF-8"),
        (b"", "is not a recipe"),
        (None, "Cannot read the recipe .*: No such file"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(tmp_path, content, message):
    if content is not None:
        (tmp_path / "recipe.yaml").write_bytes(content)
    with pytest.raises(UserError, match=message):
        load_config(str(tmp_path / "recipe.yaml"))


def test_a_missing_package_of_rewards_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "open_r1", None)
    with pytest.raises(UserError, match="'accuracy' comes from open_r1, which is not installed"):
        from_trl(reward_funcs=["accuracy", "format"])


def test_only_prompts_that_are_messages_get_the_chat_template(tmp_path):
    write_jsonl(tmp_path / "texts.jsonl", [{"prompt": "Once upon"}])
    assert from_trl(train_dataset=CHATS).model.chat
    assert not from_trl(dataset_name=str(tmp_path / "texts.jsonl")).model.chat
    assert from_trl(dataset_name=str(tmp_path / "texts.jsonl"), system_prompt="Be brief.").model.chat


def test_a_reward_can_get_messages_for_a_text_prompt():
    def sees(prompts, completions):
        return [len(prompts[0]) + len(completions[0][0]["content"])]

    with load_verifier(sees, GradingConfig(as_messages=True, workers=1)) as verifier:
        [verdict] = verifier([Response(Problem("first", "6 times 7?", system="Be brief."), "42")])
    assert verdict.score == 4


@pytest.mark.contract
def test_a_recipe_trains_with_its_template_and_masks_truncated_completions(tmp_path):
    def variety(completions):
        return [len(set(completion[0]["content"])) for completion in completions]

    template = "{% for message in messages %}Q: {{ message.content }}<|end|>{% endfor %}<|assistant|>"
    fields = {"per_device_train_batch_size": 32, "max_completion_length": 64, "max_steps": 1}
    fields |= {"chat_template": template, "mask_truncated_completions": True}
    config = from_trl(fields, model="tiny", reward_funcs=variety, train_dataset=[{"prompt": "Why?"}])
    config.mesh.fsdp = 1
    train(config, tmp_path / "run")
    rows = read_jsonl(tmp_path / "run/rollouts/train-000001.jsonl")
    assert {(row["stopped"], row["mask"]) for row in rows} == {(True, 1), (False, 0)}
    assert all(row["reward"] > 0 for row in rows if not row["stopped"])
    assert rows[0]["context"] == "Q: Why?<|end|><|assistant|>"
    assert (export(tmp_path / "run", tmp_path / "out") / "chat_template.jinja").read_text() == template


def test_rows_in_memory_pass_through_a_config_uncopied(recipe):
    config = from_trl(train_dataset=CHATS)
    rows, config.method.name = config.data.train, "rloo"
    assert resolve(config).settings.data.train is rows and load_problems(rows)[0].answer == "42"
    assert all(load_config(spec, {"data.train": rows}).data.train is rows for spec in ("smoke", recipe))
    config.data.train = CHATS
    assert config.to_dict()["data"]["train"] is CHATS


def test_a_method_may_be_a_class(recipe):
    @dataclasses.dataclass(frozen=True)
    class Mine(GRPO):
        boldness: float = 2.0

    switched = from_trl(recipe)
    switched.method.name = Mine
    assert switched.method.advantage_scale == "none"
    for config in (default_config(Mine), switched, *(load_config(spec, {"method": Mine}) for spec in (recipe, "lab"))):
        assert config.method.boldness == 2 and type(resolve(config).method) is Mine


def columns(heading):
    """For each column of the table under a heading of the guide, the names that it quotes."""
    text = (ROOT / "docs/guides/from-trl.md").read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    rows = [line.split("|")[1:-1] for line in text.splitlines() if line.startswith("| ")]
    return [set(re.findall(r"`([\w.]+)`", " ".join(column))) for column in zip(*rows, strict=True)]


def test_the_guide_lists_each_translated_and_refused_field_with_keys_that_exist():
    assert len(KNOWN) == sum(map(len, (TRANSLATED, IGNORED, REFUSED, REWARD_OPTIONS)))
    assert columns("Translated fields")[0] == TRANSLATED and columns("Refused fields")[0] == REFUSED.keys()
    ours = default_config().to_dict()
    known = {*ours, *flatten(ours), "model.template_options"}
    assert columns("Translated fields")[1] | columns("verl")[1] <= known


def test_the_guides_example_gives_a_config_to_train(monkeypatch):
    trained = []
    monkeypatch.setattr("jaxreflect.train", lambda config, workdir: trained.append(resolve(config).settings))
    exec(re.findall(r"```python\n(.*?)```", (ROOT / "docs/guides/from-trl.md").read_text(), re.DOTALL)[0], {})
    [settings] = trained
    assert (settings.steps, settings.rollout.prompts, len(load_problems(settings.data.train))) == (10, 4, 100)
