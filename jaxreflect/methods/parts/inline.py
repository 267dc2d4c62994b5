"""Completions that hold an answer, a reflection and another answer. Each answer is graded on its own, afterwards."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect.errors import UserError
from jaxreflect.methods.parts import prompts
from jaxreflect.methods.parts.retry_metrics import retry_metrics
from jaxreflect.methods.parts.spans import marked_tokens
from jaxreflect.model.tokenizer import started_words
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Sample, grouping, hints
from jaxreflect.tasks.problem import Mark

_INSTRUCTION = """Give a whole answer. Then check it between <reflection> and </reflection>, and give a whole answer \
again, mended if it needs to be."""
_THINKING = re.compile(r"<think>.*?(?:</think>|\Z)", re.DOTALL)


@dataclasses.dataclass(frozen=True)
class InlineOptions:
    """The form of a completion that revises itself. `rollout.max_new_tokens` has to hold all of its answers."""

    instruction_prompt: str = option(_INSTRUCTION, "The note that asks for this form.")
    reflection_tag: str = option("reflection", "A reflection stands between these tags.")


class Revised(NamedTuple):
    """One completion."""

    sample: Sample
    answers: Group  # All that stands outside its reflections, in parts.
    reflections: list[bool]  # Whether each was closed, and is not blank.
    ended: bool

    @property
    def formatted(self) -> bool:
        """Whether it ended, after at least two answers of which none is blank."""
        return self.ended and len(self.answers.samples) > 1 and all(answer.text for answer in self.answers.samples)

    @property
    def reflected(self) -> bool:
        return bool(self.reflections) and all(self.reflections)


def check_options(options: InlineOptions) -> None:
    prompts.check_options({"instruction_prompt": ()}, options)
    if not re.fullmatch(r"[\w-]+", options.reflection_tag):
        raise UserError(f"method.reflection_tag must be a word without brackets, not {options.reflection_tag!r}.")


def attempt(
    actor: Actor, problems: Sequence[Problem], options: InlineOptions, ends_in_check: bool = False
) -> list[list[Revised]]:
    """A group of completions for each problem, with every answer in them graded.

    With `ends_in_check`, the blank after a last reflection is no answer.
    """
    groups = _complete(actor, problems, actor.rollout.group_size, options)
    samples = grouping.flat(groups)
    answers, reflections = zip(
        *(_parts(actor, it, options.reflection_tag, ends_in_check) for it in samples), strict=True
    )
    graded = actor.verify([problem for problem, group in zip(problems, groups, strict=True) for _ in group], answers)
    return grouping.split(map(Revised, samples, graded, reflections, map(actor.is_graded, samples)), groups)


def as_group(completions: Sequence[Revised]) -> Group:
    """The whole completions, each with the verdict on its last answer."""
    verdicts = [completion.answers.verdicts[-1] for completion in completions]
    return Group(completions[0].answers.problem, [completion.sample for completion in completions], verdicts)


def metrics(completions: Sequence[Revised]) -> dict[str, float | None]:
    """The rows have the shaped reward, and these metrics are about the verifier's."""
    first, last = ([completion.answers.members[place] for completion in completions] for place in (0, -1))
    rates = retry_metrics(len(completions), first, last)
    scores = [answer.verdict.score for answer in last if answer.verdict.score is not None]
    return {
        **rates,
        "retry/fired": float(np.mean([completion.formatted and completion.reflected for completion in completions])),
        "reflection/count": float(np.mean([len(completion.reflections) for completion in completions])),
        "reward": float(np.mean(scores)) if scores else None,
        "below_cut_off": 0,
        "first_accuracy": rates.get("retry/first_accuracy"),
    }


def two_answers(
    actor: Actor, problems: Sequence[Problem], options: InlineOptions, ends_in_check: bool = False
) -> list[tuple[Sample, Sample]]:
    """At inference, the first and the last answer of one completion for each problem."""
    parts = [
        _parts(actor, it, options.reflection_tag, ends_in_check) for [it] in _complete(actor, problems, 1, options)
    ]
    return [(answers[0], answers[-1]) for answers, _ in parts]


def _complete(actor: Actor, problems: Sequence[Problem], n: int, options: InlineOptions) -> list[list[Sample]]:
    notes = [prompts.request(options.instruction_prompt, problem, options) for problem in problems]
    return actor.sample([actor.prompt(noted) for noted in map(hints.with_note, problems, notes)], n)


def _parts(actor: Actor, sample: Sample, tag: str, ends_in_check: bool) -> tuple[list[Sample], list[bool]]:
    # Tags count only outside its thinking, where a model may well speak of them.
    text, opened = sample.text, "<think>" * actor.opens_thinking(sample.context)
    outside = _THINKING.sub(lambda match: "." * len(match[0]), opened + text)[len(opened) :]
    found = list(re.finditer(rf"<{tag}>(?:(.*?)</{tag}>|.*)", outside, re.DOTALL))
    bounds = zip([0, *(match.end() for match in found)], [*(match.start() for match in found), len(text)], strict=True)
    answers = []
    for index, (start, end) in enumerate(bounds):
        span = marked_tokens(actor.tokenizer, sample.tokens, Mark(start, end, ""))
        fields: dict[str, Any] = {"text": text[start:end].strip(), "tokens": sample.tokens[span.start : span.end]}
        if index:  # Only the first answer follows started words, or a thought that the template has opened.
            fields["context"] = sample.context + sample.tokens[: span.start]
        elif started_words(sample.context):
            fields["text"] = text[:end].rstrip()
        answers.append(dataclasses.replace(sample, stopped=sample.stopped or index < len(found), **fields))
    if ends_in_check and found and not answers[-1].text:
        answers.pop()
    return answers, [bool((match[1] or "").strip()) for match in found]
