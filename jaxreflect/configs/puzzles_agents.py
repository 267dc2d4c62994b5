"""The second lab's episodes: rooms whose keys are drawn anew for each level. Offline, in a few minutes on a CPU.

    jaxreflect train --config puzzles_agents:lamer --workdir runs/keys-lamer
    jaxreflect train --config puzzles_agents:grpo --workdir runs/keys-grpo

docs/results/puzzles.md describes the model and the environment.
"""

from ml_collections import ConfigDict

from jaxreflect.configs import _lab, _puzzles
from jaxreflect.errors import UserError
from jaxreflect.tasks.puzzles import prompts

_OPTIONS = {
    **_lab.EPISODE_OPTIONS,
    "reflection_tokens": 20,
    "contrast_prompt": prompts.OTHER_EPISODE,
    "skills": (prompts.SKILL,),
}


def get_config(method: str = "gigpo") -> ConfigDict:
    if method in ("mr_search", "igpo", "spiral"):
        raise UserError(f"{method} needs a search or a second player, which puzzles has not. Use lab:{method}.")
    config = _puzzles.shared(method, _OPTIONS)
    config.data.train = "levels:size=2048"
    config.env.name = "keys"
    config.rollout.update(max_turns=5, turn_tokens=4, max_new_tokens=72)
    config.eval.attempts = 3
    return config
