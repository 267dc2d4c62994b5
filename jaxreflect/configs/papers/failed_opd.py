"""The steps, batch, length, sampling and optimiser are HyperEyes's. Its models see images, so ours are others.

`plan` downloads the teacher's config and tokenizer.
"""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "failed_opd") -> ConfigDict:
    config = _qwen3.for_paper(method, "1.7B", steps=400)
    config.rollout.update(prompts=32, group_size=8, max_new_tokens=1524, temperature=0.8, top_p=0.95)
    config.optimizer.update(learning_rate=1e-6, beta2=0.98, weight_decay=0.1)
    if method == "failed_opd":
        config.method.teacher_model = "Qwen/Qwen3-8B"
    return config
