"""open-r1's own recipes and rewards. OPEN_R1 names a checkout of huggingface/open-r1, whose package is installed."""

import importlib.util
import os
import shutil
from pathlib import Path

import pytest

from jaxreflect import UserError, load_config
from jaxreflect.cli import main
from tests.helpers import DATA, read_jsonl

RECIPES = Path(os.environ.get("OPEN_R1", "open-r1"), "recipes")
DEMO = RECIPES / "Qwen2.5-1.5B-Instruct/grpo/config_demo.yaml"
MATH = DATA / "math500/test.jsonl"

pytestmark = [
    pytest.mark.parity,
    pytest.mark.skipif(not (DEMO.is_file() and importlib.util.find_spec("open_r1")), reason="needs open-r1"),
]


def test_every_grpo_recipe_translates_given_its_number_of_gpus():
    recipes = sorted(RECIPES.glob("*/grpo/*.yaml"))
    assert len(recipes) >= 5
    for recipe in recipes:
        gpus = 7 if recipe.stem.startswith("config_demo_code") else 8  # These two have groups of 14.
        config = load_config(str(recipe), {"trl.num_processes": gpus})
        assert len(config.verifier) == len(config.grading.weights) > 1 and config.grading.decided_by
        if gpus == 7:
            with pytest.raises(UserError, match="num_processes=7"):
                load_config(str(recipe))
        if recipe.stem == "config_codeforces":  # Its comments work this number out.
            assert config.rollout.prompts == 64


@pytest.mark.skipif(not MATH.is_file(), reason="needs MATH-500")
def test_the_demo_recipe_trains_smollm_with_its_packaged_rewards(tmp_path):
    from open_r1 import rewards

    (tmp_path / "data").mkdir()
    shutil.copy(MATH, tmp_path / "data/train.jsonl")
    changes = {"model_name_or_path": "HuggingFaceTB/SmolLM2-135M-Instruct", "dataset_name": tmp_path / "data"}
    changes |= {"per_device_train_batch_size": 4, "num_generations": 8, "max_completion_length": 128, "max_steps": 3}
    flags = [f"--config.trl.{name}={value}" for name, value in changes.items()]
    run = tmp_path / "run"
    assert main(["train", "--config", str(DEMO), "--workdir", str(run), "--config.mesh.fsdp=1", *flags]) == 0

    metrics = [line for line in read_jsonl(run / "metrics.jsonl") if line["step"]]
    assert len(metrics) == 3 and not any(line["unscored"] for line in metrics)
    rows = [row for file in sorted(run.glob("rollouts/train-*")) for row in read_jsonl(file)]
    assert len(rows) == 3 * 16
    print(rows[0], metrics)
