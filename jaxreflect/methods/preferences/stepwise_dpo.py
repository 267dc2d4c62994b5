"""The model first learns to correct itself. A tree search over its steps then gives pairs of steps for DPO.

    correcting    REINFORCE on a first answer with r1, and on a second with r2 + bonus * (r2 - r1)
    searching     descend by Q + exploration * prior * sqrt(N_parent) / (1 + N)
                  prior = exp(log p(step) / length^1.25)
                  Q = the step's value - its parent's + search_discount * the visit-weighted Q of its children

At each node, the best and the worst child by `Q` are a pair, after the steps that they share. Its label smoothing is
`min(0.5, N_l / (N_w + N_l))`. A step's value is the verifier's score of a reply that goes on from it, plus
`check_weight` times the model's own verdict on that reply.

**Departures.** One run holds both stages, and the initial model stays `p_ref`.

**Our reading.** We had the abstract alone. The first stage is SCoRe's second, and the search is that of MCTS-DPO (arXiv
2405.00451), which we take to be the paper's baseline.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jaxreflect import losses
from jaxreflect.engine.terms import Term
from jaxreflect.methods.base import Collected, Load, Method, Snapshot
from jaxreflect.methods.parts import judges, pairs, phases, ratings, tree_search
from jaxreflect.methods.parts.pair_terms import SMOOTHING, SmoothedPreference
from jaxreflect.methods.parts.retries import retry
from jaxreflect.methods.parts.terms import PolicyGradient
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Rollout, Row, grouping, hints

_RECHECK = "That answer may have a mistake. Check it, correct anything that is wrong, and give your whole answer again."


@dataclasses.dataclass(frozen=True)
class StepwiseDPO(tree_search.SearchOptions, ratings.RatingOptions, Method):
    """Learns to correct itself, and then prefers the better step at each node of a tree search."""

    paper = "arXiv 2412.17397"

    correction_steps: int = option(100, "The steps of the first stage; 0 leaves it out.", low=0)
    recheck_prompt: str = option(_RECHECK, "Asks for the second answer in that stage.")
    bonus: float = option(1.0, "The weight of the change from the first reward to the second.", low=0)
    check_weight: float = option(0.5, "The weight of the model's own verdict in a step's value.", low=0)
    beta: float = option(0.1, "The scale of DPO's margin.", low=1e-9)

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        if phases.current(actor, {"correcting": self.correction_steps, "searching": 0}) == "correcting":
            return Collected(self._correct(actor, problems))
        trees, first = tree_search.search(actor, problems, lambda groups: self._values(actor, groups), self)
        found = [
            pair for problem, tree in zip(problems, trees, strict=True) for pair in self._pairs(actor, problem, tree)
        ]
        rows = pairs.rows(actor, [pair for pair, _ in found] or [None])
        smoothed = [row.replace(extras={**row.extras, SMOOTHING: found[i // 2][1]}) for i, row in enumerate(rows)]
        return Collected([*grouping.logged(first), *smoothed], metrics={"search/pairs": len(found) / len(problems)})

    def _correct(self, actor: Actor, problems: Sequence[Problem]) -> list[Row]:
        attempts = grouping.members(first := actor.attempt(problems))
        retries = grouping.members(retry(actor, attempts, [self.recheck_prompt] * len(attempts)))
        second = grouping.regroup(problems, retries, [group.samples for group in first])
        r1, r2 = (np.array([group.rewards for group in turn]) for turn in (first, second))  # [P, G]

        def rows(members: Sequence[Graded], role: str, rewards: np.ndarray) -> Iterator[Row]:
            advantages = losses.group_advantages(rewards, scale="none")
            for member, place in zip(members, np.ndindex(rewards.shape), strict=True):
                yield member.row(role, place[0], mask=not np.isnan(rewards[place]), advantages=float(advantages[place]))

        return [
            *rows(attempts, "attempt", r1),
            *rows(retries, "retry", losses.improvement_reward(r1, r2, bonus=self.bonus)),
        ]

    def _values(self, actor: Actor, groups: Sequence[Group]) -> list[np.ndarray]:
        if not self.check_weight:
            return [group.rewards for group in groups]
        checked = ratings.rate_groups(actor, [g.problem for g in groups], [g.samples for g in groups], self)
        return [g.rewards + self.check_weight * np.nan_to_num(c.rewards) for g, c in zip(groups, checked, strict=True)]

    def _pairs(self, actor: Actor, problem: Problem, tree: tree_search.Node) -> Iterator[tuple[pairs.Pair, float]]:
        def reply(node: tree_search.Node) -> pairs.Reply:
            return pairs.Reply(problem, "", actor.prompt(problem) + node.before, node.step)

        for node in tree.descendants():
            q = [node.q(child, self.search_discount) for child in node.children or ()]
            if node.children and max(q) > min(q):
                best, worst = node.children[int(np.argmax(q))], node.children[int(np.argmin(q))]
                yield pairs.Pair(reply(best), reply(worst)), min(0.5, worst.visits / (best.visits + worst.visits))

    def terms(self, rollout: Rollout) -> Sequence[Term]:
        correcting = PolicyGradient(objective="reinforce", roles=("attempt", "retry"), aggregation="sequence_sum")
        return [correcting, SmoothedPreference(beta=self.beta, roles=(pairs.PAIR,))]

    # The algorithm ends here. The rest tells the trainer what to check, keep and make room for.

    def __post_init__(self) -> None:
        ratings.check_options(self)

    def check(self, actor: Actor, problem: Problem) -> None:
        super().check(actor, problem)
        self.check_room(actor, problem)
        ratings.check_problem(actor, problem, self)

    def snapshots(self) -> Mapping[str, Snapshot]:
        return {"reference": Snapshot(), **judges.snapshots(self)}

    def other_models(self) -> Sequence[str]:
        return judges.other_models(self)

    def loads(self, rollout: Rollout, prompt_tokens: int) -> Sequence[Load]:
        count, answer = rollout.prompts, rollout.max_new_tokens
        rechecking = prompt_tokens + answer + hints.size(self.recheck_prompt)
        return [
            *super().loads(rollout, prompt_tokens),
            Load("retry", count * rollout.group_size, 1, rechecking, answer),
            Load("search", count, self.children, prompt_tokens + answer, answer, trained=False),
            *ratings.loads(count * self.children, prompt_tokens, answer, self),
            pairs.load(count * self.simulations, prompt_tokens + answer, answer),
        ]
