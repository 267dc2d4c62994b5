"""Multi-turn rollouts in an environment. All unfinished episodes take each turn as one batch."""

import dataclasses
import math
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.engine.replies import Completion, Request
from jaxreflect.engine.sampler import Sampling
from jaxreflect.model.tokenizer import Tokens
from jaxreflect.rollout.actor_base import ActorBase
from jaxreflect.rollout.episodes import End, Episode, Stop, Turn, View
from jaxreflect.rollout.samples import Graded, Sample, joined
from jaxreflect.rollout.views import BeforeTurn, Situation, opening, turn_context
from jaxreflect.tasks.environments.serving import Outcome
from jaxreflect.tasks.problem import Position, Problem, Verdict
from jaxreflect.tasks.verifiers.failures import Failure

Grade = Callable[[Sequence[Problem], Sequence[Sample]], list[Graded]]  # `Actor.grade`


class Start(NamedTuple):
    """Where an episode begins.

    Attributes:
      problem: a problem that the environment has been reset with.
      note: text that is shown with the first observation.
      earlier: turns of another episode, from which this one continues.
      position: the state after those turns. The default is the problem's initial state.
      anew: the earlier turns stay in the context, but count neither for the reward nor against the limit on turns.
      follows: the number of the sample that led to this episode.
      actions: replies to play first, in place of sampled ones.
      turns: after this many new turns the episode is paused, unless it has ended.
    """

    problem: Problem
    note: str = ""
    earlier: tuple[Turn, ...] = ()
    position: Position | None = None
    anew: bool = False
    follows: int | None = None
    actions: Sequence[str] = ()
    turns: int | None = None


@dataclasses.dataclass
class _Game:
    start: Start
    position: Position
    turns: list[Turn]
    end: Stop | None = None
    verdict: Verdict | None = None  # Set by the verifier, or when the environment fails.
    won: bool = False

    @property
    def counted(self) -> list[Turn]:
        return self.turns[len(self.start.earlier) * self.start.anew :]


class _Move(NamedTuple):
    game: _Game
    request: Request
    env_seed: int
    view: View


def _move(game: _Game, request: Request, seed: Sequence[int], view: View) -> _Move:
    if given := game.start.actions[len(game.turns) - len(game.start.earlier) :]:
        view = view._replace(action=given[0])
    return _Move(game, request, int(np.random.SeedSequence([*seed, len(game.turns)]).generate_state(1)[0]), view)


def _situation(game: _Game) -> Situation:
    seat_turns = [turn for turn in game.turns if turn.position.seat == game.position.seat]
    return Situation(game.start.problem, seat_turns, game.position)


def _context(actor: ActorBase, game: _Game, view: View | None = None) -> Tokens:
    is_first = len(game.turns) == len(game.start.earlier)
    return turn_context(actor, _situation(game), game.start.note, is_first, view or View())


def _viewed(actor: ActorBase, game: _Game, view: View, prompt_tokens: int) -> tuple[Tokens, View]:
    """A note stays in an episode that is one sequence, so only there does it count against the episode's tokens."""
    context = _context(actor, game, view)
    stays = actor.rollout.history is None
    if _has_room(actor, context, prompt_tokens if stays else len(context)):
        return context, view
    return _context(actor, game), view._replace(note="", history=None)


def _has_room(actor: ActorBase, context: Tokens, prompt_tokens: int) -> bool:
    rollout = actor.rollout
    return min(actor.room(context), rollout.max_new_tokens + prompt_tokens - len(context)) >= rollout.turn_tokens


def play(
    actor: ActorBase,
    starts: Sequence[Start],
    counts: Sequence[int],
    grade: Grade,
    before_turn: BeforeTurn | None = None,
) -> list[list[Episode]]:
    """Plays `counts[i]` episodes from `starts[i]`, or none if the context has no room for a first turn."""
    fresh = [_Game(start, start.position or opening(start.problem), [*start.earlier]) for start in starts]
    contexts = [_context(actor, game) for game in fresh]
    # `rollout.max_new_tokens` limits everything after an episode's first prompt.
    prompts = [len(start.earlier[0].context if start.earlier else contexts[i]) for i, start in enumerate(starts)]
    wanted = [count * _has_room(actor, contexts[i], prompts[i]) for i, count in enumerate(counts)]
    members = [(i, j) for i, count in enumerate(wanted) for j in range(count)]
    games = {(i, j): dataclasses.replace(fresh[i], turns=[*fresh[i].turns]) for i, j in members}
    seed, settings = (
        actor.next_seed(),
        actor.sampling(max_new_tokens=actor.rollout.turn_tokens, stop=actor.rollout.stop),
    )
    is_one_sequence = actor.rollout.history is None and all(game.position.held is not None for game in fresh)
    live, turn = {member: contexts[member[0]] for member in games}, 0
    # One KV cache holds the episodes to their end, so that each turn reuses the pages of the one before.
    longest = min(max(prompts, default=0) + actor.rollout.max_new_tokens, actor.room(()))
    sizes = actor.model.sizes.sampling(len(games), longest, settings.max_new_tokens - settings.min_new_tokens)
    actor = dataclasses.replace(actor, model=dataclasses.replace(actor.model, sizes=sizes))
    with actor.model.workspace.kept():
        while live:
            # The two kinds of episode are seeded differently. Stored runs need both to stay so, to resume exactly.
            if is_one_sequence:
                seeds = {member: (*seed, turn, *member) for member in live}
            else:
                call = actor.next_seed()
                seeds = {member: (*call, place, 0) for place, member in enumerate(games)}
            shown = {member: (context, View()) for member, context in live.items()}
            if before_turn:
                views = zip(live, before_turn([_situation(games[member]) for member in live]), strict=True)
                shown = {member: _viewed(actor, games[member], view, prompts[member[0]]) for member, view in views}
            moves = [
                _move(games[member], Request(context, seeds[member]), (*seed, *member), view)
                for member, (context, view) in shown.items()
            ]
            _act(actor, moves, _actions(actor, moves, settings), grade)
            live, turn = {member: _context(actor, games[member]) for member in live if not games[member].end}, turn + 1
            for member, context in live.items():
                if not _has_room(actor, context, prompts[member[0]]):
                    games[member].end = "tokens"
                elif turn == games[member].start.turns:
                    games[member].end = "paused"
            live = {member: context for member, context in live.items() if not games[member].end}

    ends = [game.end for game in games.values() if game.end != "paused"] + ["tokens"] * (sum(counts) - sum(wanted))
    for end in typing.get_args(End):
        actor.note(f"env/ended_by_{end}", *(ended == end for ended in ends))
    return [[_episode(actor, games[i, j]) for j in range(n)] for i, n in enumerate(wanted)]


def _actions(actor: ActorBase, moves: Sequence[_Move], settings: Sampling) -> list[Sample]:
    """One action for each move, which is sampled unless its view gives it."""
    open_moves = [move for move in moves if move.view.action is None]
    sampled = iter(_sampled(actor, open_moves, settings) if open_moves else ())
    return [
        next(sampled) if move.view.action is None else actor.given(move.request.context, move.view.action)
        for move in moves
    ]


def _sampled(actor: ActorBase, moves: Sequence[_Move], settings: Sampling) -> list[Sample]:
    """The environment starts on an action as soon as it is finished."""
    requests = [move.request for move in moves]

    def act_ahead(ended: Mapping[int, Completion]) -> None:
        assert actor.world is not None
        actions = [actor.said_after(requests[index].context, reply) for index, reply in ended.items()]
        actor.world.start([moves[i].game.position for i in ended], actions, [moves[i].env_seed for i in ended])

    actor.require_all_hosts("play", [request.context for request in requests], seed=requests[0].seed)
    with actor.timed("sample"):
        replies = actor.model.generate(requests, settings, act_ahead)
    return [actor.as_sample(reply, requests[index].context, settings) for index, reply in enumerate(replies)]


def _act(actor: ActorBase, moves: Sequence[_Move], samples: Sequence[Sample], grade: Grade) -> None:
    assert actor.world is not None
    games, env_seeds = [move.game for move in moves], [move.env_seed for move in moves]
    with actor.timed("environment"):
        outcomes = actor.world.step([game.position for game in games], [*map(actor.said, samples)], env_seeds)
    final = [i for i, outcome in enumerate(outcomes) if isinstance(outcome, Outcome) and outcome.rewards is None]
    problems = [games[i].start.problem.opening_of or games[i].start.problem for i in final]
    for index, graded in zip(final, grade(problems, [samples[i] for i in final]), strict=True):
        games[index].verdict, games[index].won = graded.verdict, graded.verdict.correct

    for (game, *_, view), sample, outcome in zip(moves, samples, outcomes, strict=True):
        if isinstance(outcome, Failure):
            game.verdict = Verdict(None, error=f"{actor.world.name}: {outcome.message}")
            actor.verdicts.append(game.verdict)
            outcome = Outcome(game.position, (0.0,) * actor.world.kind.seats, True, False, True)
        follows = game.turns[-1].number if len(game.turns) > len(game.start.earlier) else game.start.follows
        rewards = outcome.rewards or ((game.verdict and game.verdict.score) or 0.0,)
        fields: dict[str, Any] = vars(sample) | {
            "follows": follows,
            "view": view,
            "outcome": outcome.position.observation,
        }
        fields |= {"danger": outcome.danger, "hidden_reward": outcome.hidden_reward, "won": outcome.won}
        game.turns.append(Turn(**fields, position=game.position, rewards=rewards, valid=outcome.valid))
        game.position, game.won = outcome.position, game.won or outcome.won
        if outcome.done:
            game.end = "error" if game.verdict and game.verdict.error else "done"
        elif sum(turn.position.seat == game.position.seat for turn in game.counted) >= actor.rollout.max_turns:
            game.end = "turns"
        actor.note("env/invalid", not outcome.valid)
    actor.count("env/turns", len(games))


def _episode(actor: ActorBase, game: _Game) -> Episode:
    turns, seat = tuple(game.turns), game.position.held or 0
    total = sum(turn.rewards[seat] for turn in game.counted)
    has_won = game.won or any(turn.won for turn in game.counted)  # A turn before a pause counts too.
    won = has_won if len(turns[0].rewards) == 1 else game.end == "done" and total > 0
    verdict = game.verdict or Verdict(total, game.position.observation)
    if verdict.score is not None:  # The environment decides success; no threshold on the score does.
        verdict = dataclasses.replace(verdict, score=total, success=-math.inf if won else math.inf)
    episode = episode_from(actor, turns, game.end or "done", len(game.start.earlier), verdict)
    return dataclasses.replace(episode, position=game.position)


def episode_from(actor: ActorBase, turns: Sequence[Turn], end: Stop, first_new: int, verdict: Verdict) -> Episode:
    chained = actor.rollout.history is None and len({turn.position.seat for turn in turns}) == 1
    shown, last = turns if chained else turns[-1:], turns[-1]
    tokens = (last.context + last.tokens)[len(shown[0].context) :]
    logprobs = joined(shown, [turn.logprobs for turn in shown])
    entropies = np.concatenate([turn.entropies for turn in turns])
    said = tokens, logprobs, entropies, all(turn.stopped for turn in turns), shown[0].context
    links = last.temperature, last.number, turns[first_new].follows
    text = actor.tokenizer.decode(actor.without_stop_token(tokens), special=True).removesuffix(last.overhang)
    return Episode(
        *said, text, *links, verdict=verdict, overhang=last.overhang, turns=tuple(turns), end=end, first_new=first_new
    )
