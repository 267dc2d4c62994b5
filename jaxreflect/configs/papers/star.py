"""One nearly greedy answer to a problem, as in STaR. Set `steps` to the end of a round, which depends on the data."""

from ml_collections import ConfigDict

from jaxreflect.configs import _qwen3


def get_config(method: str = "star") -> ConfigDict:
    config = _qwen3.for_paper(method, "8B")
    config.rollout.update(prompts=512, max_new_tokens=1024)
    if method == "star":  # A baseline needs groups that differ.
        config.rollout.update(group_size=1, temperature=0.01)
    return config
