"""The model, batch, lengths, optimiser, evaluation and lack of thinking are SDPO's, for scalar rewards."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "sdpo") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=32, group_size=8, max_prompt_tokens=2048, max_new_tokens=8192)
    config.eval.update(temperature=0.6, top_p=0.95, samples=16)
    config.optimizer.update(learning_rate=1e-5, warmup_steps=10)
    if method == "sdpo":
        config.method.teacher_sees = "right_sibling"
    return config
