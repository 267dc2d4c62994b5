"""Which problems a step trains on: by how each went in training, or by a probe. A problem is known by its place."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np

from jaxreflect.engine.packing import chunks
from jaxreflect.errors import refuse
from jaxreflect.losses._arrays import Numeric
from jaxreflect.methods.base import Load, Method
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Rollout, Row
from jaxreflect.tasks.data.mixtures import pick_places

# By place: the mean reward on the latest visit, its variance, and its rise since the visit before.
Visits = dict[int, tuple[float, float, float]]

_SCORES = {"easiness": 0, "variance": 1, "progress": 2}


@dataclasses.dataclass(frozen=True)
class Curriculum:
    """The config keys of the section `curriculum`."""

    score: Literal["variance", "progress", "easiness"] | None = option(
        None,
        "Revisit problems by the variance of their latest rewards, by the rise of their mean reward (progress), or by "
        "that mean (easiness). None takes the data in shuffled epochs.",
    )
    share: float = option(
        0.5, "The share of a step's problems that is revisited. At least one is random.", low=0, high=1
    )
    temperature: float = option(0.05, "Of the softmax over the scores. At 0, the highest are taken.", low=0)


def by_softmax(scores: Numeric, count: int, temperature: float, rng: np.random.Generator) -> list[int]:
    """Up to `count` indices, without replacement. Ties at temperature 0 are broken at random."""
    keys = np.asarray(scores, float) + max(temperature, 1e-12) * rng.gumbel(size=len(np.asarray(scores)))
    return np.argsort(-keys, kind="stable")[:count].tolist()


def pick(actor: Actor, visits: Visits, curriculum: Curriculum) -> list[int]:
    # A stream of its own leaves the method's seeds as they are.
    rng, size, seen = np.random.default_rng((*actor.seed, actor.step, 2**31)), actor.rollout.prompts, list(visits)
    scores = [numbers[_SCORES[str(curriculum.score)]] for numbers in visits.values()]
    chosen = by_softmax(scores, min(round(curriculum.share * size), size - 1), curriculum.temperature, rng)
    actor.note("curriculum/score", *(scores[index] for index in chosen))
    again = [seen[index] for index in chosen]
    drawn = pick_places(actor.problems, size, rng)
    return [*again, *sorted(drawn, key=again.__contains__)][:size]


def visited(actor: Actor, visits: Visits, places: Sequence[int], rows: Sequence[Row]) -> Visits:
    """`visits`, with the rewards of a step's first attempts at the problems in these places."""
    if not places:
        return visits
    rewards, latest = dict[str, list[float]](), dict(visits)
    for row in rows:
        if row.role == "attempt" and row.reward is not None and not row.replayed and row.notes.get("turn", 1) == 1:
            rewards.setdefault(row.notes.get("problem", ""), []).append(row.reward)
    for place in places:
        if earned := rewards.get(actor.problems[place].id):
            mean = float(np.mean(earned))
            latest[place] = mean, float(np.var(earned)), mean - visits.get(place, (mean,))[0]
    actor.note("curriculum/visited", len(latest))
    return latest


def check(curriculum: Curriculum, method: Method, rollout: Rollout) -> None:
    if curriculum.score:
        faults = {
            "The method picks problems itself, as with refills. Set curriculum.score=None.": method.picks_problems,
            "A curriculum needs a place for a random problem. Raise rollout.prompts above 1.": rollout.prompts == 1,
            "With rollout.lag, later steps' problems must be known ahead. Set curriculum.score=None.": rollout.lag,
            "This method samples no attempts, whose rewards curriculum.score needs. Set that to None.": not any(
                load.name == "attempt" and load.sampled for load in method.loads(rollout, 1)
            ),
        }
        refuse(faults)


def named(actor: Actor, count: int) -> dict[int, str]:
    """Up to `count` random places, each with its problem's id, by which `are_current` can tell other data."""
    places = sorted({*pick_places(actor.problems, min(count, len(actor.problems)), actor.rng())})
    return {place: actor.problems[place].id for place in places}


def are_current(actor: Actor, places: Mapping[int, str]) -> bool:
    """False if there are none, and in a fork onto other data."""
    return bool(places) and all(at < len(actor.problems) and actor.problems[at].id == it for at, it in places.items())


def probe(actor: Actor, places: Sequence[int], samples: int) -> list[Group]:
    """A group that is not for training at each place. They go a step's worth at a time, so that no shape is new."""
    size = load(actor.rollout, 0, samples).contexts
    actor.count("problems/further", len(places))
    batches = ([actor.problems[place] for place in batch] for batch in chunks(places, size))
    return [group for problems in batches for group in actor.attempt(problems, samples)]


def load(rollout: Rollout, prompt_tokens: int, samples: int) -> Load:
    size = max(rollout.prompts * rollout.group_size // samples, 1)
    return Load("probe", size, samples, prompt_tokens, rollout.max_new_tokens, trained=False)
