"""ARLCP's penalty on R3L, on the lab. It has no code of its own.

    jaxreflect train --config brief_r3l --workdir runs/brief-r3l

The lab model sometimes says "wait" and repeats a step, which the penalty trains away.
"""

from ml_collections import ConfigDict

from jaxreflect.configs import lab


def get_config() -> ConfigDict:
    config = lab.get_config("r3l")
    config.method.brevity_weight = 0.2
    return config
