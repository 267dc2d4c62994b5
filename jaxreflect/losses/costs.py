"""Rewards for cheap tool use (HyperEyes). A cost is a pair: tool calls, and searches in all."""

from collections.abc import Sequence

import numpy as np

Cost = tuple[int, int]

_WITHIN, _BEYOND = (0.20, 0.05), (-0.02, -0.10)  # The bonuses of the cheapest and the dearest right episodes.
_ODD_EFFORT, _NO_ANSWER = -0.1, -0.5


def tool_cost_reward(correct: Sequence[bool | None], costs: Sequence[Cost], reference: Cost) -> np.ndarray:
    """Rewards `[G]` for one group of episodes. `correct` is None where an episode gave no answer.

    A right episode that used a tool earns 1 and a bonus, which falls with the rank of its cost among those within the
    `reference`, or among those beyond it. A wrong one loses 0.1 if it made fewer calls than the reference, or over half
    as many again.
    """

    def is_within(cost: Cost) -> bool:
        return cost[0] <= reference[0] and cost[1] <= reference[1]

    def reward(right: bool | None, cost: Cost) -> float:
        if right is None:
            return _NO_ANSWER
        if not right:
            return 0.0 if reference[0] <= cost[0] <= reference[0] * 3 // 2 else _ODD_EFFORT
        if not cost[0]:
            return 1.0
        rivals = [own for own in _with_tools(correct, costs) if is_within(own) == is_within(cost)]
        return 1 + np.linspace(*(_WITHIN if is_within(cost) else _BEYOND), len(rivals))[rivals.index(cost)]

    return np.array([reward(right, (cost[0], cost[1])) for right, cost in zip(correct, costs, strict=True)])


def tightened_cost(correct: Sequence[bool | None], costs: Sequence[Cost], reference: Cost) -> Cost:
    """The next reference: the cheapest right episode that used a tool, if it is cheaper. Calls count first."""
    return min([(reference[0], reference[1]), *_with_tools(correct, costs)])


def _with_tools(correct: Sequence[bool | None], costs: Sequence[Cost]) -> list[Cost]:
    return sorted(
        {(calls, searches) for right, (calls, searches) in zip(correct, costs, strict=True) if right and calls}
    )
