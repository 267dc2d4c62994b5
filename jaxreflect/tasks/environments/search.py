"""Questions that are answered by searching a local BM25 index."""

import collections
import re
import string
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

from jaxreflect.errors import UserError, unknown
from jaxreflect.tasks.data.files import read_file
from jaxreflect.tasks.data.sources import existing_file
from jaxreflect.tasks.environments.interface import Environment, Step
from jaxreflect.tasks.problem import Problem
from jaxreflect.tasks.retrieval import Index

_ACTION = re.compile(r"<(search|answer)>(.*?)</\1>", re.DOTALL)
_MALFORMED = "Reply with <search>a query</search> or with <answer>the answer</answer>."


def exact_match(answer: str, gold: str) -> float:
    """Case, punctuation, articles and spacing aside."""

    def words(text: str) -> list[str]:
        bare = text.lower().translate(str.maketrans("", "", string.punctuation))
        return [word for word in bare.split() if word not in ("a", "an", "the")]

    return float(words(answer) == words(gold))


def word_f1(answer: str, gold: str) -> float:
    """Over sets of words, with articles."""
    spaces = str.maketrans(string.punctuation, " " * len(string.punctuation))
    ours, theirs = ({*own.lower().translate(spaces).split()} for own in (answer, gold))
    return 2 * len(ours & theirs) / max(len(ours) + len(theirs), 1)


_METRICS = {"exact": exact_match, "f1": word_f1}


def gold_answers(problem: Problem) -> list[str]:
    """Its answer, or each in a list of them."""
    given = problem.raw_answer if isinstance(problem.raw_answer, list) else [problem.answer]
    if not (golds := [str(own) for own in given if own not in (None, "")]):
        raise UserError(f"{problem.id} has no answer.")
    return golds


def _passages(record: Mapping[str, Any]) -> Iterator[str]:
    """From a `text` and its `title`, or from a `context` in either of HotpotQA's forms."""
    if isinstance(context := record.get("context"), Mapping):
        context = list(zip(context["title"], context["sentences"], strict=True))
    if isinstance(context, list):
        yield from (own if isinstance(own, str) else f"{own[0]}: {''.join(own[1])}" for own in context)
    elif isinstance(text := context or record.get("text"), str):
        yield ": ".join(filter(None, [record.get("title"), text]))


class SearchQA(Environment):
    rules = (
        "Answer the question. To look something up, reply with <search>a query</search>. "
        "When you know, reply with <answer>a few words</answer>."
    )
    constants: ClassVar = ("texts", "index")

    def __init__(
        self, corpus: str | None = None, passages: int = 3, characters: int = 600, metric: str = "exact"
    ) -> None:
        if metric not in _METRICS:
            raise unknown("env.options.metric", metric, _METRICS)
        self.corpus, self.passages, self.characters, self.metric = corpus, passages, characters, metric

    def study(self, problems: Sequence[Problem]) -> None:
        records = [own.aliased_columns for own in problems]
        if self.corpus:
            records = [
                dict(own.fields) for own in read_file(existing_file(self.corpus), self.corpus, ("text", "context"))
            ]
        self.texts = list(collections.Counter(text for record in records for text in _passages(record)))
        if not self.texts:
            raise UserError("It has nothing to search. Give the data a column `context`, or set env.options.corpus.")
        self.index = Index(self.texts)

    def reset(self, seed: int, problem: Problem) -> Step:
        self.question, self.golds = problem.question, gold_answers(problem)
        return Step("")

    def instructions(self, seat: int) -> str:
        return f"{self.rules}\n\n{self.question}".strip()

    def step(self, action: str) -> Step:
        if not ((found := _ACTION.search(action)) and found[2].strip()):
            return Step(_MALFORMED, valid=False)
        if found[1] == "answer":
            reward, won = (
                max(own(found[2], gold) for gold in self.golds) for own in (_METRICS[self.metric], exact_match)
            )
            return Step("", reward, done=True, won=bool(won))
        texts = (self.texts[index][: self.characters] for index in self.index.search(found[2], self.passages))
        listed = "\n".join(f"{number}. {text}" for number, text in enumerate(texts, 1))
        return Step(f"<information>{listed or 'Nothing was found.'}</information>")
