"""SDPO's feedback teacher on TRACE's spans, on the lab. It has no code of its own.

    jaxreflect train --config sdpo_on_spans --workdir runs/sdpo-on-spans

The spans, GRPO on all other tokens, and the annealing are TRACE's. The rest is SDPO's setting for rich feedback.
"""

from ml_collections import ConfigDict

from jaxreflect.configs import lab


def get_config() -> ConfigDict:
    config = lab.get_config("trace")
    config.method.update(teacher_sees="feedback", teacher="average", teacher_rate=0.01)
    config.method.update(
        key_spans="off", error_spans="reverse", support="student_top_k", top_k=20, vocabulary_clip=None
    )
    return config
