"""A run's rollouts as the viewer shows them, within a budget of bytes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jaxreflect import images
from jaxreflect.model.remote import RemoteTokenizer, is_remote
from jaxreflect.model.source import open_model
from jaxreflect.model.tokenizer import Tokenizer
from jaxreflect.run.storage.directory import RunDirectory

Logged = Mapping[str, Any]  # A line of a rollouts file.

_STEPS = 24
_LONGEST_TEXT = 2000  # Of a context or feedback, in characters.
_BYTES_OF_A_TOKEN = 4  # At the least, which spares decoding what cannot fit.


class Episodes(NamedTuple):
    groups: list[dict[str, Any]]  # Each has a step, a prompt, cards, and chains of the cards' indices.
    left_out: str


def embedded(value: Any) -> str:
    """JSON that cannot end the script element that holds it."""
    return json.dumps(value, separators=(",", ":"), allow_nan=False).replace("<", "\\u003c")


def load_episodes(run: RunDirectory, budget: int) -> Episodes:
    """Evenly spaced steps, and of each the first problems that fit. Nothing is picked by outcome."""
    run.adopt_images()
    steps = run.rollout_steps("train")
    chosen = [steps[index] for index in np.linspace(0, len(steps) - 1, min(len(steps), _STEPS)).round().astype(int)]
    is_local = not is_remote((run.stored() or {})["model"]["name"])
    tokenizer = open_model(str(run.model)).tokenizer() if is_local else RemoteTokenizer()
    groups, room, shown, logged = [], 0, 0, 0
    for step in chosen:
        room += budget // len(chosen)  # What a step cannot use goes to the next.
        rows = run.read_rollouts("train", step)
        logged += len(rows)
        for chains in _chains(rows):
            # A group of long replies loses members until it fits.
            while chains and (group := _group(step, chains, rows, tokenizer, room)) is None:
                chains = chains[: len(chains) // 2]
            if not chains or group is None:
                break
            groups.append(group)
            room, shown = room - len(embedded(group)), shown + len(group["cards"])
    parts = [f"{len(steps) - len(chosen)} of {len(steps)} steps"] * (len(chosen) < len(steps))
    parts += [f"{logged - shown:,} of the {logged:,} replies in the steps shown"] * (shown < logged)
    return Episodes(groups, ", and ".join(parts))


def _chains(rows: Sequence[Logged]) -> Iterator[list[list[int]]]:
    """For each group, the rows that lead from a first attempt to each reply that nothing follows."""
    index_of = {row["sample"]: index for index, row in reversed(list(enumerate(rows))) if row.get("sample") is not None}
    parents = {index: index_of[row["follows"]] for index, row in enumerate(rows) if row.get("follows") in index_of}
    followed, groups = set(parents.values()), dict[str, list[list[int]]]()
    for index in (place for place in range(len(rows)) if place not in followed):
        chain = [index]
        while chain[0] in parents and parents[chain[0]] not in chain:
            chain.insert(0, parents[chain[0]])
        groups.setdefault(repr((rows[chain[0]]["group"], rows[chain[0]].get("problem"))), []).append(chain)
    yield from groups.values()


def _group(
    step: int, chains: Sequence[Sequence[int]], rows: Sequence[Logged], tokenizer: Tokenizer, room: int
) -> dict[str, Any] | None:
    """None if it needs more than `room`."""
    first = rows[chains[0][0]]
    before = {index: chain[place - 1] if place else None for chain in chains for place, index in enumerate(chain)}
    if sum(len(rows[index]["tokens"]) for index in before) * _BYTES_OF_A_TOKEN > room:
        return None
    cards, places = [], {index: place for place, index in enumerate(before)}
    for index, parent in before.items():
        earlier = (
            rows[parent]["context"] + tokenizer.decode(rows[parent]["tokens"], special=True)
            if parent is not None
            else first["context"]
        )
        cards.append(_card(rows[index], earlier, tokenizer))
    group = {"step": step, "problem": _cut(str(first.get("problem", ""))), "prompt": _cut(first["context"])}
    group |= {"cards": cards, "chains": [[places[index] for index in chain] for chain in chains]}
    return group if len(embedded(group)) <= room else None


def _card(row: Logged, earlier: str, tokenizer: Tokenizer) -> dict[str, Any]:
    def rounded(value: Any) -> Any:
        return [rounded(item) for item in value] if isinstance(value, list) else value and round(value, 3)

    card = {
        key: row.get(key)
        for key in ("role", "reward", "correct", "stopped", "spans", "turns", "turn", "pivot", "ended")
    }
    card |= {
        "asked": _cut(row["context"].removeprefix(earlier)),
        "feedback": _cut(str(row.get("error") or row.get("feedback") or "")),
        "teachers": {name: _cut(text) for name, text in row["contexts"].items()},
        "tokens": _pieces(tokenizer, row["tokens"]),
        "advantages": rounded(row["advantages"]),
        "mask": rounded(row["mask"]),
        **{key: {name: rounded(values) for name, values in row.get(key, {}).items()} for key in ("weights", "gaps")},
    }
    return {key: value for key, value in card.items() if value not in (None, "", {})}


def _cut(text: str) -> str:
    """Its end, after the images in what is left out."""
    if len(text) <= _LONGEST_TEXT:
        return text
    start = images.cut(text, len(text) - _LONGEST_TEXT)
    tags = "".join(map(images.tag, dict.fromkeys(images.keys_in(start))))
    return f"[{len(start):,} characters left out] {tags}{text[len(start) :]}"


def _pieces(tokenizer: Tokenizer, tokens: Sequence[int]) -> list[str]:
    """The text that each token adds. A character of several tokens belongs to the last."""
    pieces, start, done = [], 0, 0
    for end in range(1, len(tokens) + 1):
        # With the piece before, because a SentencePiece token on its own loses its leading space.
        before, text = (tokenizer.decode(tokens[start:stop], special=True) for stop in (done, end))
        if text.endswith("\ufffd") and end - done < 4 and end < len(tokens):
            pieces.append("")
        else:
            pieces.append(text[len(before) :])
            start, done = done, end
    return pieces
