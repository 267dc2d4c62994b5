"""The lab: a model of a million parameters learns what some words mean. Offline, in about a minute on a CPU.

    jaxreflect train --config lab:trace --workdir runs/lab-trace
    jaxreflect train --config lab:grpo --workdir runs/lab-hard --config.data.train=lab:hard

docs/results/lab.md describes the model and the task, and docs/results/comparisons.md gives the accuracies to expect.
"""

from ml_collections import ConfigDict

from jaxreflect.configs import (
    _credit_papers,
    _lab,
    _memory_papers,
    _puzzles_papers,
    _vision_papers,
    lab_agents,
    puzzles,
)
from jaxreflect.methods.registry import find_method


def get_config(method: str = "grpo") -> ConfigDict:
    if method in _memory_papers.KEYS:
        return _memory_papers.get_config(method)
    if method in _credit_papers.METHODS:
        return _credit_papers.get_config(method)
    if method in _vision_papers.KEYS:
        return _vision_papers.get_config(method)
    if method in _puzzles_papers.KEYS:  # This lab's model can neither judge nor propose.
        return puzzles.get_config(method)
    plays = find_method(method).needs_environment or method == "reflexion"
    return lab_agents.get_config(method) if plays else _lab.shared(method, {})
