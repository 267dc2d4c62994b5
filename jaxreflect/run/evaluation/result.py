"""The result of evaluating a model outside training, and its table."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

_TURNS = "{turns:.1f} on average; {ended_by_turns:.1%} ran out of turns, and {ended_by_tokens:.1%} of tokens"
_SECOND_ATTEMPT = {
    "accuracy": "{first_accuracy:.1%}, then {second_accuracy:.1%}, for {tokens:.1f} tokens in all",
    "mended": "{wrong_to_right:.1%} of all; {wrong_to_wrong:.1%} stayed wrong",
    "broken": "{right_to_wrong:.1%} of all; {right_to_right:.1%} stayed right",
}
_MEMORY = "{memory} entries, as {method} uses them, for {tokens:.1f} sampled tokens an answer"
_ENDPOINT = "{endpoint/requests:,} requests, for {endpoint/tokens:,} tokens with their prompts"
_VOTED = "{majority:.1%} among {majority_votes:.1f} plain answers, for {majority_tokens:.1f} tokens"
_RESAMPLED = "{until_right:.1%} with plain answers until one is right, for {until_right_tokens:.1f} tokens"


@dataclasses.dataclass(frozen=True)
class Evaluation(Mapping[str, Any]):
    """What `evaluate` returns. `print` it for a table, or index it by a metric, as in `result["accuracy"]`.

    Attributes:
      metrics: what `eval --json` prints.
      replies: a dict for each reply, with its problem's columns, `response`, `stopped`, `reward` and `correct`.
    """

    metrics: dict[str, Any]
    replies: list[dict[str, Any]] = dataclasses.field(repr=False)

    def __getitem__(self, metric: str) -> Any:
        return self.metrics[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self.metrics)

    def __len__(self) -> int:
        return len(self.metrics)

    def __str__(self) -> str:
        return table(self.metrics)


def table(metrics: Mapping[str, Any]) -> str:
    has_turns = "turns" in metrics
    lines = {
        "problems": "{problems}, graded by {verifier}",
        "samples": "{samples} at temperature {temperature:g}" if metrics["temperature"] else "{samples}, greedy",
        "accuracy": "{accuracy:.1%} (95% interval {accuracy_low:.1%} to {accuracy_high:.1%})",
        **{key: f"{{{key}:.1%}}" for key in metrics if key.startswith("pass@")},
        **({"turns": _TURNS} if has_turns else {"majority": "{majority:.1%}"}),
        **({"best of n": "{best_of_n:.1%}, by the model's own rating"} if "best_of_n" in metrics else {}),
        **({"memory": _MEMORY} if "memory" in metrics else {}),
        "length": "{length:.1f} tokens on average, {longest:.0f} at most",
        "cut off": "{cut_off:.1%} at " + ("{turn_tokens} tokens a turn" if has_turns else "{max_new_tokens} tokens"),
        "unscored": "{unscored:.1%}",
        **({"endpoint": _ENDPOINT} if "endpoint/tokens" in metrics else {}),
    }
    blocks = [_filled(lines, metrics)]
    for mode, how in {"alone": "without the verifier", "told": "told the verdict"}.items():
        if second := metrics.get(mode):
            lines = {
                **_SECOND_ATTEMPT,
                **({"majority": _VOTED} if "majority" in second else {}),
                **({"resampled": _RESAMPLED} if "until_right" in second else {}),
                **{key: f"{{{key}:.1%}}" for key in second if "@" in key},
            }
            blocks.append(f"A second attempt, {how}:\n{_filled(lines, second)}")
    return "\n\n".join(blocks)


def _filled(lines: Mapping[str, str], metrics: Mapping[str, Any]) -> str:
    return "\n".join(f"{name:<10}{line.format_map(metrics)}" for name, line in lines.items())
