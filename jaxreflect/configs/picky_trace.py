"""TRACE on the problems whose rewards vary, with RAPO's mask of uncertain tokens. It has no code of its own.

jaxreflect train --config picky_trace --workdir runs/picky-trace
"""

from ml_collections import ConfigDict

from jaxreflect.configs import lab


def get_config() -> ConfigDict:
    config = lab.get_config("trace")
    config.curriculum.score = "variance"
    config.method.high_entropy_share = 0.2
    return config
