"""Self-play in the game `spy`, which needs pictures and no labels. Four players give clues about their pictures, of
which the spy's differs. Then `rollout.group_size` votes are sampled for each game. If the spy gets `v_s` of them, and
the `n` civilians `v_j` with the mean `u`:

    r_s = -team_weight * (v_s - u)
    r_j = team_weight * (v_s - u) / n - suspicion_weight * (v_j - u)
    b <- baseline_decay * b + (1 - baseline_decay) * the step's mean r,   then A = r - b,   with one b for each role

A vote earns 1 if it names the spy, -0.5 if it abstains, and otherwise -1. Votes are standardised within their game.
A step trains either the votes or the clues. `first_accuracy` and `eval/caught` are the shares of right votes.

**Paper and code.** The phases alternate by the step count, as in the authors' script. The paper switches when voting
has become too easy or too hard, which is not built. The votes' rewards are the paper's as a summary of it gives them.
The code has other amounts, and adds a reward for the format.

**Departures.** The prompts are ours. A player is not shown its own thinking from the round before.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.errors import refuse
from jaxreflect.losses.aggregation import Aggregation
from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import phases, seats
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, Row, Start, grouping
from jaxreflect.rollout.episodes import episode_of, turn_rows
from jaxreflect.tasks.environments.spy import PLAYERS, VOTER, Spy, seat_named

_ROLES = ("civilian", "spy")


@dataclasses.dataclass(frozen=True)
class VisionZero(Staged):
    """Self-play over pictures: it learns in turn to give clues and to find the spy."""

    paper = "arXiv 2509.25541"
    needs_environment: ClassVar[bool] = True

    vote_steps: int = option(1, "The steps in a row that train the votes.", low=0)
    clue_steps: int = option(1, "The steps in a row that then train the clues.", low=0)
    team_weight: float = option(0.1, "What the spy pays the civilians for each vote above their mean (beta).", low=0)
    suspicion_weight: float = option(0.1, "What a civilian loses for each vote above that mean (lambda).", low=0)
    baseline_decay: float = option(0.9, "Decay of each role's moving average, from step to step.", low=0, high=1)
    advantage_ddof: int = 0
    aggregation: Aggregation = "sequence_mean"
    kl_weight: float = 0.04

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        games = self.play(actor, problems)
        ballots = self.vote(actor, games)
        vote_rows = grouping.flat(self.credit(ballots))
        clue_rows, baselines = self.credit_clues(actor, games, ballots, state or dict.fromkeys(_ROLES, 0.0))
        if phases.current(actor, {"votes": self.vote_steps, "clues": self.clue_steps}, repeats=True) == "votes":
            rows = [*vote_rows, *map(Row.untrained, clue_rows)]
        else:
            rows = [*map(Row.untrained, vote_rows), *clue_rows]
        return Collected(rows, baselines, {f"baseline/{role}": baseline for role, baseline in baselines.items()})

    def play(self, actor: Actor, problems: Sequence[Problem]) -> list[Graded]:
        """One game of each problem, with one vote. A game that ends before that is dropped."""
        games = grouping.members(seats.play(actor, problems, 1))
        finished = [game for game in games if episode_of(game).end == "done"]
        advice = "Raise rollout.max_turns to env.options.rounds, or rollout.max_new_tokens to hold all clues."
        refuse({f"No game of spy came to its vote. {advice}": not finished})
        return finished

    def vote(self, actor: Actor, games: Sequence[Graded]) -> list[Group]:
        """Each game's own vote, and further ones on the same clues."""
        starts = [Start(game.problem, position=episode_of(game).turns[-1].position) for game in games]
        further = zip(games, actor.play(starts, actor.rollout.group_size - 1), strict=True)
        votes = ([game, *others.members] for game, others in further)
        return [Group.of(cast[0].problem, [seats.view(actor, vote, VOTER) for vote in cast]) for cast in votes]

    def credit_clues(
        self, actor: Actor, games: Sequence[Graded], ballots: Sequence[Group], baselines: Mapping[str, float]
    ) -> tuple[list[Row], dict[str, float]]:
        """The rows of all clues, and the new baselines."""
        spies = [seat_named(episode_of(game).turns[-1].position.expert) for game in games]
        named = [[seat_named(actor.said(vote)) for vote in ballot.samples] for ballot in ballots]
        is_spy = np.array([[seat == spy for seat in range(PLAYERS)] for spy in spies])  # [P, players]
        votes = np.array([[seats_named.count(seat) for seat in range(PLAYERS)] for seats_named in named])
        rewards = self.clue_rewards(votes, is_spy)

        means, decay = (rewards[~is_spy].mean(), rewards[is_spy].mean()), self.baseline_decay
        updated = {role: float(decay * baselines[role] + (1 - decay) * means[i]) for i, role in enumerate(_ROLES)}
        rows = []
        for (index, seat), reward in np.ndenumerate(rewards):
            role, clues = _ROLES[int(is_spy[index, seat])], seats.view(actor, games[index], seat, float(reward))
            rows += turn_rows(clues, role, index, reward - updated[role])
        return rows, updated

    def clue_rewards(self, votes: np.ndarray, is_spy: np.ndarray) -> np.ndarray:
        """`[P, players]`, from the votes that each player got. A game's sum to 0."""
        excess = votes - votes.mean(-1, where=~is_spy, keepdims=True)  # v - u
        forfeit = self.team_weight * excess.sum(-1, where=is_spy, keepdims=True)
        return np.where(is_spy, -forfeit, forfeit / (PLAYERS - 1) - self.suspicion_weight * excess)

    def held_out_metrics(self, actor: Actor, problems: Sequence[Problem]) -> Mapping[str, float]:
        votes = [seats.view(actor, game, VOTER) for game in self.play(actor, problems)]
        return {"caught": float(np.mean([vote.verdict.correct for vote in votes]))}

    def __post_init__(self) -> None:
        super().__post_init__()
        refuse({"Set method.vote_steps or method.clue_steps above 0.": not self.vote_steps + self.clue_steps})

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        faults = {
            "vision_zero plays the game spy. Set env.name=spy.": not issubclass(kind, Spy),
            "Each turn of spy shows the picture and all clues so far. Set rollout.history=0.": rollout.history != 0,
            "The votes on a game are compared. Set rollout.group_size to 2 or more.": rollout.group_size < 2,
        }
        refuse(faults)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        context = prompt_tokens + rollout.max_new_tokens - rollout.turn_tokens
        votes = Load("attempt", rollout.prompts * rollout.group_size, 1, context, rollout.turn_tokens)
        spy = votes._replace(name="spy", contexts=rollout.prompts * rollout.max_turns)
        return [votes, spy, spy._replace(name="civilian", contexts=spy.contexts * (PLAYERS - 1))]
