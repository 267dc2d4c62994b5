"""From the verdicts of a verifier's parts to one: their names, their weighted sum, and which of them means right."""

import collections
import logging
import math
import re
from collections.abc import Mapping, Sequence

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.graders import GRADERS
from jaxreflect.tasks.problem import Verdict
from jaxreflect.tasks.verifiers.config import JUDGE, GradingConfig

logger = logging.getLogger(__name__)

SUM = "sum"
_ACCURACY = "acc"  # The key under which verl's functions say whether the answer is right.


def short_names(entries: Sequence[str]) -> list[str]:
    """A name for each entry of a verifier: its function's, with the module's or a number where two would be equal."""
    words = [re.findall(r"[\w-]+", entry.replace(".py:", ":").replace("<locals>", "")) for entry in entries]
    clashing = {parts[-1] for parts in words for other in words if parts[-1] == other[-1] and parts[-2:] != other[-2:]}
    counts: collections.Counter[str] = collections.Counter()
    names = []
    for parts in words:
        name = ".".join(parts[-2:]) if parts[-1] in clashing else parts[-1]
        counts[name] += 1
        names.append(name if counts[name] == 1 else f"{name}.{counts[name]}")
    return names


class Scoring:
    """Combines a row's verdicts.

    Args:
      entries: for each part, its built-in name, or where its function comes from.
      weights: of each part in the sum.
      config: gives `success` and `decided_by`.
    """

    def __init__(self, entries: Sequence[str], weights: Sequence[float], config: GradingConfig) -> None:
        self._entries, self._names, self._weights = entries, short_names(entries), weights
        self.success = config.success
        # The reward that says what is right, or None for the sum.
        self._decider = self._chosen(config.decided_by) if config.decided_by else self._by_default()
        deciding = dict(zip(self._names, entries, strict=True)).get(self._decider or "")
        if deciding in GRADERS and self.success > 1:
            raise UserError(
                f"No reply could be right: {deciding} decides and gives at most 1, but grading.success is "
                f"{self.success:g}. Unset that, or set grading.decided_by={SUM}."
            )
        self._awaits_key = self._decider not in (None, *self._names)
        self._is_watching = not config.decided_by and self._decider is None
        self._lowest_right, self._highest = math.inf, -math.inf

    def combine(self, verdicts: Sequence[Verdict]) -> Verdict:
        pairs = zip(self._weights, verdicts, strict=True)
        terms = [weight * verdict.score for weight, verdict in pairs if verdict.score is not None]
        score, rewards = sum(terms) if terms else None, self._rewards(verdicts)
        answers = (verdict.answer for verdict in self._deciding_first(verdicts) if verdict.answer is not None)
        return Verdict(
            score,
            feedback="\n".join(verdict.feedback for verdict in verdicts if verdict.feedback),
            answer=next(answers, None),
            success=self._threshold(score, rewards),
            marks=tuple(mark for verdict in verdicts for mark in verdict.marks),
            rewards=rewards,
        )

    def review(self, verdicts: Sequence[Verdict]) -> None:
        """Finds the mistakes that show only in a function's results, given a batch's combined verdicts."""
        if self._awaits_key and (returned := {name for verdict in verdicts for name in verdict.rewards}):
            assert self._decider is not None
            if self._decider in returned:
                self._awaits_key = False
            elif len(self._names) == 1 or self._decider.partition("/")[0] in returned:
                hint = "A key that decides must be a number or a bool, in the result for every reply."
                raise unknown("grading.decided_by", self._decider, returned, hint)
        if self._is_watching and (doubt := self._against_accuracy(verdicts) or self._against_scores(verdicts)):
            self._is_watching = False
            logger.warning("%s", doubt)

    def _against_accuracy(self, verdicts: Sequence[Verdict]) -> str | None:
        told = (verdict for verdict in verdicts if verdict.score is not None and _ACCURACY in verdict.rewards)
        if len(self._names) > 1 or all(verdict.correct == (verdict.rewards[_ACCURACY] >= 1) for verdict in told):
            return None
        return (
            f"A reply counts as right if {self._entries[0]} gives it a score of {self.success:g} or more, but its key "
            f"{_ACCURACY!r} disagrees with that. Set grading.decided_by={_ACCURACY}, or grading.decided_by={SUM} to "
            "keep to the score."
        )

    def _against_scores(self, verdicts: Sequence[Verdict]) -> str | None:
        """One function may add a reward for form to one for the answer, too. Then half of the best score is right."""
        right = [verdict.score for verdict in verdicts if verdict.score is not None and verdict.correct]
        self._lowest_right, self._highest = min([self._lowest_right, *right]), max([self._highest, *right])
        if self.success != 1 or self._highest < 2 * self._lowest_right:
            return None
        return (
            f"grading.success (1) is below the scores seen, which reach {self._highest:g}, so a reply that scores "
            f"{self._lowest_right:g} counts as right too. If it is not, raise grading.success, or name the reward that "
            "checks the answer in grading.decided_by."
        )

    def _rewards(self, verdicts: Sequence[Verdict]) -> dict[str, float]:
        rewards: dict[str, float] = {}
        for name, verdict in zip(self._names, verdicts, strict=True):
            rewards |= {self._key_name(name, key): value for key, value in verdict.rewards.items()}
            rewards |= {} if verdict.score is None else {name: verdict.score}
        return rewards

    def _key_name(self, name: str, key: str) -> str:
        return key if len(self._names) == 1 and key != name else f"{name}/{key}"

    def _deciding_first(self, verdicts: Sequence[Verdict]) -> list[Verdict]:
        """A vote is on the answer that the deciding reward found."""
        deciding = (self._decider or "").partition("/")[0]
        return [verdict for name, verdict in zip(self._names, verdicts, strict=True) if name == deciding] + [*verdicts]

    def _threshold(self, score: float | None, rewards: Mapping[str, float]) -> float:
        """A threshold that the score is below, at or above, just as the deciding reward is to `grading.success`."""
        if self._decider is None or score is None:
            return self.success
        value = rewards.get(self._decider, -math.inf)
        return math.inf if value < self.success else score if value == self.success else -math.inf

    def _chosen(self, wanted: str) -> str | None:
        for entry, name in zip(self._entries, self._names, strict=True):
            for spelling in (name, entry, entry.removesuffix(":compute_score").removesuffix("()")):
                if wanted == spelling:
                    return name
                if wanted.startswith(f"{spelling}/") and _is_function(entry):
                    return self._key_name(name, wanted.removeprefix(f"{spelling}/"))
        if wanted == SUM:
            return None
        if len(self._entries) == 1 and _is_function(self._entries[0]):
            return wanted  # One of its further keys.
        hint = "A further key in a function's result is NAME/KEY." if any(map(_is_function, self._entries)) else ""
        raise unknown("grading.decided_by", wanted, [*self._names, SUM], hint)

    def _by_default(self) -> str | None:
        scoring = [(entry, name) for entry, name in zip(self._entries, self._names, strict=True) if entry != "unscored"]
        built_in = [name for entry, name in scoring if entry in GRADERS]
        is_plain = tuple(self._weights) == (1,)  # The score is then the reward's own value.
        if len(built_in) == 1 and not is_plain and 0 < self.success <= 1:  # Another threshold is meant for the sum.
            return built_in[0]
        if len(scoring) < 2:
            return None
        logger.warning(
            f"A reply counts as right if the sum of {len(scoring)} rewards reaches grading.success "
            f"({self.success:g}), which a wrong answer in good form may do. Set grading.decided_by to the reward that "
            f"checks the answer ({', '.join(name for _, name in scoring)}), or to {SUM} if the sum is what you mean."
        )
        return None


def _is_function(entry: str) -> bool:
    return entry not in GRADERS and entry != JUDGE
