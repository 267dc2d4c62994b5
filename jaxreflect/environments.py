"""What a user's environment is made of. It imports no JAX, so that its worker processes start quickly."""

from jaxreflect.tasks.environments import Environment, Step

__all__ = ["Environment", "Step"]
