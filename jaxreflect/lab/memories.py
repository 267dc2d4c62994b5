"""The report's section on what runs have remembered. All text from a run is escaped here."""

import difflib
import html
import json
import re
from collections.abc import Sequence

from jaxreflect.errors import UserError
from jaxreflect.lab.records import Arm
from jaxreflect.methods.entries import FILE, Entry
from jaxreflect.run import stored_memory
from jaxreflect.run.storage.addresses import find_run

_MOST_ENTRIES = 1000  # Of all runs together.
_LONGEST = 4000  # Of a text, in characters.
_HEADER = "Step", "Entry", "Kind", "Score", "Uses", "Right"


def section(arms: Sequence[Arm]) -> tuple[str, list[str]]:
    """The newest memory of each arm's first seed whose run directory is at hand. Also what that leaves out."""
    found, notes = {}, []
    for arm in arms:
        runs = ((record.seed, find_run(record.run)) for record in arm.records if record.run)
        for seed, address in [(seed, address) for seed, address in runs if address][:1]:
            try:
                remembered = stored_memory.of_checkpoint(address)
            except UserError as error:  # A damaged checkpoint must not cost the curves.
                notes.append(f"The memory of {arm.name}: {error}")
                continue
            if remembered and remembered.memory:
                found[f"{arm.name}, seed {seed}"] = remembered.memory
    if not found:
        return "", notes
    most = max(_MOST_ENTRIES // len(found), 1)
    notes += [f"All but {most} of the {len(it):,} entries of {name}." for name, it in found.items() if len(it) > most]
    about = (
        f'<p class="note">Uses and Right count the training attempts that were shown an entry. Each run has all its '
        f"entries in {FILE}, which you can edit and give to eval as --memory.</p>"
    )
    tables = "".join(_table(name, memory, most, len(found) == 1) for name, memory in found.items())
    return f'<section id="memory"><h2>Memory</h2>{about}{tables}</section>', notes


def _table(name: str, memory: Sequence[Entry], most: int, is_open: bool) -> str:
    """In the order of their writing. If they are too many, the most used ones are shown, and of those the latest."""
    texts = {entry["id"]: entry["text"] for entry in memory}
    shown = sorted(sorted(range(len(memory)), key=lambda place: (memory[place]["uses"], place))[-most:])
    rows = "".join(_row(memory[place], texts.get(str(memory[place]["details"].get("parent")))) for place in shown)
    header = "".join(f"<th>{title}</th>" for title in _HEADER)
    return (
        f"<details{' open' * is_open}><summary>{html.escape(name)}: {len(memory):,} entries</summary>"
        f'<div class="entries"><table><thead><tr>{header}</tr></thead><tbody>{rows}</tbody></table></div></details>'
    )


def _row(entry: Entry, parent: str | None) -> str:
    details = {key: value for key, value in entry["details"].items() if key not in ("parent", "status")}
    more = {
        f"Written after {entry['problem'] or 'this episode'}": entry["episode"],
        "Found by": "" if entry["key"] == entry["text"] else entry["key"],
        "Details": json.dumps(details, ensure_ascii=False) if details else "",
    }
    text = _escaped(entry["text"]) if parent is None else _changes(parent, entry["text"])
    folded = "".join(
        f'<details><summary>{_escaped(title)}</summary><div class="text context">{_escaped(body)}</div></details>'
        for title, body in more.items()
        if body
    )
    cells = [
        str(entry["step"]),
        f'<div class="text">{text or "(empty)"}</div>{folded}',
        _escaped(", ".join(map(str, filter(None, [entry["shelf"], entry["details"].get("status")])))),
        "" if entry["score"] is None else f"{entry['score']:.3g}",
        str(entry["uses"]),
        f"{entry['successes'] / entry['uses']:.0%}" if entry["uses"] else "",
    ]
    return "<tr>" + "".join(f"<td>{cell}</td>" for cell in cells) + "</tr>"


def _escaped(text: str) -> str:
    return html.escape(text[:_LONGEST]) + " [...]" * (len(text) > _LONGEST)


def _changes(old: str, new: str) -> str:
    """`new`, with the words that it adds to `old` and those that it drops marked."""
    before, after = (re.findall(r"\w+|\W", text[:_LONGEST]) for text in (old, new))
    parts = []
    for kind, start, end, new_start, new_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        dropped, added = html.escape("".join(before[start:end])), html.escape("".join(after[new_start:new_end]))
        marked = f"<del>{dropped}</del>" * bool(dropped) + f"<ins>{added}</ins>" * bool(added)
        parts.append(added if kind == "equal" else marked)
    return "".join(parts) + " [...]" * (len(new) > _LONGEST)
