"""One reply from a model or a trained run."""

import logging
from typing import Any

from jaxreflect.engine.mesh import MeshConfig
from jaxreflect.engine.programs import EngineConfig
from jaxreflect.errors import UserError
from jaxreflect.methods.actor import Actor, Rollout
from jaxreflect.options import build
from jaxreflect.run import models
from jaxreflect.run.directory import RunDirectory
from jaxreflect.run.settings import ModelConfig
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.verifiers import load_verifier

logger = logging.getLogger(__name__)


def generate(name: str, prompt: str, *, seed: int = 0, **sampling: Any) -> str:
    """A run directory is prompted as it was in training, with its system message and template options."""
    rollout = build(Rollout, sampling)
    if not prompt.strip():
        raise UserError("The prompt is empty.")
    if seed < 0:
        raise UserError(f"The seed must be at least 0, not {seed}.")
    stored = RunDirectory(name).stored() or {"model": {}, "data": {"system": None}}
    models.enable_compilation_cache()
    source = models.open_source(name)
    model = models.place(source, build(ModelConfig, stored["model"]), MeshConfig(), EngineConfig())
    checker = Actor(model, load_verifier("exact"), rollout)
    context = checker.prompt(Problem("--prompt", prompt, system=stored["data"]["system"]))
    checker.require_room("--prompt", context, rollout.max_new_tokens)
    [[sample]] = Actor(models.with_weights(model, source), checker.verifier, rollout, (seed,)).sample([context])
    if not sample.stopped:
        logger.warning("The reply was cut off after %d tokens. Raise --max-new-tokens.", len(sample.tokens))
    return sample.text
