"""A trained extractor, which adds, updates and merges entries. The reply behind an entry is held until that is paid."""

import dataclasses
import re
from collections.abc import Sequence

from jaxreflect.engine.packing import chunks
from jaxreflect.methods import entries
from jaxreflect.methods.base import State
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, ledger, roles, store
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, hints

EXTRACTOR, EXTRACTION = "extractor", "extraction"  # The trained model, and the role of its rows.
PROMPTS = {"extract_prompt": ("memory?", "observation?"), "merge_prompt": ("memory",)}

_OPERATION = re.compile(r"^[\s*#\"]*(ADD|UPDATE)[*\"]*:[*\"]*", re.IGNORECASE | re.MULTILINE)
_REFUSAL = re.compile(r"^\W*(?i:none)\W*$|^\W*NONE\b|\bNONE\W*$")
_EXTRACT = """{verdict} {feedback}

The lesson that this attempt was shown, if any:
{memory}

Reply with "ADD:" and a new lesson for other tasks, with "UPDATE:" and a better form of that lesson, or with "NONE"."""
_MERGE = """Some lessons:
{memory}

If they say much the same, reply with "MERGED:" and one lesson that holds all of it. Otherwise reply with "NONE"."""


@dataclasses.dataclass(frozen=True)
class ExtractionOptions(store.StoreOptions, helper.HelperOptions):
    """What the extractor is asked."""

    extract_prompt: str = option(_EXTRACT, "Follows an episode. A reply that names no operation adds an entry.")
    merge_prompt: str = option(_MERGE, "Asks for one entry in place of those in {memory}.")
    merge_pattern: str = option(r"MERGED[*\"]*:[*\"]*(?P<lesson>.+)", "Reads that entry. Without a match, they stay.")
    merge_every: int = option(5, "Steps between merges; 0 for none.", low=0)
    merged: int = option(5, "The entries in one request to merge.", low=2)


def _read(reply: str, options: ExtractionOptions) -> tuple[str, str]:
    """The operation, and the text, which is empty for NONE."""
    if found := _OPERATION.search(reply):
        return found[1].upper(), helper.note_in(reply[found.end() :], options)
    return ("NONE", "") if _REFUSAL.search(reply) else ("ADD", helper.note_in(reply, options))


def extract(
    actor: Actor, state: State, attempts: Sequence[tuple[Graded, Sequence[Entry]]], options: ExtractionOptions
) -> None:
    """Lets the extractor read each scored attempt, with the entries that it was shown, and merge if that is due."""
    extractor, memory = actor.acting_as(EXTRACTOR), state[store.MEMORY]
    scored = [(attempt, shown[:1]) for attempt, shown in attempts if attempt.verdict.score is not None]
    texts = ("".join(entry["text"] for entry in shown) for _, shown in scored)
    chats = [
        helper.after(actor, it, options.extract_prompt, options, memory=text)
        for (it, _), text in zip(scored, texts, strict=True)
    ]
    written, outdated = [], set[str]()
    for (attempt, shown), sample in zip(scored, helper.samples(extractor, chats, options), strict=True):
        operation, text = _read(actor.said(sample), options)
        updated = [entry["id"] for entry in shown if operation == "UPDATE"]
        if sample and text and outdated.isdisjoint(updated):  # The first of a group's updates holds.
            written.append(store.after(actor, attempt, text))
            outdated.update(updated)
            ledger.hold(actor, state, written[-1]["id"], sample.row(role=EXTRACTION))
    actor.count("extractor/updated", len(outdated))
    if options.merge_every and (actor.step + 1) % options.merge_every == 0:
        recent = (entry for entry in memory + written if entry["step"] > actor.step + 1 - options.merge_every)
        for group, merged in _merged(extractor, state, [it for it in recent if it["id"] not in outdated], options):
            written.append(merged)
            outdated.update(entry["id"] for entry in group)
    memory[:] = [entry for entry in memory if entry["id"] not in outdated] if outdated else memory
    store.write(actor, memory, [entry for entry in written if entry["id"] not in outdated], options)
    ledger.release(state, {entry["id"] for entry in memory})


def _merged(
    extractor: Actor, state: State, due: Sequence[Entry], options: ExtractionOptions
) -> list[tuple[Sequence[Entry], Entry]]:
    """Entries that have been shown are left alone, so that their rewards still go to what earned them."""
    unused = sorted((entry for entry in due if not entry["uses"]), key=lambda entry: entry["key"])
    groups = [group for group in chunks(unused, options.merged) if len(group) > 1]
    lists = (helper.joined(extractor, [entry["text"] for entry in group], options.evidence_tokens) for group in groups)
    chats = [roles.chat_of(hints.fill(options.merge_prompt, memory=listed)) for listed in lists]
    merges = []
    for group, sample in zip(groups, helper.samples(extractor, chats, options), strict=True):
        found = re.search(options.merge_pattern, extractor.said(sample), re.DOTALL | re.IGNORECASE)
        if sample and found and (text := helper.note_in(found["lesson"], options)):
            origin = {"key": group[0]["key"], "problem": group[0]["problem"], "episode": group[0]["episode"]}
            merges.append((group, merged := entries.new_entry(text, step=extractor.step + 1, **origin)))
            ledger.hold(extractor, state, merged["id"], sample.row(role=EXTRACTION))
    extractor.count("extractor/merged", len(merges))
    return merges
