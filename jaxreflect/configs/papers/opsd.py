"""The model, batch, lengths, sampling, adapters and learning rate are those of OPSD's script for Qwen3-1.7B."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "opsd") -> ConfigDict:
    config = _qwen3.for_paper(method, "1.7B", steps=200)
    config.rollout.update(prompts=32, group_size=1 if method == "opsd" else 8, max_new_tokens=2048)
    config.rollout.update(temperature=1.1, top_p=0.95, top_k=20)
    config.lora.update(rank=64, alpha=128)
    config.optimizer.learning_rate = 2e-4
    config.eval.update(temperature=1.0, samples=16)
    return config
