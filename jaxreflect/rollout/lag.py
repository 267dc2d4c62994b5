"""Partial rollouts (`rollout.lag`): sampler slots that a step leaves idle start the replies of the next steps.

Each step still trains on its usual problems, so slow replies are neither dropped nor delayed. A reply keeps its random
seed, and each token keeps the probability that it had under the weights that sampled it.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxreflect.engine.inference import requests_for
from jaxreflect.engine.replies import Completion, Request, completion_of
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.scheduler import Finished
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.rollout.models import Model

# The partial replies of later steps, in order: tokens, log-probabilities, entropies, stopped.
Carried = list[tuple[Tokens, np.ndarray, np.ndarray, bool]]


@dataclasses.dataclass
class Lookahead:
    """The first attempts of one step and of those after it.

    Attributes:
      prompts: the prompts of this step, and of each of the next `lag` steps.
      seeds: the seed of each of those steps.
      carried: the partial replies from the last step, and after `sample` those for the next one.
      stale: how many of this step's tokens older weights sampled. It is None until `sample` is called.
    """

    prompts: Sequence[Sequence[Tokens]]
    seeds: Sequence[tuple[int, ...]]
    group_size: int
    settings: Sampling
    carried: Carried
    stale: int | None = None

    def serves(self, contexts: Sequence[Tokens], counts: Sequence[int], settings: Sampling) -> bool:
        """Whether this call asks for the step's first attempts."""
        is_same = list(contexts) == list(self.prompts[0]) and set(counts) == {self.group_size}
        return self.stale is None and is_same and settings == self.settings

    def sample(self, model: Model, finished: Finished | None) -> list[list[Completion]]:
        size, count = self.group_size, len(self.prompts[0]) * self.group_size
        steps = (requests_for(prompts, size, seed) for prompts, seed in zip(self.prompts, self.seeds, strict=True))
        requests: list[Request] = [request for groups in steps for group in groups for request in group]
        for index, (tokens, logprobs, entropies, stopped) in enumerate(self.carried):
            begun = Completion(tokens, logprobs, entropies, False)
            if stopped:  # Checkpoints do not hold the overhang of a stop string.
                found = completion_of(tokens, logprobs, entropies, self.settings, model.tokenizer.stop_ids)
                begun = dataclasses.replace(found, stopped=True)
            requests[index] = requests[index]._replace(begun=begun)
        requests[count:] = [request._replace(awaited=False) for request in requests[count:]]
        completions = model.generate(requests, self.settings, finished)
        self.stale = sum(len(request.begun.tokens) for request in requests[:count])
        self.carried = [(reply.tokens, reply.logprobs, reply.entropies, reply.stopped) for reply in completions[count:]]
        return [completions[start : start + size] for start in range(0, count, size)]
