"""What a method's `collect` can do: build prompts, sample, score and verify."""

import dataclasses
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from jaxreflect import hosts
from jaxreflect.engine.inference import requests_for
from jaxreflect.engine.replies import Completion
from jaxreflect.engine.sampler import Sampling
from jaxreflect.engine.scheduler import Finished
from jaxreflect.engine.terms import POLICY
from jaxreflect.errors import UserError, unknown
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.rollout import grouping, hints, playing
from jaxreflect.rollout.actor_base import ActorBase, for_sampled_text
from jaxreflect.rollout.models import Counts
from jaxreflect.rollout.samples import Graded, Group, Sample
from jaxreflect.rollout.views import BeforeTurn
from jaxreflect.tasks.problem import Problem, Verdict, start_grading

T = TypeVar("T")

CUT_OFF = "The reply ran out of tokens before it ended."  # The feedback on a truncated reply.


@dataclasses.dataclass(frozen=True)
class Actor(ActorBase):
    """A method's view of one step. Its randomness comes from `seed`, `step` and the number of the call.

    Attributes:
      step: how many steps have been taken before this one.
      problems: the whole training set.
      world: the run's environment, if it has one.
      lookahead: with `rollout.lag`, the partial rollouts that earlier steps began.
      drawn: every sample so far in this step, for the metrics.
      verdicts: every verdict so far in this step, for the metrics.
      seconds: the time spent so far in this step, by phase, for the metrics.
    """

    def rng(self) -> np.random.Generator:
        """Returns a new random generator, which a resumed run will reproduce."""
        return np.random.default_rng(self.next_seed())

    def once(self, function: Callable[[], T]) -> T:
        """Runs a side effect, such as a tool call or a web request, on one host. Every host gets its result.

        The result must be picklable. Whatever else `function` changes, it changes on that host alone. A request to
        stop the run interrupts it.
        """
        return hosts.interruptibly(function)

    def other(self, name: str) -> "Actor":
        """An actor for one of the models that the method lists in `other_models`."""
        return dataclasses.replace(self, model=self.others[name], lookahead=None)

    def acting_as(self, weights: str) -> "Actor":
        """An actor for which one of the method's `trained_models` or `snapshots` takes the policy's place."""
        if weights == POLICY or not self.model.weights:  # A check runs before any are loaded.
            return self
        if weights not in self.model.weights:
            raise unknown("model to act as:", weights, self.model.weights, "Declare it in trained_models().")
        model = dataclasses.replace(self.model, weights={**self.model.weights, POLICY: self.model.weights[weights]})
        return dataclasses.replace(self, model=model, lookahead=None)

    def require_room(self, what: str, context: Tokens, more: int) -> None:
        if not context:
            raise UserError(f"{what}: the prompt has no tokens.")
        if more > self.room(context):
            raise UserError(
                f"{what}: the prompt is too long. Its {len(context)} tokens and up to {more} more exceed the "
                f"model's window of {self.room(())}. Shorten it or lower max_new_tokens; prompts are never cut."
            )

    def check_prompt(self, problem: Problem, more: int) -> None:
        """Raises a UserError unless the problem's prompt is within the limits, with `more` tokens after it."""
        context, limit = self.prompt(problem), self.rollout.max_prompt_tokens
        self.require_room(problem.id, context, more)
        if limit is not None and len(context) > limit:
            raise UserError(
                f"{problem.id}: the prompt has {len(context)} tokens, and rollout.max_prompt_tokens is {limit}. "
                "Raise that key and run `jaxreflect plan` again, or remove the problem; prompts are never cut."
            )

    def check_reply(self, problem: Problem, reply: Tokens, context: Tokens | None = None) -> None:
        """Raises a UserError unless these tokens can be trained on, after the prompt or an earlier `context`."""
        self.check_prompt(problem, 0 if context else len(reply))
        if context:
            self.require_room(problem.id, context, len(reply))
        if self.rollout.max_prompt_tokens and len(reply) > self.rollout.max_new_tokens:  # As `plan` assumes.
            raise UserError(
                f"{problem.id}: the reference has {len(reply)} tokens. Raise rollout.max_new_tokens to that."
            )

    def sample(
        self,
        contexts: Sequence[Tokens],
        n: Counts = 1,
        *,
        weights: str = POLICY,
        after: Sequence[Sample] | None = None,
        **settings: Any,
    ) -> list[list[Sample]]:
        """Draws `n` samples after each context. `settings`, such as `max_new_tokens`, override those of the rollout.

        A call that gives `max_new_tokens` has no stop strings, unless it also gives `stop`.
        `n` may list a count for each context, and that may be 0.
        `after` gives the sample that each context was built from, so that a report can set them side by side.
        """
        return self.draw(contexts, n, self.sampling(**settings), weights, after)

    def draw(
        self,
        contexts: Sequence[Tokens],
        n: Counts,
        sampling: Sampling,
        weights: str = POLICY,
        after: Sequence[Sample] | None = None,
        finished: Finished | None = None,
    ) -> list[list[Sample]]:
        """`sample`, with a callback `finished` that gets the replies that end early, by their index among all."""
        # A context may be a subclass of tuple that records its prefilled words, which `tuple` would lose.
        contexts = [context if isinstance(context, tuple) else tuple(context) for context in contexts]
        for context in contexts:
            self.require_room(f"Step {self.step + 1}", context, sampling.max_new_tokens)
        seed, lookahead = self.next_seed(), self.lookahead
        self.require_all_hosts("sample", contexts, n=n, weights=weights, settings=repr(sampling), seed=seed)
        with self.timed("sample"):
            if lookahead and weights == POLICY and lookahead.serves(contexts, np.ravel(n).tolist(), sampling):
                completions = lookahead.sample(self.model, finished)
            else:
                completions = self.model.sample(weights, contexts, n, sampling, seed, finished)

        earlier = [None] * len(contexts) if after is None else [sample.number for sample in after]
        return [
            [self.as_sample(reply, context, sampling, follows) for reply in group]
            for context, follows, group in zip(contexts, earlier, completions, strict=True)
        ]

    def sample_within(self, contexts: Sequence[Tokens], limits: Sequence[int], n: Counts = 1) -> list[list[Sample]]:
        """`sample`, with a limit on the tokens of each context's replies. None can exceed `rollout.max_new_tokens`."""
        sampling, groups = self.sampling(), requests_for(contexts, n, self.next_seed())
        limited = zip(groups, limits, strict=True)
        requests = [request._replace(limit=max(int(limit), 1)) for group, limit in limited for request in group]
        for context in contexts:
            self.require_room(f"Step {self.step + 1}", context, sampling.max_new_tokens)
        self.require_all_hosts("sample", contexts, requests=[(request.seed, request.limit) for request in requests])
        with self.timed("sample"):
            replies = self.model.generate(requests, sampling, None) if requests else []
        samples = (
            self.as_sample(reply, request.context, self.sampling(max_new_tokens=request.longest(sampling)))
            for request, reply in zip(requests, replies, strict=True)
        )
        return grouping.split(samples, groups)

    def ask(self, contexts: Sequence[Tokens], tokens: int, **settings: Any) -> list[Sample | None]:
        """Samples one reply of up to `tokens` tokens after each context, or None where the window is too full."""
        fitting = [context for context in contexts if self.room(context) >= tokens]
        replies = iter(self.sample(fitting, max_new_tokens=tokens, min_new_tokens=0, **settings))
        return [next(replies)[0] if self.room(context) >= tokens else None for context in contexts]

    def score(
        self,
        contexts: Sequence[Tokens],
        continuations: Sequence[Tokens],
        weights: str = POLICY,
        temperature: float | None = None,
    ) -> list[np.ndarray]:
        """The per-token log-probabilities of each continuation, by default at the rollout's temperature."""
        temperature = temperature or self.rollout.scoring_temperature
        contexts, continuations = list(map(tuple, contexts)), list(map(tuple, continuations))
        self.require_all_hosts("score", contexts, continuations, weights=weights)
        with self.timed("score"):
            return self.model.score(weights, contexts, continuations, temperature)

    def values(
        self, contexts: Sequence[Tokens], continuations: Sequence[Tokens], weights: str = POLICY
    ) -> list[np.ndarray]:
        """The scalar head's value before each token of each continuation."""
        if not self.model.is_remote and not self.model.programs.arch.scalar_head:
            raise UserError("actor.values needs a scalar head. Give a model one in trained_models().")
        contexts, continuations = list(map(tuple, contexts)), list(map(tuple, continuations))
        self.require_all_hosts("values", contexts, continuations, weights=weights)
        with self.timed("score"):
            return self.model.values(weights, contexts, continuations)

    def is_graded(self, sample: Completion) -> bool:
        return sample.stopped or self.rollout.grades_cut_off

    def verify(self, problems: Sequence[Problem], samples: Sequence[Sequence[Sample]]) -> list[Group]:
        """Grades each problem's samples, all in one call to the verifier."""
        pairs, is_graded = list(zip(problems, samples, strict=True)), self.is_graded
        responses = [self.response(p, s.context, s.text, s.tokens) for p, group in pairs for s in group if is_graded(s)]
        with self.timed("verify"):
            verdicts = iter(self.verifier(responses) if responses else ())
        cut_off = Verdict(self.rollout.cut_off_score, CUT_OFF, success=math.inf)
        groups = [
            Group(p, group, [for_sampled_text(next(verdicts), s) if is_graded(s) else cut_off for s in group])
            for p, group in pairs
        ]
        self.verdicts.extend(verdict for group in groups for verdict in group.verdicts)
        return groups

    def grade(self, problems: Sequence[Problem], samples: Sequence[Sample]) -> list[Graded]:
        """Grades one sample of each problem, as `verify` does."""
        return [group.members[0] for group in self.verify(problems, [[sample] for sample in samples])]

    def reply(
        self,
        samples: Sequence[Sample],
        requests: Sequence[str],
        n: Counts = 1,
        *,
        started: Sequence[str] | None = None,
        **settings: Any,
    ) -> list[list[Sample]]:
        """Continues each sample's chat with a user message from `requests`, and draws `n` replies to that.

        The earlier turns keep their token ids. `started` prefills the first words of each new reply.
        """
        given = zip(samples, requests, started or [""] * len(samples), strict=True)
        contexts = [self.tokenizer.next_turn(s.context, s.tokens, asked, started=words) for s, asked, words in given]
        return self.sample(contexts, n, after=samples, **settings)

    def attempt(
        self,
        problems: Sequence[Problem],
        n: Counts | None = None,
        *,
        notes: Sequence[str] | None = None,
        after: Sequence[Sample] | None = None,
    ) -> list[Group]:
        """Samples and grades `n` answers to each problem, by default `rollout.group_size`, or plays as many episodes.

        `notes` are appended to the questions, and `after` is as in `sample`.
        """
        n, notes = self.rollout.group_size if n is None else n, notes or [""] * len(problems)
        if self.world:
            earlier = [None] * len(problems) if after is None else [sample.number for sample in after]
            given = zip(problems, notes, earlier, strict=True)
            return self.play([playing.Start(problem, note, follows=number) for problem, note, number in given], n)
        given_notes = zip(problems, notes, strict=True)
        noted = (hints.with_note(problem, note) if note else problem for problem, note in given_notes)
        contexts, owners = [self.prompt(problem) for problem in noted], np.repeat(np.arange(len(problems)), n)

        def grade_ahead(ended: Mapping[int, Completion]) -> None:
            graded = [(int(owners[index]), reply) for index, reply in ended.items() if self.is_graded(reply)]
            texts = [(i, self.text_of(contexts[i], reply), reply.tokens) for i, reply in graded]
            start_grading(self.verifier, [self.response(problems[i], contexts[i], text, ids) for i, text, ids in texts])

        return self.verify(problems, self.draw(contexts, n, self.sampling(), after=after, finished=grade_ahead))

    def play(
        self, starts: Sequence[playing.Start], n: Counts = 1, *, before_turn: BeforeTurn | None = None
    ) -> list[Group]:
        """Plays `n` episodes from each start. A group is empty if the context has no room for a first turn.

        `before_turn` gets a `Situation` for each episode that is about to take a turn, and returns a `View` for each.
        """
        counts = np.broadcast_to(n, len(starts)).astype(int).tolist()
        played = playing.play(self, starts, counts, self.grade, before_turn)
        verdicts = [[episode.verdict for episode in episodes if episode.verdict] for episodes in played]
        return [Group(start.problem, played[i], verdicts[i]) for i, start in enumerate(starts)]
