"""The second lab: a small model solves puzzles whose rules are in the prompt. Offline, in a few minutes on a CPU.

    jaxreflect train --config puzzles:trace --workdir runs/puzzles-trace
    jaxreflect train --config puzzles:grpo --workdir runs/puzzles-hard --config.data.train=puzzles:hard

A method that needs an environment plays `keys`, as in the config `puzzles_agents`. The guarding games get the task
`vault`, and the dialogues the environment `split`.
docs/results/puzzles.md describes the model and the tasks.
"""

from ml_collections import ConfigDict

from jaxreflect.configs import _credit_papers, _puzzles, _puzzles_papers, puzzles_agents
from jaxreflect.methods.registry import find_method


def get_config(method: str = "grpo") -> ConfigDict:
    if method in _credit_papers.ON_PUZZLES:
        return _credit_papers.get_config(method)
    if method in _puzzles_papers.KEYS:
        return _puzzles_papers.get_config(method)
    return puzzles_agents.get_config(method) if find_method(method).needs_environment else _puzzles.shared(method, {})
