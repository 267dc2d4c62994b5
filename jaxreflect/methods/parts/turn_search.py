"""A tree search over the turns of an episode. All problems' trees grow together, by one node's children at a time."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from jaxreflect.methods.parts import turn_control
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, Start, grouping
from jaxreflect.rollout.episodes import episode_of


@dataclasses.dataclass(frozen=True)
class TurnSearchOptions:
    """The tree search over an episode's turns."""

    simulations: int = option(8, "The descents in each tree. Each expands one node.", low=1)
    children: int = option(4, "The actions that are sampled at a node. Equal ones become one child.", low=2)
    exploration: float = option(0.25, "The weight of few visits, against a node's mean reward.", low=0)


@dataclasses.dataclass
class _Node:
    starts: list[Start]  # Empty where the episode is over.
    rewards: list[float] = dataclasses.field(default_factory=list)  # Of the episodes through it.
    children: list["_Node"] = dataclasses.field(default_factory=list)

    @property
    def is_open(self) -> bool:
        return any(child.is_open for child in self.children) if self.children else bool(self.starts)


def upper_bound(mean: float, visits: int, parent_visits: int, exploration: float) -> float:
    return mean + exploration * math.sqrt(math.log(parent_visits) / visits)


def _path(node: _Node, exploration: float) -> list[_Node]:
    def bound(child: _Node) -> float:
        return upper_bound(float(np.mean(child.rewards)), len(child.rewards), len(node.rewards), exploration)

    open_children = [child for child in node.children if child.is_open]
    return [node, *_path(max(open_children, key=bound), exploration)] if open_children else [node]


def search(actor: Actor, problems: Sequence[Problem], options: TurnSearchOptions) -> list[Group]:
    """All the episodes of each problem's tree. A new child is played to its end at once, so none is unvisited."""
    roots, found = [_Node([Start(problem)]) for problem in problems], [list[Graded]() for _ in problems]
    for _ in range(options.simulations):
        paths = {index: _path(root, options.exploration) for index, root in enumerate(roots) if root.is_open}
        groups = turn_control.one_turn(actor, [path[-1].starts.pop() for path in paths.values()], options.children)
        distinct = ({episode_of(it).turns[-1].tokens: it for it in group.members}.values() for group in groups)
        new = [(index, it, turn_control.going_on(it)) for index, its in zip(paths, distinct, strict=True) for it in its]
        played = iter(grouping.members(actor.play([start for *_, starts in new for start in starts])))
        for index, begun, starts in new:
            found[index].append(ended := next(played) if starts else begun)
            paths[index][-1].children.append(child := _Node(starts))
            for node in (*paths[index], child):
                node.rewards.append(ended.verdict.score or 0.0)
    return [*map(Group.of, problems, found)]
