import textwrap

import pytest

from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.verifiers import GradingConfig, load_verifier


@pytest.fixture
def load():
    """Loads a verifier with the given `grading` keys, and closes it after the test."""
    verifiers = []

    def load(spec, ask=None, **keys):
        verifiers.append(load_verifier(spec, GradingConfig(**{"workers": 2, **keys}), ask=ask))
        return verifiers[-1]

    yield load
    for verifier in verifiers:
        verifier.close()


@pytest.fixture
def write(tmp_path):
    """Saves source as a user's file, and gives its path."""

    def write(source, name="reward.py"):
        (tmp_path / name).write_text(textwrap.dedent(source).lstrip())
        return str(tmp_path / name)

    return write


@pytest.fixture
def replies():
    """Responses with these texts, `group` of them to each problem."""

    def replies(*texts, group=1, prompt="What?", answer="42", **fields):
        return [Response(Problem(f"p{n // group}", prompt, answer, **fields), text) for n, text in enumerate(texts)]

    return replies
