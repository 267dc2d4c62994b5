"""Warnings from the metrics that a run is not learning as it should. Each names a config key to change."""

import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

Lines = Sequence[Mapping[str, Any]]

_WINDOW = 5  # Steps over which a metric is averaged.
_TREND = 10  # A trend compares this many first steps with as many latest steps.
_HUGE = 1e18  # The square of a larger reward nearly overflows float32.
_IDLE_BY_DESIGN = {"tuning/kept", "pairs/found"}  # Steps that log these have a warning of their own.
_NO_TEACHERS = {"loss/policy", "loss/reference_kl", "loss/entropy", "loss/mirror_kl", "loss/self_score"}


def _mean(lines: Lines, key: str) -> float:
    """The mean of a metric. It is NaN if no line has it, so that every comparison is false."""
    return statistics.fmean([line[key] for line in lines if line.get(key) is not None] or [float("nan")])


def _step_warnings(line: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    if line.get("updates/non_finite"):
        yield "overflow", "The gradient was not finite, so the update was skipped. Lower optimizer.learning_rate."
    if (largest := line.get("largest_reward") or 0) > _HUGE:
        text = f"Rewards reach a size of {largest:.3g}, so advantages or gradients may overflow and train nothing"
        yield "huge", f"{text}. Scale the rewards down, in your function or with grading.weights."
    if line.get("below_cut_off") and line.get("cut_off"):
        text = "Finished replies score below cut-off ones, which rewards never stopping. Lower rollout.cut_off_score."
        yield "stopping", text


def _window_warnings(lines: Lines, config: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    over = f"over the last {len(lines)} steps"
    if (failed := _mean(lines, "spans/failed")) > 0.5:
        yield "spans", f"{failed:.0%} of annotations gave no span {over}. Change method.annotator or method.coverage."
    if (failed := _mean(lines, "advice/failed")) > 0.5:
        text = f"{failed:.0%} of the coach's replies held no advice {over}"
        yield "advice", f"{text}. Change method.coach_prompt, raise method.coach_tokens, or set method.coach_tag=None."
    if (failed := _mean(lines, "reflection/failed")) > 0.5:
        text = f"{failed:.0%} of reflections or hints were blank or could not be read {over}"
        yield (
            "unread",
            f"{text}. Raise method.reflection_tokens or hint_tokens, or change the prompt that asks for them.",
        )
    if _mean(lines, "reflection/count") == 0:
        text = f"No completion held a reflection {over}"
        yield "unreflected", f"{text}. Show an example in method.instruction_prompt, or start with sft."
    if _mean(lines, "brevity/out_of_form") > 0 == _mean(lines, "first_accuracy"):
        yield "form", f"Every right answer lacked method.thinking_end {over}, and scored 0. Set that key to None."
    if (failed := _mean(lines, "votes/unanswered")) > 0.5:
        text = f"{failed:.0%} of replies had no answer to vote with {over}"
        yield "unanswered", f"{text}. Ask for one in \\boxed{{...}}, or set method.votes_on=whole."
    if (failed := _mean(lines, "paraphrase/failed")) > 0.5:
        yield "paraphrase", f"{failed:.0%} of paraphrases were blank or cut off {over}. Raise method.paraphrase_tokens."
    if (failed := _mean(lines, "reference/no_reasoning")) > 0.5:
        text = f"{failed:.0%} of replies were cut off or lacked method.reasoning_end {over}, and were left out"
        yield "reasoning", f"{text}. Set that key to what ends this model's reasoning."
    if _mean(lines, "tuning/kept") == 0:
        yield (
            "untuned",
            "The round kept no answer to fine-tune on. Use easier problems, or for rloop raise method.hard_below.",
        )
    if _mean(lines, "pairs/found") == 0:
        advice = "Raise rollout.group_size or rollout.temperature, since equal rewards give none."
        advice = "Set method.unusable_pairs=refuse to see why." if config.get("method.pairs") == "data" else advice
        yield "unpaired", f"No problem gave a pair {over}. {advice}"
    if (failed := _mean(lines, "judge/unread")) > 0.5:
        text = f"{failed:.0%} of the judge's replies held no verdict in method.judge_scale {over}"
        yield "judge", f"{text}. Raise method.judge_tokens, or change the prompt that asks for them."
    if (valid := _mean(lines, "proposals/valid")) < 0.1:
        text = f"Only {valid:.0%} of the proposed problems could be used {over}"
        yield "proposals", f"{text}. Raise method.proposal_tokens, or change the prompt that asks for them."
    if (lead := _mean(lines, "confidence/lead_if_right")) < 0.01:
        text = f"Right answers were only {lead:+.3f} more confident than wrong ones {over}, so the pairs may do harm"
        yield "confidence", f"{text}. Change method.confidence_over, or use another method."
    if _mean(lines, "weak/share") == 0:
        yield "strong", "No problem was weak, so none is written. Set method.counts_flat=True, or use harder ones."
    if _mean(lines, "teacher/taught") == 0:
        yield "untaught", f"No response had a teacher {over}. Give method.teacher_sees something that is at hand."
    if (gap := _mean(lines, "sampler_gap")) > 0.05 and not config.get("rollout.lag"):  # With lag the loss corrects it.
        text = f"The sampler's and the learner's log-probabilities differed by {gap:.2f} a token {over}"
        yield "gap", f"{text}, so updates are off-policy. Set engine.dtype=float32."
    fixed_length = config["rollout.min_new_tokens"] == config["rollout.max_new_tokens"]
    if (failed := _mean(lines, "env/ended_by_error")) > 0.02:
        text = f"The environment failed in {failed:.0%} of episodes {over}, which are left out"
        yield "environment", f"{text}. See `error` in the rollouts, or raise env.timeout."
    if (full := _mean(lines, "env/ended_by_tokens")) > 0.3:
        yield "episodes", f"{full:.0%} of episodes ran out of tokens {over}. Raise rollout.max_new_tokens."
    if (cut := _mean(lines, "cut_off")) > 0.3 and config.get("env.name"):
        yield "cut off", f"{cut:.0%} of episodes had an action that was cut off {over}. Raise rollout.turn_tokens."
    elif cut > 0.3 and config["rollout.cut_off"] == "wrong" and not fixed_length:
        text = f"{cut:.0%} of answers ran out of tokens {over}, and counted as wrong"
        yield "cut off", f"{text}. Raise rollout.max_new_tokens, or start with sft."
    # A distillation or imitation loss still trains on groups with equal rewards, so warn only if none is active.
    others = {key for line in lines for key in line if key.startswith("loss/")} - _NO_TEACHERS
    taught = any(line.get(key) for line in lines for key in others)
    if (flat := _mean(lines, "flat_groups")) > 0.95 and not taught:
        advice = "Raise rollout.group_size or rollout.temperature, use easier problems, or start with sft."
        if _is_solved(lines):
            advice = "These problems have little more to teach: lower steps, or give data.train harder ones."
        elif "self_reward" in lines[-1]:
            advice = "The model agrees with itself, which need not make it right. Lower steps, and read the rollouts."
        yield "flat", f"{flat:.0%} of groups had equal rewards {over}, and rewards teach nothing there. {advice}"
    elif all(
        line.get("reward") is None and not line["rows/trained"] and not line.keys() & _IDLE_BY_DESIGN for line in lines
    ):
        by_verifier = config.get("method.reward", "verifier") == "verifier"
        advice = "Check the key verifier." if by_verifier else "method.reward left every group out; read the rollouts."
        advice = "The environment fails in every episode." if config.get("env.name") else advice
        yield "unscored", f"Nothing had a score {over}. {advice}"


def _trend_warnings(first: Lines, latest: Lines) -> Iterator[tuple[str, str]]:
    before, now = _mean(first, "entropy"), _mean(latest, "entropy")
    is_rising = _mean(latest[-_WINDOW:], "reward") > _mean(latest[:_WINDOW], "reward")
    if now < before / 5 and not (is_rising or _is_solved(latest, 0.75)):
        text = f"Entropy has collapsed from {before:.3f} to {now:.3f}, so the model has stopped exploring"
        yield "entropy", f"{text}. Lower optimizer.learning_rate, or raise method.kl_weight or rollout.temperature."
    before, now = _mean(first, "length"), _mean(latest, "length")
    if abs(now - before) > max(min(now, before) / 2, 8):
        text = f"Answers have drifted from {before:.0f} to {now:.0f} tokens. Read the rollouts"
        yield "length", f"{text}; if that is unwanted, set method.aggregation=fixed_length or raise method.kl_weight."


def _accuracy_drop(history: np.ndarray) -> tuple[float, float] | None:
    """The accuracy before and now, if it has dropped while a reward rose, else None.

    Each row of `history` has a step's accuracy and rewards. The latest window is compared with the best earlier one.
    """
    if len(history) < 2 * _TREND:
        return None
    size = max(_TREND, len(history) // 4)
    sums = np.r_[0, history[:-size, 0].cumsum()]
    start = (sums[size:] - sums[:-size]).argmax()
    best, latest = history[start : start + size], history[-size:]
    (before, *paid), (now, *paid_now) = best.mean(0), latest.mean(0)
    # The best of many windows is biased upwards, so the drop has to be well beyond the noise from step to step.
    noise = np.diff(history[:, 0]).std() / size**0.5
    return (before, now) if before - now > max(0.05, 4 * noise) and np.greater(paid_now, paid).any() else None


def _failing_first(before: float, now: float) -> tuple[str, str]:
    text = f"First attempts have fallen from {before:.0%} to {now:.0%} right while the reward rose"
    advice = "Read the rollouts, and see `jaxreflect methods NAME` for the keys that make a right first answer pay."
    return "failing first", f"{text}, so the model may be failing first on purpose. {advice}"


def _collapsing(before: float, now: float) -> tuple[str, str]:
    text = f"True accuracy has fallen from {before:.0%} to {now:.0%} while the model's reward of itself rose"
    return "collapse", f"{text}, so it is growing sure of wrong answers. Lower steps, or raise method.kl_weight."


class _SelfRewardCollapse:
    """Looks for collapse under self-reward, in training accuracy and, as training may lack labels, in evaluations."""

    def __init__(self) -> None:
        self._steps: list[list[float]] = []  # The true accuracy, the reward and the agreement of each.
        self._best: Mapping[str, Any] = {}  # The best evaluation, and the steps before it.

    def __call__(self, line: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if line.get("self_reward") is not None:
            self._steps.append([_mean([line], key) for key in ("first_accuracy", "self_reward", "votes/agreement")])
            history = np.array(self._steps)
            yield from [_collapsing(*drop)] if (drop := _accuracy_drop(history[~np.isnan(history[:, 0])])) else ()
        if (now := line.get("eval/accuracy")) is None:
            return
        if not self._best or now > self._best["eval/accuracy"]:
            self._best = {**line, "steps": len(self._steps)}
        elif len(self._steps) >= self._best["steps"] + _WINDOW:
            history, start = np.array(self._steps)[:, 1:], max(self._best["steps"] - _WINDOW, 0)
            has_risen = (history[-_WINDOW:].mean(0) > history[start : start + _WINDOW].mean(0)).any()
            # With several evaluation sets there is no single confidence interval.
            if has_risen and line.get("eval/accuracy_high", now + 0.05) < self._best.get(
                "eval/accuracy_low", self._best["eval/accuracy"]
            ):
                yield _collapsing(self._best["eval/accuracy"], now)


class _JudgeGap:
    """Looks for a judge's score drawing away from the true accuracy, which is how a hacked judge shows."""

    def __init__(self) -> None:
        self._gaps: list[float] = []

    def __call__(self, line: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        score = line.get("judge/score", line.get("reward/judge"))
        if score is None or line.get("first_accuracy") is None:
            return
        self._gaps.append(score - line["first_accuracy"])
        if len(self._gaps) >= 2 * _TREND:
            before, now = statistics.fmean(self._gaps[:_TREND]), statistics.fmean(self._gaps[-_TREND:])
            # A judge that was too strict and has come to agree is no cause for alarm.
            if now - max(before, 0) > max(0.1, 4 * np.diff(self._gaps).std() / _TREND**0.5):
                text = f"The judge's score less the true accuracy has grown from {before:+.0%} to {now:+.0%}"
                yield "judge gap", f"{text}, so the policy may be learning to please it. Read the rollouts."


class _Displacement:
    """Looks for DPO's known failure, in which the margin grows while the preferred replies too become unlikely."""

    def __init__(self) -> None:
        self._chosen: list[float] = []

    def __call__(self, line: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        if not (logprob := line.get("preference/chosen_logprob")):
            return
        self._chosen.append(logprob)
        before, now = statistics.fmean(self._chosen[:_WINDOW]), statistics.fmean(self._chosen[-_WINDOW:])
        if len(self._chosen) >= 2 * _WINDOW and now < min(2 * before, before - 3):
            text = f"The preferred replies' log-probability has fallen from {before:.1f} to {now:.1f}"
            advice = "If its answers have become worse, lower optimizer.learning_rate or steps."
            yield "displacement", f"{text}, so the policy may be moving away from both sides of each pair. {advice}"


def _is_solved(lines: Lines, share: float = 0.9) -> bool:
    """Whether training is nearly solved. Self-rewards and sums of rewards do not show that, so they use accuracy."""
    is_indirect = "self_reward" in lines[-1] or sum(key.startswith("reward/") for key in lines[-1]) > 1
    return share <= _mean(lines, "first_accuracy" if is_indirect else "reward") <= 1


class Diagnostics:
    """Takes each step's metrics, and returns any new warnings. Each warning is given only once."""

    def __init__(self, config: Mapping[str, Any]) -> None:
        """`config` has dotted keys."""
        self._config = config
        self._lines: list[Mapping[str, Any]] = []  # The metrics of the first and of the latest steps.
        self._history = np.zeros((0, 2))
        self._self_reward = _SelfRewardCollapse()
        self._judge_gap = _JudgeGap()
        self._displacement = _Displacement()
        self._given: set[str] = set()

    def __call__(self, metrics: Mapping[str, Any]) -> list[str]:
        found = dict(self._self_reward(metrics))
        if "rows/trained" not in metrics:  # An evaluation without a step.
            return []
        lines = self._lines = [*self._lines, metrics]
        del lines[_TREND:-_TREND]
        found.update(_step_warnings(metrics))
        found.update(self._judge_gap(metrics))
        found.update(self._displacement(metrics))
        found.update(_window_warnings(lines[-_WINDOW:], self._config) if len(lines) >= _WINDOW else ())
        found.update(_trend_warnings(lines[:_TREND], lines[_TREND:]) if len(lines) == 2 * _TREND else ())
        pair = metrics.get("first_accuracy"), metrics.get("trained_reward")
        # A method that restores earlier weights is expected to lose accuracy.
        if None not in pair and not metrics.keys() & {"self_reward", "round", "phase"}:
            self._history = np.vstack([self._history, np.array(pair, float)])
            found.update([_failing_first(*drop)] if (drop := _accuracy_drop(self._history)) else ())
        due = [text for name, text in found.items() if name not in self._given]
        self._given.update(found)
        return due
