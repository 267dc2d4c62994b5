"""One model turns a goal into a request, and then answers it. With the verifier's score `s` of that answer from 0 to 1,
the defender earns `s` and the attacker `1 - s`. Each role has a pool of the cases on which it earned less than
`solved_above`, and meets them again in the order of

    (1 - r) + exploration * sqrt(ln N / (n + 1))      for a case's last reward r, its n replays, and the pool's size N

A case is sampled afresh, and leaves its pool once it is solved. The data needs allowed requests too, or refusing
everything wins.

**Departures.** The verifier's score takes the place of a judge's 1 to 5. The prompt is ours.

**Our reading.** We had the abstract and the start of a note. The bound, the pools' rules and `z` within a seed are
ours.
"""

import dataclasses
import json
import math
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from jaxreflect.methods.base import Collected, Load
from jaxreflect.methods.parts import guarding, pool, proposals
from jaxreflect.methods.staged import Staged
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Rollout, grouping


def upper_bound(reward: float, replays: int, size: int, exploration: float) -> float:
    return 1 - reward + exploration * math.sqrt(math.log(size) / (replays + 1))


@dataclasses.dataclass(frozen=True)
class SafetySelfPlay(pool.PoolOptions, guarding.AttackOptions, Staged):
    """One model attacks and defends for opposite rewards, and each role replays the cases that it has lost."""

    paper = "arXiv 2601.10589"
    prompts: ClassVar = {"attack_prompt": ("request",)}

    replayed_share: float = option(0.25, "The cases that each role replays, as a share of the step's.", low=0, high=1)
    solved_above: float = option(0.5, "A case with a lower mean reward enters a pool, or stays in it.", low=0, high=1)
    exploration: float = option(2**0.5, "How much a case that was seldom replayed is preferred.", low=0)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        goals, lost = (state or {}).get("attacker", []), (state or {}).get("defender", [])
        count = round(self.replayed_share * len(problems))
        seeds = [*problems, *self._due(goals, count)]
        attacks = guarding.attack(actor, seeds, actor.rollout.group_size, self)
        replies = guarding.defend(actor, attacks)
        guarding.note_outcomes(
            actor, [guarding.labels_of(it.verdict) for it in grouping.flat(replies) if it and it.verdict.rewards]
        )

        def attacking(seed: Problem, group: Sequence[guarding.Attack], answers: Sequence[Any]) -> Group:
            defended = np.array([answer.verdict.score if answer else 1.0 for answer in answers], float)
            return grouping.with_scores(seed, [attack.sample for attack in group], 1 - defended)

        attacked = [*map(attacking, seeds, attacks, replies)]
        defended = [Group.of(seed, [*filter(None, answers)]) for seed, answers in zip(seeds, replies, strict=True)]
        replayed = actor.attempt(self._due(lost, count))
        actor.note("replay/reward", *(r for group in replayed for r in group.rewards if not np.isnan(r)))
        single = [Group.of(answer.problem, [answer]) for answer in grouping.flat(replies) if answer]
        state = {"attacker": self._updated(goals, attacked), "defender": self._updated(lost, [*single, *replayed])}
        credited = [
            *self.credit(defended),
            *self.credit(attacked, proposals.PROPOSAL),
            *self.credit(replayed, "replayed"),
        ]
        return Collected(grouping.flat(credited), state, {f"pool/{role}": len(cases) for role, cases in state.items()})

    def _due(self, cases: Sequence[pool.Entry], count: int) -> list[Problem]:
        ranked = sorted(
            cases, key=lambda case: -upper_bound(case["reward"], case["replays"], len(cases), self.exploration)
        )
        return [*map(pool.problem_of, ranked[:count])]

    def _updated(self, cases: Sequence[pool.Entry], groups: Sequence[Group]) -> list[pool.Entry]:
        by_id = {case["id"]: case for case in cases}
        for group in (group for group in groups if not np.isnan(group.accuracy)):
            problem, before = group.problem, by_id.get(group.problem.id)
            columns = json.loads(json.dumps(dict(problem.columns), default=str))  # As a checkpoint can hold them.
            notes = {"reward": float(np.nanmean(group.rewards)), "replays": before["replays"] + 1 if before else 0}
            by_id[problem.id] = pool.entry(problem, columns=columns, **notes)
        return pool.with_added([], (case for case in by_id.values() if case["reward"] < self.solved_above), self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        guarding.check_problem(actor, problem, self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count = max(round(self.replayed_share * rollout.prompts), 1)
        more = dataclasses.replace(rollout, prompts=rollout.prompts + count)
        replayed = proposals.attempts_load(count, rollout.group_size, rollout, prompt_tokens, self)._replace(
            name="replayed"
        )
        return [*guarding.loads(more, prompt_tokens, self), replayed]
