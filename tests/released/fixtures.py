"""Runs of methods that keep a state or have been corrected, and of a user's subclasses. The first release wrote them:

    PYTHONPATH=CHECKOUT_OF_THE_RELEASE python tests/released/fixtures.py

It writes only what is missing. To stay small, the runs train a few adapters of the lab's models, and are stored
without their frozen weights, which are the shipped ones.
"""

import json
import shutil
import tempfile
from pathlib import Path

import jaxreflect

HERE = Path(__file__).parent
SAVED, RESUMED = 3, 5
COMPARED = ("reward", "loss", "grad_norm", "tokens/sampled", "tokens/trained", "rows/collected")
SUBCLASSES = ("Shorter", "Again", "Gentle")

# Each method's options. Those with phases are saved where their store is about to be used.
STATEFUL = {
    "drift": {"distill_only_steps": 1, "budget": "knapsack"},
    "laser": {"mix_from": 1, "replay": "buffer", "buffer_size": 24, "success_share": 0.5, "reuse": 1.0},
    "rlep": {"seed_steps": 1, "replayed": 1},
    "rloop": {"explore_steps": 3, "tuning_steps": 1, "tuning_rows": 8},
    "star": {"tuning_steps": 2, "tuning_rows": 4},
    "erl": {},
    "sage": {"levels_from": "history"},
    "co_reward": {"paraphrase_column": None},
    "restrain": {"min_votes": 2},
    "retroagent": {},
    "spiral": {},
}


# Likewise for the other methods whose defaults have been corrected, so that the correction would show after the resume.
STATELESS = {"covo": {}, "score": {"first_stage_steps": 2}, "srt": {"kl_weight": 10.0}}


def overrides(name, steps):
    data = jaxreflect.load_config(f"lab:{name}").data.train
    keys = {"steps": steps, "data.train": f"{data}:size=8", "rollout.prompts": 4, "rollout.group_size": 4}
    keys |= {"lora.rank": 1, "lora.targets": ("v_proj",), "mesh.fsdp": 1, "eval.problems": 0}
    return keys | {f"method.{key}": value for key, value in (STATEFUL | STATELESS)[name].items()}


def stateful_config(name, steps):
    return jaxreflect.load_config(f"lab:{name}", overrides(name, steps))


def subclass_config(name, base="smoke", **keys):
    keys = {"steps": 2, "mesh.fsdp": 1, "eval.problems": 4} | keys
    return jaxreflect.load_config(f"{base}:{HERE / 'subclasses.py'}:{name}", keys)


def shipped_weights(name):
    """Those that the stored run lacks."""
    model = stateful_config(name, SAVED).model.name
    return Path(jaxreflect.__file__).parent / "model" / "shipped" / model / "model.safetensors"


def compared(metrics):
    def is_compared(key):
        return key in COMPARED or key.startswith(("user/", "eval/told/accuracy"))

    return [{key: value for key, value in line.items() if is_compared(key)} for line in metrics if "loss" in line]


def _write_lines(path, metrics):
    path.write_text("".join(json.dumps(line) + "\n" for line in compared(metrics)))


def main():
    for name in SUBCLASSES:
        if not (expected := HERE / "format-1" / f"subclass-{name.lower()}.jsonl").exists():
            with tempfile.TemporaryDirectory() as scratch:
                _write_lines(expected, jaxreflect.train(subclass_config(name), scratch).metrics)
    for name in STATEFUL | STATELESS:
        if not (stored := HERE / "format-1" / name).exists():
            with tempfile.TemporaryDirectory() as neutral:  # Orbax records the path that it wrote to.
                run = jaxreflect.train(stateful_config(name, SAVED), Path(neutral, name)).workdir
                shutil.copytree(run, stored, ignore=shutil.ignore_patterns("model.safetensors"))
                resumed = jaxreflect.train(stateful_config(name, RESUMED), run)
                _write_lines(Path(f"{stored}-goes-on.jsonl"), resumed.metrics[SAVED:])


if __name__ == "__main__":
    main()
