"""A search agent that is trained without a search engine. In one reply the model thinks, writes a query, writes its
results too, and at last answers. The results get no loss, so a real search can fill them in later. With `t` thoughts
and `q` queries, GRPO has

    R = r + format_weight * f,   f = min(t / 2, 1) * min(t, q + 1) / max(t, q + 1)

`f` is 0 if a tag is left open, or for more than eight thoughts. Ask for this form in `data.system`.

**Paper and code.** The paper has a format reward, and the code computes `f` and never adds it. The weight is ours.
"""

import dataclasses
import re
from collections.abc import Sequence

from jaxreflect.methods.base import Collected, Method, State
from jaxreflect.methods.grpo import GRPO
from jaxreflect.methods.parts import credit, spans
from jaxreflect.options import option, pattern
from jaxreflect.rollout import Actor, Graded, Group, grouping

_TAGS = ("think", "search", "information", "answer")


@dataclasses.dataclass(frozen=True)
class SSRL(GRPO):
    """GRPO on replies that write their own search results, which are left out of the loss."""

    paper = "arXiv 2508.10874"

    result_pattern: str = pattern("(?s)<information>.*?(?:</information>|$)", "What it matches gets no loss.")
    format_weight: float = option(0.1, "Weight of the score for alternating thoughts and queries.", low=0)
    kl_weight: float = 0.001

    def learn_from(self, actor: Actor, groups: Sequence[Group], state: State) -> Collected:
        def reward(attempt: Graded) -> float:
            text = "<think>" * actor.opens_thinking(attempt.sample.context) + attempt.sample.text
            return (attempt.verdict.score or 0) + self.format_weight * format_score(text)

        rows, credited = [], self.credit(groups, rewards=[credit.shaped(group, reward) for group in groups])
        for row, attempt in zip(grouping.flat(credited), grouping.members(groups), strict=True):
            found = spans.matches(actor.tokenizer, attempt.sample, self.result_pattern)
            results = spans.span_mask(found, len(row.tokens))
            actor.note("results/masked", *results)
            rows.append(row.replace(mask=row.mask & ~results))
        return Collected(rows, state)

    check_environment = Method.check_environment


def format_score(text: str) -> float:
    found = re.findall(f"<(/?)({'|'.join(_TAGS)})>", text)
    opened = [tag for _, tag in found[::2]]
    thoughts, queries = opened.count("think"), opened.count("search")
    if found != [(slash, tag) for tag in opened for slash in ("", "/")] or thoughts > 8:
        return 0.0
    return min(thoughts / 2, 1) * min(thoughts, queries + 1) / max(thoughts, queries + 1)
