"""An actor whose model is a function from a prompt's text to a reply, in an environment that runs in this process."""

import dataclasses
import inspect
from unittest import mock

import numpy as np

from jaxreflect.engine.replies import Completion
from jaxreflect.methods import Actor, Problem, Rollout
from jaxreflect.methods.entries import new_entry
from jaxreflect.rollout.models import Model
from jaxreflect.rollout.world import EnvConfig, World
from jaxreflect.tasks.data import levels
from jaxreflect.tasks.verifiers import load_verifier
from tests.guard.scripted import InProcess
from tests.helpers import generate_by_sampling, tiny_model


@dataclasses.dataclass(frozen=True)
class Talker(Model):
    """`reply` gets each prompt as text, with `|` between its turns. `seen` keeps them."""

    reply: object = None
    seen: list = dataclasses.field(default_factory=list)

    generate = generate_by_sampling
    window = 100_000

    def sample(self, weights, contexts, n, settings, seed, finished=None):
        def completion(context):
            turns = self.tokenizer.decode(context, special=True).split("<|end|>")[:-1]
            self.seen.append("|".join(turn.partition("|>")[2] for turn in turns))
            tokens = self.tokenizer.reply(self.reply(self.seen[-1]))
            return Completion(tokens, np.full(len(tokens), -1.0), np.zeros(len(tokens)), True)

        counts = np.broadcast_to(n, len(contexts))
        return [[completion(context) for _ in range(count)] for context, count in zip(contexts, counts, strict=True)]


def talking(reply, problems=(), env=None, options=None, step=0, **rollout):
    """`actor.problems` are opened. A number stands for that many levels."""
    tiny, world = tiny_model(), None
    weights = dict.fromkeys(["policy", "reference", "extractor"], tiny.weights["policy"])
    problems = levels.problems(f"size={problems}", "train") if isinstance(problems, int) else problems
    if env:
        with mock.patch.object(inspect.getmodule(World), "Pool", InProcess):
            world = World(EnvConfig(env, options=options or {}), problems)
        problems = world.opened(problems)
    settings = Rollout(**{"group_size": 1, "turn_tokens": 200, "max_new_tokens": 4000} | rollout)
    model = Talker(tiny.tokenizer, tiny.programs, weights, reply=reply)
    return Actor(model, load_verifier("exact"), settings, step=step, problems=problems, world=world)


def in_turn(*texts):
    """For a `reply`: each call takes the next."""
    left = list(texts)
    return lambda prompt: left.pop(0)


def questions(count):
    """The answer to each is yes."""
    return [Problem(f"p{number}", f"Q{number}?", "yes") for number in range(count)]


def remembering(*entries):
    """A state. An entry is a text, or a text and its fields."""
    return {"memory": [new_entry(it) if isinstance(it, str) else new_entry(it[0], **it[1]) for it in entries]}


def texts(collected):
    return [entry["text"] for entry in collected.state["memory"]]


def by_number(query, keys):
    """A similarity: each key is its own."""
    return [float(key) for key in keys]


def alone(method, actor, state=None):
    """A step on all of the actor's problems."""
    return method.collect(actor, actor.problems, state)
