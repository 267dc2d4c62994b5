"""Training again on what was sampled before: stored successes in each group, or draws from a buffer of rows."""

import dataclasses
import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, Literal

import numpy as np

from jaxreflect.errors import UserError, refuse
from jaxreflect.methods.base import Rollouts, State
from jaxreflect.methods.parts import advantages, buffer, stored_rows
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Episode, Graded, Group, Row, Sample, Tokens, Turn, Verdict, episodes, grouping
from jaxreflect.rollout.playing import episode_from
from jaxreflect.rollout.views import opening

REPLAY = "replay"  # The role of a replayed row.
_POOL = "pool"  # The state's key for each problem's right answers, as tokens, score and any turns, the latest last.
_EARLIER = "earlier"  # The state's key for the rows of `replay_from`, where they are a store of their own.


@dataclasses.dataclass(frozen=True)
class ReplayOptions(buffer.BufferOptions, advantages.AdvantageOptions):
    """Experience replay."""

    stores_attempts: ClassVar[bool] = True  # False for a method that fills the pool by `store_successes` alone.

    replay: Literal["none", "successes", "buffer"] = option(
        "none", "Add stored successes to each group, or train on rows drawn from a buffer."
    )
    replay_from: str | None = option(None, "A run directory whose rollouts fill the store at the start.")
    earlier_share: float | None = option(
        None,
        "For replay=buffer: replay_from's rows are a second store, which gives this share of each step's draws. "
        "With None they only fill the buffer at the start.",
        low=0,
        high=1,
    )
    replayed: int = option(2, "For replay=successes: how many join a group, once its problem has as many.", low=1)
    successes_kept: int = option(16, "The latest right answers that are kept of each problem.", low=1)


def check_options(options: ReplayOptions) -> None:
    faults = {
        "method.replay_from needs a store to fill. Set method.replay.": (
            options.replay_from and options.replay == "none"
        ),
        "method.successes_kept is below method.replayed, so nothing would be replayed. Raise it.": (
            options.successes_kept < options.replayed
        ),
    }
    refuse(faults)


def first_state(actor: Actor, rollouts: Rollouts, options: ReplayOptions) -> State | None:
    """The store that the run in `replay_from` gives, if there is one."""
    if not options.replay_from:
        return None
    earlier = stored_rows.earlier_attempts(actor, rollouts, options.replay_from, options)
    usable = (stored_rows.stored(row, 0) for row, *_ in earlier if row.sampler_logprobs is not None)
    store: Any = {}
    if options.replay == "buffer" and options.earlier_share is not None:
        key, store = _EARLIER, _uniform_sample(usable, options.buffer_size, actor.rng())
    elif options.replay == "buffer":
        key, store = buffer.BUFFER, [*itertools.islice(usable, options.buffer_size)][::-1]
    else:
        key = _POOL
        for row, problem, stopped in earlier:
            if row.correct and stopped and len(kept := store.setdefault(problem.id, [])) < options.successes_kept:
                kept.insert(0, (stored_rows.as_array(row.tokens), row.reward))
    if not store:
        raise UserError(
            f"The run in {options.replay_from} logged no {'right ' * (options.replay == 'successes')}answer that can "
            "be replayed. It needs the same prompts and chat template, and replies within rollout.max_new_tokens."
        )
    return {key: store}


def _uniform_sample(
    rows: Iterable[stored_rows.Stored], size: int, rng: np.random.Generator
) -> list[stored_rows.Stored]:
    """Up to `size` of them, from all of the earlier run and not only its end. No more are ever held in memory."""
    return heapq.nsmallest(size, rows, key=lambda _: rng.random())


def store_successes(answers: Iterable[Graded], state: State, options: ReplayOptions) -> None:
    pool = state.setdefault(_POOL, {})
    for problem, sample, verdict in answers:
        if verdict.correct and sample.stopped:
            entry: tuple[Any, ...] = stored_rows.as_array(sample.tokens), float(verdict.score or 0)
            if isinstance(sample, Episode):  # Each turn's start, end, reward and validity.
                turns = zip(episodes.spans(sample.turns), sample.turns, strict=True)
                entry += ([(*span, turn.reward, turn.valid) for span, turn in turns],)
            pool[problem.id] = [*pool.get(problem.id, ()), entry][-options.successes_kept :]


def only_the_pool(state: State) -> State:
    """The state without what any other part remembers."""
    return {_POOL: state.get(_POOL, {})}


def with_successes(actor: Actor, groups: Sequence[Group], state: State, options: ReplayOptions) -> list[Group]:
    """For replay=successes, each group with stored right answers added. Its own are stored for later steps."""
    if options.replay != "successes":
        return list(groups)
    pool, rng = state.setdefault(_POOL, {}), actor.rng()

    def joined(group: Group) -> Group:
        stored = pool.get(group.problem.id, ())
        # Beside a failing verifier, stored successes would be all that a group has.
        usable = len(stored) >= options.replayed and not np.isnan(group.accuracy)
        actor.note("replay/joined", usable)
        drawn = successes(actor, group, options.replayed, state, rng) if usable else []
        return Group.of(group.problem, [*group.members, *drawn])

    enlarged = [joined(group) for group in groups]
    store_successes(grouping.members(groups) if options.stores_attempts else (), state, options)
    return enlarged


def successes(actor: Actor, group: Group, count: int, state: State, rng: np.random.Generator) -> list[Graded]:
    """Up to `count` of the stored right answers to the group's problem, as members that can join it."""
    stored = state.get(_POOL, {}).get(group.problem.id, ())
    chosen = rng.choice(len(stored), min(count, len(stored)), replace=False)
    return [_as_member(actor, group, *stored[index]) for index in chosen]


def replayed_rows(actor: Actor, rows: Sequence[Row], sampled: int, state: State, options: ReplayOptions) -> list[Row]:
    """The rows, with the role `replay` on replayed ones. With a buffer, only the rows drawn from it are trained."""
    if options.replay == "buffer":
        count, earlier = buffer.draws(sampled, options), state.get(_EARLIER, [])
        from_earlier = round((options.earlier_share or 0) * count) if earlier else 0
        drawn = buffer.exchange(actor, rows, count - from_earlier, state, options)
        if earlier:
            drawn += buffer.as_rows(buffer.draw(actor, earlier, from_earlier), _EARLIER)
            actor.note("replay/earlier", from_earlier / max(len(drawn), 1))
        rows = [*(row.untrained() for row in rows), *drawn]
    return [row.replace(role=REPLAY) if row.replayed else row for row in rows]


def _as_member(actor: Actor, group: Group, ids: np.ndarray, score: float, turns: Sequence[Any] = ()) -> Graded:
    """An episode's turns are not played again, so their states are unknown."""
    tokens, verdict = tuple(ids.tolist()), Verdict(score, success=score)
    whole = _as_sample(actor, group.samples[0], tokens)
    if not turns:
        return Graded(group.problem, whole, verdict)
    prompt = actor.prompt(group.problem)

    def turn(start: int, end: int, reward: float, valid: bool) -> Turn:
        said = _as_sample(actor, dataclasses.replace(whole, context=prompt + tokens[:start]), tokens[start:end])
        return Turn(**vars(said), position=opening(group.problem), rewards=(reward,), valid=valid)

    episode = episode_from(actor, [turn(*stored) for stored in turns], "done", 0, verdict)
    return Graded(group.problem, dataclasses.replace(episode, helped=True), verdict)


def _as_sample(actor: Actor, sibling: Sample, tokens: Tokens) -> Sample:
    """The sampler did not draw it, so it has no number and no probabilities."""
    unknown = np.zeros(len(tokens))
    text = actor.tokenizer.continuation(sibling.context, actor.without_stop_token(tokens))
    return Sample(tokens, unknown, unknown, True, sibling.context, text, sibling.temperature, None, helped=True)
