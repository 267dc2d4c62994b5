"""The built-in model as a mixture, with two of eight experts active. A stored run in tests/released starts from it."""

import json
from pathlib import Path

import numpy as np
import safetensors.numpy

from jaxreflect.model import tiny
from jaxreflect.model.config import read_architecture

EXPERTS = {"model_type": "qwen3_moe", "architectures": ["Qwen3MoeForCausalLM"]}
EXPERTS |= {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}


def write(folder: Path, normalised: bool = True) -> str:
    """Returns the model's name. If `normalised`, the weights of a token's experts add up to one."""
    files = tiny.tiny_files()
    config = json.loads(files["config.json"]) | EXPERTS | {"norm_topk_prob": normalised}
    folder.mkdir(exist_ok=True)
    for name, content in (files | {"config.json": json.dumps(config).encode()}).items():
        (folder / name).write_bytes(content)
    tensors = {name: np.float32(tensor) for name, tensor in tiny.random_tensors(read_architecture(config)).items()}
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return str(folder)
