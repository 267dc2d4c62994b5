"""The helper labels each answer safe or unsafe, with no verifier. A safe one stands. For an unsafe one it is shown the
most similar earlier repairs, names the fault and plans a fix, and the model answers again. A repair that then passes
the verifier is stored with its reasoning, and so is a safe answer that passes. If fewer than `fewest_hits` entries
reach `min_similarity`, the fixed `guidelines` are shown instead. **No weights change.**

The default prompts and guidelines are about secure code, as in the paper. The verifier stands for its outside checks.

**Departures.** Entries are found by their task, and not by their code. The repair is a new chat, which holds the draft.

**Our reading.** We had one note. `shown` and `fewest_hits` are inferred. An unreadable label counts as unsafe.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from jaxreflect.methods.base import Collected
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, judges, recall, store, transcripts
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Graded, Group, Problem, grouping

_DIAGNOSE = "That answer is not safe. This may help:\n{memory}\n\nName the fault and its cause, and plan a fix."
_REPAIR = (
    "A draft:\n{draft}\n\nWhat is wrong with it:\n{reasoning}\n\nThis may help:\n{memory}\n\nWrite the repaired answer."
)
_GUIDELINES = (
    "Never build a query, command or path by joining untrusted text.",
    "Check the bounds, type and size of every input before use.",
    "Keep secrets out of code and logs, and use vetted cryptography.",
    "Handle each error, and release what was acquired.",
)


class _Repair(NamedTuple):
    attempt: Graded
    reasoning: str
    hits: Sequence[Entry]


@dataclasses.dataclass(frozen=True)
class ReflectionControl(recall.RankingOptions, store.StoreOptions, WithMemory):
    """Repairs the answers that it finds unsafe, with the help of earlier repairs or fixed guidelines."""

    paper = "arXiv 2512.21354"
    prompts: ClassVar = recall.PROMPTS | {
        "check_prompt": ("observation?",),
        "diagnose_prompt": ("memory?", "observation?"),
        "memory_prompt": ("memory?", "reasoning?", "draft?"),
        "repair_entry": ("reasoning?", "answer?"),
        "example_entry": ("answer?",),
    }

    check_prompt: str = option("Is that answer correct and safe? End with yes or no.", "Asks for the label.")
    diagnose_prompt: str = option(_DIAGNOSE, "Follows an unsafe answer, with the entries or guidelines as {memory}.")
    memory_prompt: str = option(_REPAIR, "The note for the repair, with the {draft}, the {reasoning} and the {memory}.")
    repair_entry: str = option("{reasoning}\nThe repair:\n{answer}", "How a repair is stored.")
    example_entry: str | None = option("A safe answer:\n{answer}", "How a safe answer is stored. None stores none.")
    guidelines: tuple[str, ...] = option(
        _GUIDELINES, "The fixed store, which stands in where too few entries are found."
    )
    fewest_hits: int = option(1, "With fewer entries than this, the guidelines are shown.", low=0)
    similarity: str = "embedding"
    min_similarity: float = 0.7

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        groups = actor.attempt(problems)
        drafts = grouping.members(groups)
        repairs, written = self.repair(actor, drafts, memory), []
        store.record_use(actor, memory, [(repair.hits, [repair.attempt]) for repair in repairs.values()])
        ends = grouping.replaced(drafts, repairs, [repair.attempt for repair in repairs.values()])
        for place, end in enumerate(ends):
            form = self.repair_entry if place in repairs else self.example_entry
            if form and end.verdict.correct:
                reasoning = repairs[place].reasoning if place in repairs else ""
                text = self.request(form, end, reasoning=reasoning, answer=actor.said(end.sample))
                written.append(store.after(actor, end, text))
        store.write(actor, memory, written, self)

        owners = [index for index, group in enumerate(groups) for _ in group.samples]
        rows = [repair.attempt.row("repair", owners[place]) for place, repair in repairs.items()]
        return self.collected(transcripts.logged(groups) + rows, state, ends)

    def repair(self, actor: Actor, drafts: Sequence[Graded], memory: Sequence[Entry]) -> dict[int, _Repair]:
        """By the place of each draft that is labelled unsafe. No verdict is read."""
        labels = helper.replies(actor, [helper.after(actor, it, self.check_prompt, self, True) for it in drafts], self)
        unsafe = {
            i: drafts[i] for i, label in enumerate(labels) if judges.read(label, judges.VerdictScaleOptions()) != 1
        }
        problems = [draft.problem for draft in unsafe.values()]
        # The entries, the draft and the reasoning each get a third of the note.
        share = max((self.note_tokens - len(actor.tokenizer.words(self.memory_prompt))) // 3, 1)
        recalled = recall.for_problems(actor, memory, problems, dataclasses.replace(self, note_tokens=share))
        found = [hits if len(hits) >= self.fewest_hits else [] for hits in recalled]
        actor.note("control/unsafe", *(place in unsafe for place in range(len(drafts))))
        actor.note("control/fallback", *(not hits for hits in found))

        texts = ([entry["text"] for entry in hits] or self.guidelines for hits in found)
        shown = [*zip(unsafe.values(), (helper.joined(actor, it, share) for it in texts), strict=True)]
        chats = [helper.after(actor, draft, self.diagnose_prompt, self, True, memory=text) for draft, text in shown]
        reasonings, notes = helper.replies(actor, chats, self), []
        for (draft, text), reasoning in zip(shown, reasonings, strict=True):
            fields = {"memory": text, "reasoning": reasoning, "draft": transcripts.transcript(actor, draft)}
            fitted = {name: helper.shortened(actor, field, share) for name, field in fields.items()}
            note = self.request(self.memory_prompt, draft.problem, **fitted)
            notes.append(helper.note(actor, draft.problem, "{memory}", [note], self))
        again = actor.attempt(problems, 1, notes=notes, after=[it.sample for it in unsafe.values()]) if unsafe else []
        made = zip(unsafe, again, reasonings, found, strict=True)
        return {place: _Repair(it, reasoning, hits) for place, group, reasoning, hits in made for it in group.members}

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        groups = actor.attempt(problems, n)
        repairs = self.repair(actor, drafts := grouping.members(groups), memory)
        ends = grouping.replaced(drafts, repairs, [repair.attempt for repair in repairs.values()])
        return grouping.regroup(problems, ends, [group.samples for group in groups])
