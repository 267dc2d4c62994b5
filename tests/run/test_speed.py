"""What makes a run fast, checked by counting. Times belong to the benchmark."""

import numpy as np
import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.engine import learner
from tests.helpers import smoke, write_jsonl


@pytest.mark.contract
def test_nothing_is_compiled_after_the_first_step_over_fifty_of_varied_lengths(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    lengths = [*rng.integers(3, 20, 57), 90, 120, 150]
    data = write_jsonl(
        tmp_path / "data.jsonl", [{"prompt": f"{i} " + "x" * n, "answer": "1"} for i, n in enumerate(lengths)]
    )
    (tmp_path / "reward.py").write_text(
        "def short(completion_ids, **_):\n    return [-len(own) for own in completion_ids]\n"
    )
    shapes, total_gradient = set(), learner.total_gradient

    def recording(programs, weights, work, *others):
        shapes.update(batch.targets.shape for batch in work.batches)
        return total_gradient(programs, weights, work, *others)

    monkeypatch.setattr(learner, "total_gradient", recording)
    config = smoke(steps=51, data__train=data, verifier=f"{tmp_path}/reward.py:short", eval__problems=0)
    config.rollout.update(prompts=2, group_size=4, max_new_tokens=64)
    config.update(profile_step=3, engine={"micro_batch": 6}, checkpoint={"every": 0})
    metrics = jaxreflect.train(config, tmp_path / "run").metrics
    assert len(shapes) >= 2 and len({line["length"] for line in metrics}) > 10
    assert metrics[0]["time/compile"] > 0 and [line["time/compile"] for line in metrics[1:]] == [0] * 50

    last = metrics[-1]
    assert last["time/sample"] + last["time/verify"] <= last["time/collect"] < last["time/step"]
    assert last["time/tokens_per_second"] == pytest.approx(last["tokens/sampled"] / last["time/step"])
    [profile] = (tmp_path / "run" / "tensorboard").glob("plugins/profile/*/*.xplane.pb")
    assert b"decode" in profile.read_bytes()


def test_a_first_step_with_only_flat_groups_compiles_the_gradient_all_the_same(tmp_path):
    code = "def late(completions, trainer_state, **_):\n"
    code += "    return [i * trainer_state.global_step for i in range(len(completions))]\n"
    (tmp_path / "reward.py").write_text(code)
    config = smoke(steps=2, verifier=f"{tmp_path}/reward.py:late", eval__problems=0, engine__head_chunk=511)
    first, second = jaxreflect.train(config, tmp_path / "run").metrics
    assert (first["rows/trained"], second["rows/trained"], second["time/compile"]) == (0, 32, 0)


def test_a_prompt_over_the_planned_length_is_refused_before_training(tmp_path):
    with pytest.raises(UserError, match=r"rollout\.max_prompt_tokens is 3"):
        jaxreflect.train(smoke(rollout__max_prompt_tokens=3), tmp_path)
