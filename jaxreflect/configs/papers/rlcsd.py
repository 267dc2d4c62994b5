"""The model, batch, lengths, sampling, optimiser and evaluation are RLCSD's. It splits a batch in four."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "rlcsd") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B", thinking=True)
    config.rollout.update(prompts=64, group_size=8, max_prompt_tokens=2048, max_new_tokens=16_384)
    config.rollout.update(top_p=0.95, top_k=20)
    config.optimizer.update(learning_rate=1e-6, warmup_steps=50, weight_decay=0.01)
    config.eval.update(temperature=0.6, top_p=0.95, top_k=20, samples=12)
    return config
