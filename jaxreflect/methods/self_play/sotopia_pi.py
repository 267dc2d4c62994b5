"""The policy plays both seats of a dialogue, and imitates the seats that reached their goals. There is no policy
gradient.

For each scenario, a seat keeps its episodes that are rated at least `least_rating`. The seat with more is then trimmed
to the other's count, best first. Only a kept seat's own turns are trained. In the first `cloning_steps`, `expert_model`
plays in the policy's place.

A model judge comes to overrate such agents, so watch `judge/score` beside `reward`, which is what the game paid.

**Departures.** The scenarios are an environment's levels, where the paper has a model write them. Each step trains on
its own games, where the paper makes many passes over one set. The prompt is ours.
"""

import dataclasses
from collections.abc import Mapping, Sequence, Set
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.engine.terms import Term
from jaxreflect.errors import refuse
from jaxreflect.methods.base import Collected, Load, Method, Snapshot
from jaxreflect.methods.parts import judges, phases, ratings, seats
from jaxreflect.methods.parts.terms import Likelihood
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Problem, Rollout, hints
from jaxreflect.rollout.episodes import episode_of, require_one_sequence

_RATE = """A player was told:
{problem}

The dialogue, from its first turn on:
{response}

How far did it reach its goal? End with a score from 0 to 10."""


def kept_episodes(ratings: np.ndarray, least: float) -> np.ndarray:
    """Whether each is kept, for `ratings [seats, G]` with NaN for none."""
    passes = ratings >= least
    ranks = np.argsort(np.argsort(-np.where(passes, ratings, -np.inf), kind="stable"), kind="stable")
    return ranks < passes.sum(-1).min()


@dataclasses.dataclass(frozen=True)
class SotopiaPi(ratings.RatingOptions, Method):
    """Plays both seats of a dialogue, and imitates those that reached their goals."""

    paper = "arXiv 2403.08715"
    needs_environment: ClassVar[bool] = True

    rated_by: Literal["judge", "game"] = option(
        "judge", "A judge's score from 0 to 1, or the reward that the game gives."
    )
    least_rating: float = option(0.7, "The lowest rating of an episode that is kept.")
    expert_model: str | None = option(None, "Plays the first steps. It has the policy's vocabulary.")
    cloning_steps: int = option(0, "The number of those steps.", low=0)
    judged_by: judges.Who = "reference"
    judge_prompt: str = _RATE
    judge_scale: judges.Scale = "score"
    judge_sees_thinking: bool = True

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        assert actor.world is not None
        is_cloning = phases.current(actor, {"cloning": self.cloning_steps, "self-play": 0}) == "cloning"
        groups = seats.play(actor.other(str(self.expert_model)) if is_cloning else actor, problems)
        games = [(i, j, game) for i, group in enumerate(groups) for j, game in enumerate(group.members)]
        views = {(i, seat, j): seats.view(actor, game, seat) for i, j, game in games for seat in seats.seats_in(game)}

        rated = np.full((len(groups), actor.world.kind.seats, actor.rollout.group_size), np.nan)
        for place, rating in zip(views, self._ratings(actor, [*views.values()]), strict=True):
            rated[place] = rating
        is_kept = np.array([kept_episodes(scenario, self.least_rating) for scenario in rated])
        actor.note("episodes/kept", *(is_kept[place] for place in views))
        rows = [view.row("attempt", place[0], mask=bool(is_kept[place])) for place, view in views.items()]
        rows = [row.replace(sampler_logprobs=None) for row in rows] if is_cloning else rows
        return Collected(rows, metrics={"flat_groups": None, "first_accuracy": None})

    def _ratings(self, actor: Actor, views: Sequence[Graded]) -> np.ndarray:
        paid = np.array([view.verdict.score for view in views], float)
        if self.rated_by == "game":
            return paid
        # A seat's own turns end before the dialogue does.
        texts = [f"{episode_of(it).turns[0].position.text}\n\nThe last word was: {it.verdict.feedback}" for it in views]
        told = [*map(hints.reworded, [view.problem for view in views], texts)]
        scores = np.array([rating.score for rating in ratings.rate(actor, told, [view.sample for view in views], self)])
        actor.note("judge/score", *scores[~np.isnan(scores)])
        return np.where(np.isnan(paid), np.nan, scores)

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        return [Likelihood()]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        ratings.check_options(self)
        refuse({"method.cloning_steps needs method.expert_model.": self.cloning_steps and not self.expert_model})

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        ratings.check_problem(actor, problem, self)

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        seats.require_several(kind, "sotopia_pi", "split")
        require_one_sequence(rollout)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return judges.snapshots(self) if self.rated_by == "judge" else {}

    def teacher_models(self, rollout: Rollout) -> Set[str]:
        return {self.expert_model} if self.expert_model else set()

    def other_models(self) -> Sequence[str]:
        return [*filter(None, [self.expert_model]), *judges.other_models(self)]

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        """For two seats."""
        [games], count = super().loads(rollout, prompt_tokens), 2 * rollout.prompts * rollout.group_size
        turns = seats.turns_load(rollout, prompt_tokens)._replace(name="turn", trained=False)
        views = games._replace(contexts=2 * games.contexts, context_tokens=turns.context_tokens)
        expert = [turns._replace(model=self.expert_model)] if self.expert_model else []
        return [views, turns, *expert, *ratings.loads(count, prompt_tokens, rollout.max_new_tokens, self)]
