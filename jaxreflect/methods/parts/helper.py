"""The helper, which writes and rewrites notes: the policy, another model, an endpoint or a function."""

import dataclasses
import re
from collections.abc import Iterable, Sequence
from typing import Any

from jaxreflect import images, plugins
from jaxreflect.errors import refuse
from jaxreflect.methods.parts import prompts, roles, transcripts
from jaxreflect.model.tokenizer import Messages
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Problem, Sample, hints
from jaxreflect.rollout.episodes import episode_of
from jaxreflect.tasks.graders.reply import tagged


@dataclasses.dataclass(frozen=True)
class HelperOptions(prompts.VerdictOptions):
    """Who writes notes, and how much text a prompt is given."""

    helper_model: str | None = option(None, "Any local model, or endpoint:NAME. Default: the policy.")
    helper_function: str | None = option(None, "In place of a model: file.py:function from a chat to its reply.")
    helper_tokens: int = option(512, "The helper's longest reply. One that is cut off is not used.", low=1)
    helper_temperature: float | None = option(None, "The helper's temperature. Default: the policy's.", low=0)
    helper_template_options: dict[str, Any] = roles.template_options("helper")
    note_tag: str = option("note", 'The tags around a note. It needs them if its prompt says "<note> and </note>".')
    note_tokens: int = option(
        2048, "The most tokens of notes in a prompt. A note that does not fit is left out.", low=1
    )
    evidence_tokens: int = option(4096, "The most tokens of attempts or entries that the helper reads at once.", low=1)


def check_options(options: HelperOptions) -> None:
    function = options.helper_function
    faults = {
        "Set method.helper_model or method.helper_function, and not both.": function and options.helper_model,
        f"method.helper_function must be file.py:function, not {function!r}.": function
        and not plugins.is_plugin(function),
    }
    refuse(faults)


def samples(actor: Actor, chats: Sequence[Messages], options: HelperOptions) -> list[Sample | None]:
    """The reply of `actor` itself to each chat. It is None where there was no room for it, or it was cut off."""
    if not chats:
        return []
    asked, tokens = actor.with_template_options(options.helper_template_options), options.helper_tokens
    settings = {} if options.helper_temperature is None else {"temperature": options.helper_temperature}
    with actor.timed("helper"):
        written = asked.ask([*map(asked.prompt, chats)], tokens, **settings)
    roles.warn_of_thinking(asked, filter(None, written), "helper", tokens, "method.helper_template_options")
    finished = [sample if sample and sample.stopped else None for sample in written]
    actor.note("helper/unfinished", *(sample is None for sample in finished))
    return finished


def note_in(reply: str, options: HelperOptions, needs_tag: bool = False) -> str:
    return (tagged(reply, options.note_tag) or ["" if needs_tag else reply])[-1].strip()


def replies(actor: Actor, chats: Sequence[Messages], options: HelperOptions) -> list[str]:
    """The note in the helper's reply to each chat, which may be empty."""
    if spec := options.helper_function:
        with plugins.blame_plugin(spec):
            texts = actor.once(lambda: [str(plugins.load_object(spec)(chat) or "") for chat in chats])
        return [note_in(text, options) for text in texts]
    helper = actor.other(options.helper_model) if options.helper_model and chats else actor
    # Or "I cannot help with that" would become the note.
    need_tags = [f"<{options.note_tag}> and </{options.note_tag}>" in chat[-1]["content"] for chat in chats]
    written = zip(samples(helper, chats, options), need_tags, strict=True)
    notes = [note_in(helper.said(sample), options, needs_tag) for sample, needs_tag in written]
    actor.note("helper/empty", *(not note for note in notes))
    return notes


def ask(actor: Actor, requests: Iterable[str], options: HelperOptions) -> list[str]:
    return replies(actor, [*map(roles.chat_of, requests)], options)


def after(
    actor: Actor, attempt: Graded, prompt: str, options: HelperOptions, blind: bool = False, **fields: str
) -> Messages:
    """The attempt's chat, followed by `prompt`. If `blind`, its {verdict} and {feedback} are empty.

    {observation} is what followed an episode's last action. If that ended it, it may be a verdict, so `blind` hides it.
    """
    turns, seen = transcripts.turns_of(attempt), ""
    if turns and not (blind and episode_of(attempt).end == "done"):
        seen = hints.shortened(turns[-1].outcome, options.feedback_characters)
    request = prompts.request(prompt, attempt.problem if blind else attempt, options, observation=seen, **fields)
    return [*transcripts.chat_of(actor, attempt), *roles.chat_of(request)]


def about(actor: Actor, attempts: Iterable[Graded], prompt: str, options: HelperOptions) -> list[str]:
    return replies(actor, [after(actor, attempt, prompt, options) for attempt in attempts], options)


def fitting(actor: Actor, texts: Sequence[str], tokens: int) -> list[int]:
    """The places of the texts that fit into `tokens` together, the earlier first, but for blanks and repeats."""
    kept: dict[str, int] = {}
    for place, text in enumerate(texts):
        if text and text not in kept and (needed := len(actor.tokenizer.words(text)) + 1) <= tokens:
            kept[text], tokens = place, tokens - needed
    return list(kept.values())


def joined(actor: Actor, texts: Sequence[str], tokens: int) -> str:
    """Those that fit, a line each, or a paragraph each if any has several lines."""
    kept = [texts[place] for place in fitting(actor, texts, tokens)]
    return ("\n\n" if any("\n" in text for text in kept) else "\n").join(kept)


def shortened(actor: Actor, text: str, tokens: int) -> str:
    """With as much of its middle left out as is needed, since an attempt's end says how it went."""
    kept, half = text, len(text) // 2
    while (needed := len(actor.tokenizer.words(kept))) > tokens and kept:
        half = half * max(tokens, 0) // (needed + 1)
        kept = f"{images.cut(text, half)} [...] {text[len(images.cut(text, len(text) - half)) :]}" if half else ""
    return kept


def room_for_notes(actor: Actor, problem: Problem, prompt: str, options: HelperOptions) -> int:
    """`note_tokens`, or less where the model's window leaves less."""
    spare = actor.room(actor.prompt(problem)) - actor.rollout.max_new_tokens - hints.size(prompt)
    return min(options.note_tokens, spare)


def note(actor: Actor, problem: Problem, prompt: str, texts: Sequence[str], options: HelperOptions) -> str:
    """`prompt` with these texts as {memory}. It is empty if none fits, so that the problem's prompt stays as it is."""
    shown = any(texts) and joined(actor, texts, room_for_notes(actor, problem, prompt, options))
    return prompts.request(prompt, problem, options, memory=shown) if shown else ""


def numbers_in(reply: str, allowed: Iterable[int]) -> list[int]:
    """Those of `allowed` that a reply names, in its order. The places in a list such as "1. Note 7" are not names."""
    unlisted = re.sub(r"(?m)^\W*\d+[.)] +(?=\W*(?:[A-Za-z]+ )?\W*\d)", "", reply)
    named, known = dict.fromkeys(map(int, re.findall(r"\b\d{1,6}\b", unlisted))), set(allowed)
    return [number for number in named if number in known]
