"""Small models, configs and a scripted sampler for the tests."""

import dataclasses
import functools
import json
import os
from pathlib import Path

import jax
import numpy as np

import jaxreflect
from jaxreflect.engine import head, packing
from jaxreflect.engine.config import EngineConfig
from jaxreflect.engine.mesh import MeshConfig, make_mesh, param_shardings
from jaxreflect.engine.replies import Completion
from jaxreflect.engine.sizes import PackShape
from jaxreflect.methods import Actor, Rollout
from jaxreflect.model.decoder import Decoder, output_matrix
from jaxreflect.model.image_tokens import key_of
from jaxreflect.model.source import open_model
from jaxreflect.model.weights import tensor_files
from jaxreflect.rollout.models import Model
from jaxreflect.run import models
from jaxreflect.run.settings import ModelConfig, resolve
from jaxreflect.run.storage.checkpoints import Checkpoints
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.run.trainer import Trainer
from jaxreflect.tasks.verifiers import load_verifier

ROOT = Path(__file__).parents[1]
DATA = ROOT / os.environ.get("DATA", "data")  # Public data sets, as docs/contributing/architecture.md lists them.
REFERENCES = ROOT / "tests" / "reference" / "data"
ONE_DEVICE = MeshConfig(1, 1, 1)


def load(name, mesh=ONE_DEVICE, **engine):
    source = open_model(name)
    return models.with_weights(models.place(source, ModelConfig(), mesh, EngineConfig(**engine)), source)


def load_checkpoint(name):
    """The architecture and weights of a model that may have no tokenizer."""
    source = open_model(str(name))
    return source.arch, source.load(param_shardings(make_mesh(ONE_DEVICE, source.arch), source.arch))


def trained_weights(config, workdir):
    """The architecture and weights that a run ended with, adapters unmerged."""
    trainer = Trainer(resolve(config))
    with Checkpoints(RunDirectory(workdir)) as checkpoints:
        state = checkpoints.restore(trainer.model.programs, models.load_base(trainer.model, trainer.source))
    return trainer.model.programs.arch, state.weights["policy"]


tiny_model = functools.cache(functools.partial(load, "tiny"))


def smoke(method="grpo", **overrides):
    """The smoke config on one device. In an override's name, `__` stands for a dot."""
    overrides = {key.replace("__", "."): value for key, value in overrides.items()}
    return jaxreflect.load_config(f"smoke:{method}", {"mesh.fsdp": 1, **overrides})


def all_logits(arch, params, tokens):
    """The decoder's logits [T, V] for one plain sequence."""
    tokens, size = tuple(np.asarray(tokens).tolist()), len(tokens) + -len(tokens) % 32
    pack = packing.lay_out([[0]], {0: (tokens[:1], (*tokens[1:], 0))}, PackShape(size, 32, size, 1, size), 1).pack
    hidden = jax.jit(head.hidden_states, static_argnums=0)(Decoder(arch), params, pack)
    return np.asarray(hidden[0, : len(tokens)] @ output_matrix(params).T)


def assert_trees_close(actual, expected, tolerance):
    """Each leaf, relative to its own largest entry."""
    for (path, a), b in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(a, b, rtol=0, atol=tolerance * np.abs(b).max(), err_msg=str(path))


def write_jsonl(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return str(path)


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text().split("\n")[:-1]]


def generate_by_sampling(model, requests, settings, finished):
    """Stands for `Model.generate` where `Model.sample` is scripted."""
    contexts = [request.context for request in requests]
    return [reply for (reply,) in model.sample("policy", contexts, 1, settings, requests[0].seed)]


@dataclasses.dataclass(frozen=True)
class ScriptedModel(Model):
    """Answers each call to `sample` with the next list of texts. A text that ends in "..." is cut off."""

    script: list = dataclasses.field(default_factory=list)
    seen: list = dataclasses.field(default_factory=list)

    generate = generate_by_sampling

    def sample(self, weights, contexts, n, settings, seed, finished=None):
        counts = np.broadcast_to(n, len(contexts)).astype(int)
        if not counts.any():
            return [[] for _ in contexts]
        self.seen.append([self.tokenizer.decode(context, special=True) for context in contexts])
        texts = self.script.pop(0)
        assert len(texts) == counts.sum()
        completions = []
        for text in texts:
            stopped = not text.endswith("...")
            # A model can sample a special token, which `reply` would spell out.
            tokens = (*self.tokenizer.vocabulary.encode(text), *self.tokenizer.reply(""))[: None if stopped else -4]
            completions.append(Completion(tokens, np.zeros(len(tokens)), np.zeros(len(tokens)), stopped))
        return [completions[end - count : end] for count, end in zip(counts, counts.cumsum(), strict=True)]


def scripted(*calls, step=0, verifier="exact", problems=(), **rollout):
    tiny = tiny_model()
    model = ScriptedModel(tiny.tokenizer, tiny.programs, tiny.weights, script=list(calls))
    verifier = load_verifier(verifier) if isinstance(verifier, str) else verifier
    return Actor(model, verifier, Rollout(**rollout), step=step, problems=problems)


def write_tensors(folder, params, arch, dtype, file_bytes):
    for name, content in tensor_files(params, arch, dtype, file_bytes):
        (folder / name).write_bytes(content)


def keys_of(tokens):
    """Of the images among `tokens`, each once."""
    return [key_of(token) for token in dict.fromkeys(tokens) if token < 0]
