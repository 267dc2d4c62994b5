"""Control between turns: going on from a saved turn, and a hook that may hint, fork or roll back."""

import dataclasses
from collections.abc import Callable, Sequence

from jaxreflect.methods.base import Load
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Start
from jaxreflect.rollout.episodes import Stop, episode_of

# Gets the episodes that have just taken a turn, and the index of each one's problem. For each it returns the starts to
# go on from: none to end it, or several to fork it.
AfterTurn = Callable[[Sequence[Graded], Sequence[int]], Sequence[Sequence[Start]]]


def start_after(attempt: Graded, turns: int | None = None) -> Start:
    """Where an episode stood after so many of its turns, by default after all."""
    episode = episode_of(attempt)
    earlier = episode.turns[:turns]
    position = episode.turns[len(earlier)].position if len(earlier) < len(episode.turns) else episode.position
    return Start(attempt.problem, "", earlier, position, follows=earlier[-1].number if earlier else None)


def is_paused(attempt: Graded) -> bool:
    return episode_of(attempt).end == "paused"


def going_on(attempt: Graded) -> list[Start]:
    """What a hook returns for an episode that it leaves alone."""
    return [start_after(attempt)] if is_paused(attempt) else []


def one_turn(actor: Actor, starts: Sequence[Start], n: int = 1) -> list[Group]:
    """A group is empty where the context has no room for a turn."""
    return actor.play([start._replace(turns=1) for start in starts], n)


def play_by_turns(
    actor: Actor, problems: Sequence[Problem], counts: Sequence[int], after_turn: AfterTurn
) -> list[Group]:
    """Plays `counts[i]` episodes of each problem, and any forks. All of an episode's turns belong to its row."""
    ended, groups = [list[Graded]() for _ in problems], actor.play([Start(it, turns=1) for it in problems], counts)
    live = [(index, attempt) for index, group in enumerate(groups) for attempt in group.members]
    while live:
        owners, attempts = zip(*live, strict=True)
        chosen = after_turn(attempts, owners)
        played, live = iter(one_turn(actor, [start for starts in chosen for start in starts])), []
        for index, attempt, starts in zip(owners, attempts, chosen, strict=True):
            following = [member for _ in starts for member in next(played).members]
            live += [(index, member) for member in following]
            if not following:
                episode = episode_of(attempt)
                end: Stop = ("tokens" if starts else "turns") if is_paused(attempt) else episode.end
                whole = dataclasses.replace(episode, first_new=0, follows=None, end=end)
                ended[index].append(attempt._replace(sample=whole))
    return [*map(Group.of, problems, ended)]


def load(rollout: Rollout, prompt_tokens: int, samples: int = 1) -> Load:
    """For this many single turns from anywhere in each of a step's episodes."""
    context = prompt_tokens + rollout.max_new_tokens - rollout.turn_tokens
    return Load("turn", rollout.prompts * rollout.group_size, samples, context, rollout.turn_tokens, trained=False)
