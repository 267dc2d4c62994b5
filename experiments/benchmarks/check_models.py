"""Checks models that see and mixtures of experts on one GPU, in bfloat16, in a few minutes and with no download.

    make check-models

The small runs share the card. Then each published tower's shape is timed alone, with random weights. The exit status
is 1 if a check fails.
"""

import concurrent.futures
import functools
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import check_lab
import jax
import numpy as np
import tiny_mixture

from jaxreflect.model.vision import parameters, patches, tower
from jaxreflect.model.vision.config import Vision, read_vision
from jaxreflect.run.xla import determinism

KEYS = {"engine.dtype": "bfloat16", "mesh.fsdp": 1, "mesh.platform": "gpu", "engine.wave_memory": 0.01}
SIGLIP = {"hidden_size": 768, "num_attention_heads": 12, "image_size": 512, "patch_size": 16}
# Each tower's config, the decoder's width, and the side of a crop in pixels.
TOWERS = {
    "SmolVLM-256M": ("idefics3", SIGLIP, 576, 512),
    "Qwen2.5-VL-7B": ("qwen2_5_vl", {"hidden_size": 1280}, 3584, 896),
    "Qwen3-VL-8B": ("qwen3_vl", {}, 4096, 1024),
}
LARGEST_GAP, LARGEST_ERROR = 0.05, 0.05


def runs(scratch: Path) -> dict[str, dict[str, Any]]:
    model = tiny_mixture.write(scratch / "mixture", normalised=False)
    mixture = {"model.name": model, "optimizer.balance_weight": 0.001}
    resumes = {
        "Images, TRACE and LoRA": {"config": "lab_vision:trace", "lora.rank": 4},
        "Images and a trained tower": {"config": "lab_vision:grpo", "model.train_tower": True},
        "Experts with replayed routing": {"config": "smoke:minirl", "rollout.routing_replay": True} | mixture,
    }
    checks = {name: (check_lab.resume, keys) for name, keys in resumes.items()}
    checks["Learning from images"] = check_lab.learning, {"config": "lab_vision:jigsaw"}
    with concurrent.futures.ThreadPoolExecutor() as pool:
        started = {
            name: pool.submit(check, Path(tempfile.mkdtemp(dir=scratch)), KEYS | keys)
            for name, (check, keys) in checks.items()
        }
    return {name: {"error": repr(it.exception())} if it.exception() else it.result() for name, it in started.items()}


def timed_tower(vision: Vision, side: int) -> dict[str, float]:
    """The median time for a crop, and the features' relative error against float32."""
    rng = np.random.default_rng(0)

    def initial(path: tuple[Any, ...], leaf: Any) -> np.ndarray:
        is_scale = path[-2].key.startswith("norm") and path[-1].key == "weight"
        return is_scale + 0.02 * rng.standard_normal(leaf.shape, np.float32)

    params = jax.device_put(jax.tree.map_with_path(initial, parameters.shapes(vision)))
    crop = jax.device_put(patches.patches_of(vision, rng.integers(0, 256, (side, side, 3), np.uint8)))
    with jax.default_matmul_precision("highest"):
        exact = np.asarray(jax.jit(functools.partial(tower.encode, vision, "float32"))(params, crop))
    encode, seconds = jax.jit(functools.partial(tower.encode, vision, "bfloat16")), []
    for _ in range(6):
        began, features = time.perf_counter(), encode(params, crop).block_until_ready()
        seconds.append(time.perf_counter() - began)
    error = np.linalg.norm(np.asarray(features, np.float32) - exact) / np.linalg.norm(exact)
    return {"tokens": len(exact), "ms": 1000 * statistics.median(seconds[1:]), "relative_error": float(error)}


def passes(result: dict[str, Any]) -> bool:
    if "same_weights" in result:
        return result["updated"] and result["same_weights"] and result["first_difference"] is None
    if "gap" in result:
        return result["after"] > result["before"] and result["gap"] < LARGEST_GAP
    return result.get("relative_error", 1) < LARGEST_ERROR


def main() -> int:
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    determinism.configure(True)
    print(jax.devices("cuda")[0].device_kind, "with JAX", jax.__version__)
    with tempfile.TemporaryDirectory() as scratch:
        results = runs(Path(scratch))
    for name, (family, fields, width, side) in TOWERS.items():
        config = {"model_type": family, "scale_factor": 4, "vision_config": fields}
        results[name] = timed_tower(read_vision(config, {"max_image_size": {"longest_edge": side}}, width), side)
    for name, result in results.items():
        print(f"{name}: {'passed' if passes(result) else 'FAILED'} {json.dumps(result)}")
    return int(not all(map(passes, results.values())))


if __name__ == "__main__":
    sys.exit(main())
