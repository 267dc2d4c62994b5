import textwrap

import pytest

from jaxreflect.tasks.problem import Problem, Response
from jaxreflect.tasks.verifiers import GradingConfig, batch, functions, load_verifier, verl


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


@pytest.fixture
def in_process(monkeypatch):
    """Calls sound reward functions without workers, which take long to start."""

    class Direct:
        def __init__(self, name, setup, size):
            self.work = setup()

        def map(self, items, seconds, keys):
            return [self.work(item) for item in items]

        def forget(self): ...

        def close(self): ...

    monkeypatch.setattr(verl, "Pool", Direct)
    monkeypatch.setattr(batch, "Pool", Direct)
    monkeypatch.setattr(functions, "start", lambda function: lambda arguments: function.load()(**arguments))
