"""open-r1's own recipes and rewards. OPEN_R1 names a checkout of huggingface/open-r1, whose package is installed."""

import importlib.util
import json
import os
from pathlib import Path

import pytest

from jaxreflect import UserError, load_config
from jaxreflect.cli import main
from tests.helpers import DATA, read_jsonl, write_jsonl

RECIPES = Path(os.environ.get("OPEN_R1", "open-r1"), "recipes")
DEMO = RECIPES / "Qwen2.5-1.5B-Instruct/grpo/config_demo.yaml"
SVAMP = DATA / "svamp/SVAMP.json"
# So small a model earns no reward unless it has seen a reply in the recipe's format.
EXAMPLE = """Ann has 2 cats and gets 3 more. How many cats has she?
<think>
2 + 3 = 5
</think>
<answer>
$\\boxed{5}$
</answer>

Reply to the next question in the same format, and begin with <think>.

"""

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


@pytest.mark.skipif(not SVAMP.is_file(), reason="needs SVAMP")
def test_the_demo_recipe_trains_smollm_with_its_packaged_rewards(tmp_path):
    from open_r1 import rewards

    problems = [
        {"problem": f"{EXAMPLE}{row['Body']} {row['Question']}", "solution": f"${row['Answer']:g}$"}
        for row in json.loads(SVAMP.read_text())[:100]
    ]
    (tmp_path / "data").mkdir()
    write_jsonl(tmp_path / "data/train.jsonl", problems)
    changes = {"model_name_or_path": "HuggingFaceTB/SmolLM2-135M-Instruct", "dataset_name": tmp_path / "data"}
    changes |= {"per_device_train_batch_size": 4, "max_completion_length": 40, "max_steps": 3}
    flags = [f"--config.trl.{name}={value}" for name, value in changes.items()]
    run = tmp_path / "run"
    assert main(["train", "--config", str(DEMO), "--workdir", str(run), "--config.mesh.fsdp=1", *flags]) == 0

    metrics = read_jsonl(run / "metrics.jsonl")
    assert [line["unscored"] for line in metrics] == [0, 0, 0] and any(line.get("grad_norm") for line in metrics)
    rows = [row for file in sorted(run.glob("rollouts/train-*")) for row in read_jsonl(file)]
    assert len(rows) == 3 * 16
    for row in rows:
        assert row["context"].startswith("<|im_start|>system\nYou are a helpful AI Assistant that provides")
        solution = next(problem["solution"] for problem in problems if problem["problem"] in row["context"])
        functions = rewards.accuracy_reward, rewards.format_reward, rewards.tag_count_reward
        direct = [function([[{"content": row["text"]}]], solution=[solution])[0] for function in functions]
        assert [row[f"reward/{function.__name__}"] for function in functions] == direct
        assert row["reward"] == sum(direct) and row["correct"] == bool(direct[0])
