"""Signs in the metrics that a run is not learning what it should."""

import collections
from collections.abc import Iterator, Mapping
from typing import Any

_PATIENCE = 5


def _symptoms(metrics: Mapping[str, Any]) -> Iterator[tuple[int, str]]:
    """Each present symptom: for how many steps in a row it must last, and what to tell the user."""
    if metrics["updates/non_finite"]:
        yield 1, "The gradient was not finite, so the update was skipped."
    if metrics["below_cut_off"] and metrics["cut_off"]:
        yield 1, "Finished replies score below cut-off ones, which rewards never stopping. Lower rollout.cut_off_score."
    if metrics.get("spans/failed") == 1:
        yield _PATIENCE, "No response has had a span for several steps. Change method.annotator or method.coverage."
    # A teacher can make up for flat groups, so they matter only while none is at work.
    if not metrics["rows/trained"] or (metrics["flat_groups"] == 1 and not any(key.endswith("/kl") for key in metrics)):
        if metrics["reward"] is None:
            advice = "Nothing has a score: check the verifier."
        elif metrics["reward"] >= 1:
            advice = "These problems have no more to teach."
        elif (metrics["cut_off"] or 0) > 0.5:
            advice = "Most replies were cut off: raise rollout.max_new_tokens, or start with sft."
        else:
            advice = "Raise rollout.group_size or rollout.temperature, use easier problems, or start with sft."
        yield _PATIENCE, f"No group has had differing rewards for {_PATIENCE} steps, so rewards teach nothing. {advice}"


class Watch:
    """Given each step's metrics, returns the warnings that are due. Each is given once."""

    def __init__(self) -> None:
        self._streaks: Mapping[str, int] = collections.Counter()
        self._given: set[str] = set()

    def __call__(self, metrics: Mapping[str, Any]) -> list[str]:
        present = {text: patience for patience, text in _symptoms(metrics)}
        self._streaks = collections.Counter({text: self._streaks[text] + 1 for text in present})
        due = [text for text in present if self._streaks[text] >= present[text] and text not in self._given]
        self._given.update(due)
        return due
