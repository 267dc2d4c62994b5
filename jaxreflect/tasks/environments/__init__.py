"""Text environments: the interface, the built-in ones, and the worker processes in which they run."""

from jaxreflect.tasks.environments.interface import Environment, Step

__all__ = ["Environment", "Step"]
