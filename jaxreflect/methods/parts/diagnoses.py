"""Diagnoses of failures, their groups, and advice for a group."""

import dataclasses
import json
import re
from collections.abc import Sequence

from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, store
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, hints

PROMPTS = {"diagnose_prompt": ("reference?", "observation?"), "advise_prompt": ("kind?", "topics?", "causes")}

_SHELF, _MOST_CAUSES = "diagnosis", 10
_DIAGNOSE = """{verdict} {feedback}
The right answer is: {reference}

Diagnose the failure in three lines.
Type: one of factual, conceptual, calculation, application
Topics: up to three broad topics, with commas between them
Cause: the kind of error, and why it happened"""
_ADVISE = """A model keeps failing at {kind} questions on {topics}, for these reasons:
{causes}

Advise it in three lines.
Warnings: the mistakes to watch for
Steps: a procedure to follow
Pointer: one short sentence on how to think about such questions"""
# A label begins a line and has a colon, perhaps in Markdown, since the same words occur in the text.
_DIAGNOSIS = (
    r"(?m)^[\W\d]*Type\**:[\s*]*(?P<kind>\w+).*?^[\W\d]*Topics\**:[\s*]*(?P<topics>[^\n]+)"
    r".*?^[\W\d]*Cause\**:[\s*]*(?P<cause>.+)"
)
_ADVICE = (
    r"(?m)^[\W\d]*Warnings\**:[\s*]*(?P<warnings>.+?)^[\W\d]*Steps\**:[\s*]*(?P<steps>.+?)"
    r"^[\W\d]*Pointer\**:[\s*]*(?P<pointer>.+)"
)


@dataclasses.dataclass(frozen=True)
class DiagnosisOptions(helper.HelperOptions):
    """How failures are diagnosed, and how advice on a group of them is asked for."""

    diagnose_prompt: str = option(_DIAGNOSE, "Follows a failed attempt. It may show the {reference}.")
    diagnosis_pattern: str = option(_DIAGNOSIS, "Reads its kind, topics and cause.")
    advise_prompt: str = option(_ADVISE, "Asks for advice on a group's {kind}, {topics} and {causes}.")
    advice_pattern: str = option(_ADVICE, "Reads its warnings, steps and pointer.")


def check_options(options: DiagnosisOptions) -> None:
    for key, groups in {"diagnosis_pattern": "kind topics cause", "advice_pattern": "warnings steps pointer"}.items():
        for group in groups.split():
            hints.check_pattern(f"method.{key}", getattr(options, key), group)


def _read(actor: Actor, replies: Sequence[str], pattern: str) -> list[dict[str, str]]:
    found = [re.search(pattern, reply, re.DOTALL | re.IGNORECASE) for reply in replies]
    actor.note("reflection/failed", *(match is None for match in found))
    return [{name: text.strip() for name, text in match.groupdict("").items()} if match else {} for match in found]


def diagnose(actor: Actor, failures: Sequence[Graded], options: DiagnosisOptions) -> list[Entry]:
    """An entry for each diagnosis that can be read."""
    prompt, found = options.diagnose_prompt, []
    chats = [helper.after(actor, it, prompt, options, reference=it.problem.answer or "(not known)") for it in failures]
    replies = helper.replies(actor, chats, options)
    for failure, read in zip(failures, _read(actor, replies, options.diagnosis_pattern), strict=True):
        if read:
            topics = sorted(topic.strip(" .*").lower() for topic in read["topics"].split(",")[:3])
            details = {"kind": read["kind"].lower(), "topics": ", ".join(topics)}
            found.append(store.after(actor, failure, read["cause"], shelf=_SHELF, details=details))
    return found


def grouped(memory: Sequence[Entry]) -> list[list[Entry]]:
    """The groups of two or more diagnoses, the largest first."""
    groups: dict[str, list[Entry]] = {}
    for entry in (entry for entry in memory if entry["shelf"] == _SHELF):
        groups.setdefault(json.dumps(dict(entry["details"]), sort_keys=True), []).append(entry)
    return sorted((group for group in groups.values() if len(group) > 1), key=lambda group: -len(group))


def advise(actor: Actor, groups: Sequence[Sequence[Entry]], options: DiagnosisOptions) -> list[dict[str, str]]:
    """The `warnings`, `steps` and `pointer` of each group for which they can be read."""

    def request(group: Sequence[Entry]) -> str:
        causes = helper.joined(actor, [entry["text"] for entry in group[:_MOST_CAUSES]], options.evidence_tokens)
        names = {name: str(group[0]["details"].get(name, "")) for name in ("kind", "topics")}
        return hints.fill(options.advise_prompt, causes=causes, **names)

    return [*filter(None, _read(actor, helper.ask(actor, map(request, groups), options), options.advice_pattern))]
