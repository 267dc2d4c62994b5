"""CLEANER's repaired episodes in RLEP's store of successes, on the lab. It has no code of its own.

    jaxreflect train --config cleaner_with_replay --workdir runs/cleaner-with-replay

A win that took repairs is stored without its mistakes, and joins later groups of its level.
"""

from ml_collections import ConfigDict

from jaxreflect.configs import lab


def get_config() -> ConfigDict:
    config = lab.get_config("cleaner")
    config.data.train = "levels:size=32"
    config.method.update(replay="successes", cleaned_share=0.25)
    return config
