"""Environments for the tests."""

import os
import random
import time

from PIL import Image

import jaxreflect
from jaxreflect.environments import Environment, Step


class Obedient(Environment):
    """An action is `STATE REWARD`, such as `b 10`. The state `w` wins, and `x` loses."""

    rules = "Go."

    def reset(self, seed, problem):
        self.turns = 0
        return Step("a")

    def step(self, action):
        self.turns += 1
        if action == "hang":
            time.sleep(600)
        if action == "crash":
            os._exit(3)
        state, _, reward = action.partition(" ")
        return Step(state, float(reward or 0), done=state in ("w", "x"), won=state == "w", valid=state != "?")


class Chatty(Environment):
    """Takes any action, and never ends."""

    def __init__(self, truly_random=False):
        self.truly_random = truly_random

    def reset(self, seed, problem):
        return Step(f"Level {seed}, which has a long and dull beginning." + "." * (seed % 5))

    def step(self, action):
        rng = random.SystemRandom() if self.truly_random else random
        return Step("o" * rng.randrange(1, 9), rng.random())


class Painter(Environment):
    """Answers each action with a new picture."""

    def reset(self, seed, problem):
        return Step("Try again.")

    def step(self, action):
        return Step(jaxreflect.image(Image.frombytes("RGB", (16, 16), random.randbytes(768))), random.random())
