"""The lab for episodes: a model of a million parameters in small environments. Offline, in a few minutes on a CPU.

    jaxreflect train --config lab_agents:gigpo --workdir runs/doors-gigpo
    jaxreflect train --config lab_agents:grpo --workdir runs/doors-grpo

`lab:NAME` gives the same for the methods of docs/reference/methods/agents.md.
docs/results/lab.md describes the model and its environments.
"""

from ml_collections import ConfigDict

from jaxreflect.configs import _lab
from jaxreflect.tasks.environments.doors import Doors
from jaxreflect.tasks.lab import language

_WORDS = 6  # With more, 80 steps are too few for GRPO to notice that the word matters.
_OPTIONS = {
    **_lab.EPISODE_OPTIONS,
    "contrast_prompt": None,  # The model has never been shown a second episode.
    "skills": tuple(f"Use {room} {Doors().door_of(room)}." for room in language.FAMILIAR[:_WORDS]),
}


def get_config(method: str = "gigpo") -> ConfigDict:
    config = _lab.shared(method, _OPTIONS)
    config.model.name = "lab-agent"
    config.data.train = "levels"
    config.rollout.update(max_turns=4, turn_tokens=4, max_new_tokens=64)
    config.eval.update(problems=256, attempts=3)
    if method in ("mr_search", "igpo"):
        config.data.train = "lookups"
        config.env.update(name="search_qa", rules="", options={"passages": 1})
        config.rollout.update(max_turns=2, turn_tokens=16, max_new_tokens=224 if method == "mr_search" else 80)
        config.eval.samples = 8
    elif method == "spiral":
        config.env.update(name="tictactoe", rules="")
        config.rollout.update(max_turns=5, history=0)
    else:
        config.env.update(name="doors", options={"words": _WORDS})
    return config
