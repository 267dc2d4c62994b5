"""One seat's view of a game that the policy has played against itself."""

from collections.abc import Sequence

from jaxreflect.errors import UserError
from jaxreflect.methods.base import Load
from jaxreflect.rollout import Actor, Environment, Graded, Group, Problem, Rollout, Verdict
from jaxreflect.rollout.episodes import episode_of
from jaxreflect.rollout.playing import episode_from


def play(actor: Actor, problems: Sequence[Problem], n: int | None = None) -> list[Group]:
    """`n` games from each problem, by default `rollout.group_size`, with `actor` in all seats."""
    assert actor.world is not None
    return actor.attempt(actor.world.opened(problems, self_play=True), n)


def seats_in(game: Graded) -> list[int]:
    return sorted({turn.position.seat for turn in episode_of(game).turns})


def view(actor: Actor, game: Graded, seat: int, reward: float | None = None) -> Graded:
    """That seat's turns as an episode, whose score is `reward`, or else all that the game gave the seat."""
    episode, verdict = episode_of(game), game.verdict
    if verdict.score is not None:
        earned = sum(turn.rewards[seat] for turn in episode.turns) if reward is None else reward
        verdict = Verdict(earned, verdict.feedback)
    turns = [turn for turn in episode.turns if turn.position.seat == seat]
    return game._replace(sample=episode_from(actor, turns, episode.end, 0, verdict), verdict=verdict)


def require_several(kind: type[Environment], method: str, examples: str) -> None:
    if kind.seats < 2:
        raise UserError(f"{method} needs a game with several seats, such as {examples}.")


def turns_load(rollout: Rollout, prompt_tokens: int) -> Load:
    """Each turn of two seats, as a sequence of its own."""
    count = 2 * rollout.prompts * rollout.group_size * rollout.max_turns
    return Load("attempt", count, 1, prompt_tokens + rollout.max_new_tokens - rollout.turn_tokens, rollout.turn_tokens)
