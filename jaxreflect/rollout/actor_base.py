"""The part of `Actor` that neither samples nor grades: its fields, seeds and metrics, and text to and from tokens."""

import contextlib
import dataclasses
import itertools
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxreflect import hosts
from jaxreflect.engine import stops
from jaxreflect.engine.replies import Completion
from jaxreflect.engine.sampler import Sampling, SamplingUntil
from jaxreflect.errors import UserError
from jaxreflect.model.tokenizer import Messages, Tokenizer, Tokens, started_words
from jaxreflect.rollout.config import Rollout
from jaxreflect.rollout.contexts import problem_context
from jaxreflect.rollout.lag import Lookahead
from jaxreflect.rollout.models import Model
from jaxreflect.rollout.samples import Sample
from jaxreflect.rollout.world import World
from jaxreflect.tasks.graders.reply import after_thinking
from jaxreflect.tasks.problem import Problem, Response, Verdict, Verifier
from jaxreflect.tasks.verifiers.config import JudgeConfig

_FIXED = 3  # A stream of randomness beside those of training and evaluation.


@dataclasses.dataclass(frozen=True)
class ActorBase:
    model: Model
    verifier: Verifier
    rollout: Rollout  # The config keys under `rollout.`.
    seed: tuple[int, ...] = (0,)
    step: int = 0
    others: Mapping[str, Model] = dataclasses.field(default_factory=dict)
    problems: Sequence[Problem] = ()
    world: World | None = None
    lookahead: Lookahead | None = None
    drawn: list[Sample] = dataclasses.field(default_factory=list)
    verdicts: list[Verdict] = dataclasses.field(default_factory=list)
    seconds: dict[str, float] = dataclasses.field(default_factory=dict)
    _noted: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    _counted: dict[str, float] = dataclasses.field(default_factory=dict)
    _phases: list[str] = dataclasses.field(default_factory=list)
    _calls: Any = dataclasses.field(default_factory=itertools.count)
    endpoint: JudgeConfig = dataclasses.field(default_factory=JudgeConfig, kw_only=True)  # `grading.judge`.

    def next_seed(self) -> tuple[int, ...]:
        return (*self.seed, self.step, next(self._calls))

    def with_fixed_seeds(self) -> Self:
        """An actor that draws the same random numbers whenever it is made, so that trials differ by more than luck."""
        return dataclasses.replace(self, seed=(*self.seed[:1], _FIXED), step=0, _calls=itertools.count())

    @contextlib.contextmanager
    def timed(self, phase: str) -> Iterator[None]:
        """Adds the block's time to the metric `time/PHASE`. A phase inside another counts for the outer one."""
        started = time.perf_counter()
        self._phases.append(phase)
        try:
            yield
        finally:
            self._phases.pop()
            if not self._phases:
                self.seconds[phase] = self.seconds.get(phase, 0) + time.perf_counter() - started

    def note(self, metric: str, *values: float) -> None:
        """Logs a metric as the mean of all the values that the step gives under this name."""
        self._noted.setdefault(metric, []).extend(values)

    def count(self, metric: str, amount: float) -> None:
        """Logs a metric as the sum of all the amounts that the step gives under this name."""
        self._counted[metric] = self._counted.get(metric, 0) + amount

    @property
    def noted(self) -> dict[str, float]:
        return self._counted | {metric: float(np.mean(values)) for metric, values in self._noted.items() if values}

    def require_all_hosts(self, call: str, *tokens: Sequence[Tokens], **settings: Any) -> None:
        """Checks that every host makes this same call, since hosts in different device programs would hang."""
        if hosts.is_alone():
            raise UserError(f"actor.{call} needs every host, so it cannot be called inside actor.once. Move it out.")
        if hosts.count() > 1:  # The hash of integers is the same in every process.
            digest = hash(tuple(map(tuple, tokens)))
            hosts.require_same(f"a call to actor.{call}", {"the tokens' hash": digest, **settings})

    def room(self, context: Tokens) -> int:
        """How many more tokens fit into the model's context window after `context`."""
        return self.model.window - len(context)

    def sampling(self, **settings: Any) -> Sampling:
        """The rollout's sampling settings, with these overrides.

        A call with a length of its own writes no answer but, say, a reflection, so `rollout.stop` does not apply to it.
        """
        strings = stops.checked(settings.pop("stop", () if "max_new_tokens" in settings else self.rollout.stop) or ())
        chosen = {field.name: getattr(self.rollout, field.name) for field in dataclasses.fields(Sampling)} | settings
        if "min_new_tokens" not in settings:
            chosen["min_new_tokens"] = min(chosen["min_new_tokens"], chosen["max_new_tokens"])
        return SamplingUntil(**chosen, stops=self.model.stop_strings(strings)) if strings else Sampling(**chosen)

    def as_sample(self, reply: Completion, context: Tokens, sampling: Sampling, follows: int | None = None) -> Sample:
        """Turns a completion into a numbered sample, and records it in `drawn`."""
        known = context, self.text_of(context, reply), sampling.scoring_temperature, len(self.drawn), follows
        fields = reply.tokens, reply.logprobs, reply.entropies, reply.stopped, *known
        self.drawn.append(Sample(*fields, limit=sampling.max_new_tokens, overhang=reply.overhang))
        return self.drawn[-1]

    def given(self, context: Tokens, text: str) -> Sample:
        """A reply that the method has chosen, as though it had been sampled with certainty."""
        tokens = self.tokenizer.reply(text)
        zeros = np.zeros(len(tokens), np.float32)
        return self.as_sample(Completion(tokens, zeros, zeros, True), context, self.sampling(stop=()))

    @property
    def tokenizer(self) -> Tokenizer:
        return self.model.tokenizer

    def with_template_options(self, options: Mapping[str, Any]) -> Self:
        """The same model, with further variables for its chat template."""
        model = dataclasses.replace(self.model, tokenizer=self.tokenizer.with_options(options))
        return dataclasses.replace(self, model=model)

    def prompt(self, problem: Problem | Messages) -> Tokens:
        """The context in which the model answers a problem or a conversation."""
        if isinstance(problem, Problem):
            return problem_context(self.tokenizer, problem)
        return self.tokenizer.chat(problem)

    def without_stop_token(self, tokens: Tokens) -> Tokens:
        """A reply's tokens. One that was cut off, or that ended at a stop string, keeps them all."""
        return tokens[:-1] if tokens and tokens[-1] in self.tokenizer.stop_ids else tokens

    def text_of(self, context: Tokens, completion: Completion) -> str:
        """The text without its stop token. Other special tokens stay visible, so none can hide in a correct answer."""
        text = self.tokenizer.continuation(context, self.without_stop_token(completion.tokens))
        return text.removesuffix(completion.overhang)

    def response(self, problem: Problem, context: Tokens, text: str, tokens: Tokens) -> Response:
        """What a verifier gets: the whole reply, including any prefilled words."""
        return Response(problem, started_words(context) + text, tokens, self.tokenizer.begins_in_thought(context))

    def plain_text(self, sample: Sample) -> str:
        """The whole reply without the chat template's special tokens, for quoting in another prompt."""
        return self.tokenizer.whole_reply(sample.context, sample.tokens).removesuffix(sample.overhang)

    def opens_thinking(self, context: Tokens) -> bool:
        """Whether a `<think>` is open where the model begins to write."""
        return self.tokenizer.ends_in_thought(context)

    def said(self, sample: Sample | None) -> str:
        """The sample's plain text after any thinking. It is empty if the thinking never ended, or for None."""
        return "" if sample is None else self.said_after(sample.context, sample)

    def said_after(self, context: Tokens, completion: Completion) -> str:
        text = self.tokenizer.whole_reply(context, completion.tokens)
        return after_thinking(text.removesuffix(completion.overhang)).strip()


def for_sampled_text(verdict: Verdict, sample: Sample) -> Verdict:
    """Shifts a verdict's marks so that they count from the sampled text, which follows any prefilled words."""
    if not (verdict.marks and (skipped := len(started_words(sample.context)))):
        return verdict
    moved = [mark._replace(start=max(mark.start - skipped, 0), end=mark.end - skipped) for mark in verdict.marks]
    return dataclasses.replace(verdict, marks=[mark for mark in moved if mark.end > 0])
