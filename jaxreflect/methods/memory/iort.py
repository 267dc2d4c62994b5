"""An instructor directs the model's reflection, with no labels. For each question the helper writes a general strategy,
after the `shown` most similar stored ones, and only the instructor sees it. The model answers, criticises itself and
answers again. Then, up to `iterations` times:

    select     if the two final answers differ, the instructor picks one reply as the new base, which is revised again
    stop       if they agree and the instructor approves, the base is the answer
    refresh    if they agree and it does not, a newly sampled reply takes the revised one's place

**No weights change.** Training only fills the store of strategies, so `eval --config.method.name=iort` also works
alone.

**Departures.** Test questions add nothing to the store, since an evaluation never writes. An unreadable choice keeps
the base, and an unreadable approval refreshes. The paper's variant that answers with programs is not offered.

**Our reading.** We had the paper's text, and no code. The first examples are ours.
"""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any, ClassVar

from jaxreflect.methods.base import Collected, Method
from jaxreflect.methods.entries import Entry
from jaxreflect.methods.parts import helper, judges, recall, store, transcripts
from jaxreflect.methods.with_memory import WithMemory
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Environment, Group, Problem, Rollout, Sample, grouping
from jaxreflect.tasks.ballots import ballot

_STRATEGY = "{memory}\n\nQuestion: {problem}\n\nDo not solve it. Reply only with a general strategy for such questions."
_SHOWN = "{problem}\n\nA strategy: {strategy}\n\nReply A:\n{first}\n\nReply B:\n{second}\n\n"
_EXAMPLES = (
    "Question: Pens cost 3 and pads 5. What do 4 pens and 2 pads cost?\nStrategy: Total each part, then add them.",
    "Question: Could a cat outlive a mayfly?\nStrategy: Recall the deciding fact about each thing, then compare them.",
)


@dataclasses.dataclass(frozen=True)
class IoRT(recall.RankingOptions, store.StoreOptions, WithMemory):
    """Has an instructor, who knows a general strategy, select among answers, stop, or ask for a fresh one."""

    paper = "arXiv 2503.00902"
    prompts: ClassVar = recall.PROMPTS | {"strategy_prompt": ("memory?",), "critique_prompt": (), "revise_prompt": ()}
    prompts |= dict.fromkeys(["select_prompt", "approve_prompt"], ("strategy?", "first", "second?"))

    iterations: int = option(4, "The most comparisons.", low=1)
    first_examples: tuple[str, ...] = option(_EXAMPLES, "Questions with strategies, which fill up the stored ones.")
    strategy_prompt: str = option(_STRATEGY, "Asks for a strategy, after the examples in {memory}.")
    critique_prompt: str | None = option("Review that answer, and name any mistakes.", "None goes on to the revision.")
    revise_prompt: str = option("Now answer the question again.", "Asks for the revised answer.")
    select_prompt: str = option(_SHOWN + "They differ. Which is right? End with A or B.", "For two different answers.")
    approve_prompt: str = option(_SHOWN + "They agree. Is their answer right? End with yes or no.", "For equal ones.")
    memory_prompt: str = "{memory}"
    similarity: str = "embedding"

    def collect(self, actor: Actor, problems: Sequence[Problem], state: Any) -> Collected:
        state, memory = self.opened(state)
        shown = recall.for_problems(actor, memory, problems, self)
        strategies = self.strategies(actor, problems, shown)
        groups = self.solve(actor, problems, actor.rollout.group_size, strategies)
        store.record_use(actor, memory, zip(shown, (group.members for group in groups), strict=True))
        written = [store.after(actor, group.members[0], text) for group, text in zip(groups, strategies, strict=True)]
        store.write(actor, memory, written, self)
        return self.collected(transcripts.logged(groups), state, grouping.members(groups))

    def answer_with(self, actor: Actor, problems: Sequence[Problem], n: int, memory: Sequence[Entry]) -> list[Group]:
        shown = recall.for_problems(actor, memory, problems, self)
        return self.solve(actor, problems, n, self.strategies(actor, problems, shown))

    def strategies(self, actor: Actor, problems: Sequence[Problem], shown: Sequence[Sequence[Entry]]) -> list[str]:
        requests = []
        for problem, entries in zip(problems, shown, strict=True):
            pairs = [*(f"Question: {it['key']}\nStrategy: {it['text']}" for it in entries), *self.first_examples]
            examples = helper.note(actor, problem, self.memory_prompt, pairs[: self.shown], self)
            requests.append(self.request(self.strategy_prompt, problem, memory=examples))
        return helper.ask(actor, requests, self)

    def solve(self, actor: Actor, problems: Sequence[Problem], n: int, strategies: Sequence[str]) -> list[Group]:
        first = actor.sample([*map(actor.prompt, problems)], n)
        bases, live, fresh = grouping.flat(first), list(range(len(problems) * n)), list[int]()
        for _ in range(self.iterations):
            revised = [place for place in live if place not in fresh]
            revisions = self.revise(actor, [(problems[i // n], bases[i]) for i in revised])
            resampled = grouping.flat(actor.sample([actor.prompt(problems[i // n]) for i in fresh]))
            rivals = dict(zip(revised + fresh, revisions + resampled, strict=True))
            agree, requests = {i: _agree(bases[i], rivals[i]) for i in live}, []
            for i in live:
                fields = {"first": actor.plain_text(bases[i]), "second": actor.plain_text(rivals[i])}
                prompt = self.approve_prompt if agree[i] else self.select_prompt
                requests.append(self.request(prompt, problems[i // n], strategy=strategies[i // n], **fields))
            orders = dict(zip(live, helper.ask(actor, requests, self), strict=True))
            selects = [i for i in live if not agree[i]]
            fresh = [i for i in live if agree[i] and judges.read(orders[i], judges.VerdictScaleOptions()) != 1]
            for i in selects:
                bases[i] = rivals[i] if re.findall(r"\b[AB]\b", orders[i])[-1:] == ["B"] else bases[i]
            for name, places in {"select": selects, "refresh": fresh, "stop": {*live} - {*selects, *fresh}}.items():
                actor.count(f"instructor/{name}", len(places))
            live = sorted(selects + fresh)
        return actor.verify(problems, grouping.split(bases, first))

    def revise(self, actor: Actor, answered: Sequence[tuple[Problem, Sample]]) -> list[Sample]:
        """Each starts from the question and its base alone. Where the window is too full, the base stays."""
        chats = [(problem, base.without_help(actor.prompt(problem))) for problem, base in answered]
        for prompt in filter(None, [self.critique_prompt, self.revise_prompt]):
            contexts = [
                actor.tokenizer.next_turn(it.context, it.tokens, self.request(prompt, problem)) for problem, it in chats
            ]
            replies = actor.ask(contexts, actor.rollout.max_new_tokens, stop=actor.rollout.stop)
            chats = [(problem, reply or last) for (problem, last), reply in zip(chats, replies, strict=True)]
        return [reply or base for (_, base), reply in zip(answered, replies, strict=True)]

    def check_environment(self, rollout: Rollout, kind: type[Environment]) -> None:
        Method.check_environment(self, rollout, kind)


def _agree(first: Sample, second: Sample) -> bool:
    """Replies that mark no answer must be the same."""
    one, other = (ballot(sample.text, "final") or ballot(sample.text, "whole") for sample in (first, second))
    return bool(first.stopped and second.stopped and one and other and one.key == other.key)
