"""The interface between a method and the training loop."""

import abc
import copy
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence, Set
from typing import Any, ClassVar, NamedTuple

import numpy as np

from jaxreflect.engine.terms import POLICY, Term
from jaxreflect.errors import UserError
from jaxreflect.methods.entries import Entry
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, Row, Sample

State = dict[str, Any]  # That of GRPO, in which each part has a key. A step may change it, since it gets a copy.
# Reads a run directory's rollouts: the logged rows of each step, the last step first.
Rollouts = Callable[[str], Iterable[Sequence[Mapping[str, Any]]]]


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """A copy of a trained model's weights, taken at step 0 and checkpointed with the run.

    Attributes:
      every: take it anew at every multiple of this step; 0 for never.
      until: from this step on it is not needed, and its memory is freed.
      rate: after each step, move it this share of the way to the model, which makes it a moving average.
      of: the policy, another of the method's `trained_models`, or a snapshot as it was before its own renewal.
      taken_at: take it anew at this step, as at the end of a phase.
      renew: makes it in place of a copy, from the trained parameters of every model and snapshot by name. At step 0
        there are no snapshots yet. It is compiled, and returns a tree like the policy's.
    """

    every: int = 0
    until: int | None = None
    rate: float = 0.0
    of: str = POLICY
    taken_at: int = 0
    renew: Callable[[Mapping[str, Any]], Any] | None = None


@dataclasses.dataclass(frozen=True)
class TrainedModel:
    """A model with an optimiser state of its own. It starts as `model.name`, and with LoRA it shares that base.

    Attributes:
      rate_factor: its learning rate, as a multiple of `optimizer.learning_rate`.
      scalar_head: whether it is there to give numbers, as a critic or a reward model is. The head starts at 0.
      penalty: a loss on the weights themselves, which is added in each update. It gets the model's trained
        parameters, and those of the other models and the snapshots by name. It is compiled, and returns the
        loss and a dict of metrics.
    """

    rate_factor: float = 1.0
    scalar_head: bool = False
    penalty: Callable[[Any, Mapping[str, Any]], Any] | None = None


class Load(NamedTuple):
    """The most that a step samples, scores or trains on in one call. Compiled shapes and `plan` follow from it."""

    name: str  # For trained rows, their role.
    contexts: int  # The number of prompts.
    samples: int  # The completions of each prompt.
    context_tokens: int  # The longest prompt, with any earlier turns.
    new_tokens: int  # The longest completion.
    sampled: bool = True  # False for tokens that are given, such as a reference.
    trained: bool = True  # False for tokens that get no gradient.
    teacher_tokens: int | None = None  # The longest of the rows' further contexts.
    model: str | None = None  # One of `other_models`, if not the policy.
    scored: bool = False  # By `actor.score` or `actor.values`.
    tied: int = 1  # The most rows in one of its ties.


@dataclasses.dataclass(frozen=True)
class Collected:
    """A step's rows, the state for the next step, and any metrics of the method's own.

    Attributes:
      rate_factor: multiplies the learning rate of this step.
      restart: after this step, the policy is set back to the snapshot of this name, with a new optimiser.
    """

    rows: Sequence[Row]
    state: Any = None
    metrics: Mapping[str, float | None] = dataclasses.field(default_factory=dict)
    rate_factor: float = 1.0
    restart: str | None = None


@dataclasses.dataclass(frozen=True)
class Method(abc.ABC):
    """Says what gets sampled, which tokens get what credit, and which loss turns that into a gradient.

    A method is a frozen dataclass. Its fields are its config keys, under `method.`, and the first line of its
    docstring is its entry in `jaxreflect methods`.
    """

    paper: ClassVar[str | None] = None  # Its source, as in "arXiv 2402.03300".
    uses_verdicts: ClassVar[bool] = False  # Whether `second_attempts` is meant to be told how the first ones did.
    needs_environment: ClassVar[bool] = False  # Whether it trains only on episodes.
    # Set it in a class that changes only the state itself and the lists and dicts directly in it, and replaces whatever
    # lies deeper. A step then gets a copy of only those, however large the rest. A subclass has to set it again.
    shares_state: ClassVar[bool] = False

    def __post_init__(self) -> None:  # noqa: B027
        """Raises a UserError for options that do not go together."""

    @abc.abstractmethod
    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        """Makes a step's rows.

        `state` is `first_state` at first, and then whatever the last step returned: dicts, lists, tuples,
        numbers, text and NumPy arrays.
        """

    @abc.abstractmethod
    def terms(self, rollout: Rollout) -> Sequence[Term]:
        """The summands of the loss."""

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        """Raises a UserError unless it can train on episodes of this kind."""
        if not self.needs_environment:
            raise UserError("This method trains on single replies, and not in an environment. Unset env.name.")

    def lagging(self) -> "Method":
        """The method as it trains with `rollout.lag`. Raises a UserError that says why, if it cannot.

        Every step must then sample `rollout.group_size` replies to each of its problems with the rollout's settings,
        and the loss must correct for tokens that older weights drew.
        """
        raise UserError("its loss is not corrected for replies that older weights began")

    def first_state(self, actor: Actor, rollouts: Rollouts) -> Any:
        """The state before the first step. No weights are loaded yet."""
        return None

    @property
    def needs_verifier(self) -> bool:
        """False if it can train on problems that the verifier cannot grade."""
        return True

    @property
    def picks_problems(self) -> bool:
        """Whether it takes some from `actor.problems`. Then all of them are checked, however short the run."""
        return False

    @property
    def needs_updates(self) -> bool:
        """Whether one update a step would leave out what sets it apart."""
        return False

    def ends_of_rounds(self, actor: Actor) -> Iterable[int]:
        """For a method with phases: the rising counts of steps at which a run holds what the method has to give."""
        return itertools.count(1)

    def memory_of(self, state: Any) -> Sequence[Entry] | None:
        """What it has learnt outside its weights, if anything. Checkpoints, exports and the report hold this."""
        return None

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        """At inference, `n` graded answers to each problem. `memory` is read-only, and a user may have edited it.

        It must read neither a problem's answer nor a verdict's score.
        """
        return actor.attempt(problems, n)

    @property
    def uses_memory(self) -> bool:
        """Whether evaluation and `generate` go through `answer_with`."""
        return type(self).answer_with is not Method.answer_with

    @property
    def answers_by_reference(self) -> bool:
        """Whether it needs the snapshot `reference` at inference too. The run's initial model is then loaded."""
        return False

    def self_scores(self, actor: Actor, samples: Sequence[Sample]) -> np.ndarray | None:
        """At inference, the model's own rating `[N]` of its answers, for best-of-n. None if it has learnt none."""
        return None

    @property
    def rates_itself(self) -> bool:
        return type(self).self_scores is not Method.self_scores

    def second_attempts(self, actor: Actor, attempts: Sequence[Graded]) -> Sequence[Graded] | None:
        """At inference, what each first attempt ends as. None for a method that has no such use.

        Where the verifier is not to be asked, no verdict has a score, but for a reply that was cut off.
        """
        return None

    def further_attempts(self, actor: Actor, attempts: Sequence[Graded], count: int) -> list[Sequence[Graded]]:
        """What they end as after each of `count` more attempts."""
        rounds = [attempts]
        for _ in range(count):
            rounds.append(self.second_attempts(actor, rounds[-1]) or rounds[-1])
        return rounds[1:]

    def two_answers(self, actor: Actor, problems: Sequence[Problem]) -> Sequence[tuple[Sample, Sample]] | None:
        """In place of `second_attempts`, for a method whose one completion holds a first and a last answer."""
        return None

    @property
    def answers_twice(self) -> bool:
        return any(
            getattr(type(self), name) is not getattr(Method, name) for name in ("second_attempts", "two_answers")
        )

    def held_out_metrics(self, actor: Actor, problems: Sequence[Problem]) -> Mapping[str, float]:
        """Evaluation metrics of its own on a set of held-out problems. They are logged under `eval/`.

        `actor` has the set's verifier, and samples as in training. The problems have passed `check`.
        """
        return {}

    @property
    def has_held_out_metrics(self) -> bool:
        """If so, an evaluation samples answers only where the verifier can grade them."""
        return type(self).held_out_metrics is not Method.held_out_metrics

    def trained_models(self) -> Mapping[str, TrainedModel]:
        """The models that it trains beside the policy, by the names that `Term.trains` and `actor.acting_as` use.

        An entry for `policy` describes the policy itself. A step updates the policy first, and then these in order.
        """
        return {}

    def snapshots(self) -> Mapping[str, Snapshot]:
        """Copies of the weights, by the names that teachers and `actor.sample` use."""
        return {}

    def other_models(self) -> Sequence[str]:
        """Models to load beside the policy, for `actor.other` and `Teacher(model=...)`."""
        return ()

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        """What `collect` asks of the devices. Override it if that is more than one group of answers to each problem."""
        return [Load("attempt", rollout.prompts, rollout.group_size, prompt_tokens, rollout.max_new_tokens)]

    def teacher_models(self, rollout: Rollout) -> Set[str]:
        """Those of `other_models` that score the policy's token ids, and so must have its vocabulary."""
        return {term.teacher.model for term in self.terms(rollout) if term.teacher and term.teacher.model}

    def check(self, actor: Actor, problem: Problem) -> None:
        """Raises a UserError if the method cannot train on `problem`. It runs before any weights load."""
        if self.needs_verifier:
            actor.verifier.check(problem)
        actor.check_prompt(problem, actor.rollout.max_new_tokens)

    def check_room(self, actor: Actor, problem: Problem) -> None:
        """Raises a UserError unless all of `loads` fit into the model's window."""
        for load in self.loads(actor.rollout, len(actor.prompt(problem))):
            if load.model is None and (tokens := load.context_tokens + load.new_tokens) > actor.room(()):
                raise UserError(
                    f"{problem.id}: its {load.name} may take {tokens} tokens, and the model's window is "
                    f"{actor.room(())}. Lower rollout.max_new_tokens or the method's lengths, or shorten its prompts."
                )


def copy_for_step(method: Method, state: Any) -> Any:
    """A step may change its state in place, and may yet be abandoned. Every built-in method `shares_state`."""
    if not vars(type(method)).get("shares_state", type(method).__module__.startswith("jaxreflect.methods.")):
        return copy.deepcopy(state)
    if isinstance(state, dict):
        return {key: copy.copy(value) for key, value in state.items()}
    return tuple(map(copy.copy, state)) if isinstance(state, tuple) else copy.copy(state)


def all_trained(method: Method) -> dict[str, TrainedModel]:
    """In the order of their updates."""
    return {POLICY: TrainedModel(), **method.trained_models()}


def has_scalar_head(method: Method) -> bool:
    """Then all its models have one, so that they share their programs. A head that no term reads stays 0."""
    return any(model.scalar_head for model in method.trained_models().values())
