"""A search over the steps of a reply. All problems' trees grow together, by one node's children at a time."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from jaxreflect.methods.parts import spans
from jaxreflect.options import option
from jaxreflect.rollout import Actor, Group, Problem, Sample, Tokens

# The values `[G]` of each group of whole replies, NaN for none.
Evaluate = Callable[[Sequence[Group]], Sequence[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class SearchOptions:
    """The tree search over a reply's steps, each of which is a line or a sentence."""

    simulations: int = option(64, "The descents in each tree. One that ends at a new node samples its children.", low=1)
    search_depth: int = option(3, "The most steps from the prompt to a node.", low=1)
    children: int = option(2, "The steps that are sampled at a node. Equal ones become one child.", low=2)
    exploration: float = option(1.0, "The weight of the prior and of few visits, against a step's value.", low=0)
    search_discount: float = option(1.0, "The discount factor (gamma) on what follows a step.", low=0, high=1)


@dataclasses.dataclass
class Node:
    before: Tokens = ()  # The reply's earlier steps.
    step: Tokens = ()
    prior: float = 1.0
    is_last: bool = False  # The reply or the search ends here.
    values: list[float] = dataclasses.field(default_factory=list)  # Of the replies that were sampled with this step.
    visits: int = 0
    children: list["Node"] | None = None

    def q(self, child: "Node", discount: float) -> float:
        """The change in value that the step makes, and the visit-weighted worth of the steps after it."""
        later = child.children or []
        ahead = np.average([child.q(it, discount) for it in later], weights=[it.visits for it in later]) if later else 0
        return float(np.mean(child.values) - np.mean(self.values) + discount * ahead)

    def descendants(self) -> Iterator["Node"]:
        yield self
        for child in self.children or ():
            yield from child.descendants()


def urgency(q: float, prior: float, visits: int, parent_visits: int, exploration: float) -> float:
    return q + exploration * prior * math.sqrt(parent_visits) / (1 + visits)


def _path(root: Node, options: SearchOptions) -> list[Node]:
    path = [root]
    while children := path[-1].children:
        node, discount = path[-1], options.search_discount
        found = [urgency(node.q(c, discount), c.prior, c.visits, node.visits, options.exploration) for c in children]
        path.append(children[int(np.argmax(found))])
    return path


def search(
    actor: Actor, problems: Sequence[Problem], evaluate: Evaluate, options: SearchOptions
) -> tuple[list[Node], list[Group]]:
    """Each problem's tree, and its graded replies from the root. A step's value is that of the reply that it began."""
    roots, prompts, first = [Node() for _ in problems], [*map(actor.prompt, problems)], list[Group]()
    for _ in range(options.simulations):
        descents = [_path(root, options) for root in roots]
        paths = {i: path for i, path in enumerate(descents) if path[-1].children is None and not path[-1].is_last}
        for node in (node for path in descents for node in path):
            node.visits += 1
        begun = {index: path[-1].before + path[-1].step for index, path in paths.items()}
        rests = actor.sample([prompts[i] + begun[i] if begun[i] else prompts[i] for i in paths], options.children)
        whole = [
            [_whole(actor, prompts[i], begun[i], rest) for rest in each] for i, each in zip(paths, rests, strict=True)
        ]
        groups = actor.verify([problems[index] for index in paths], whole)
        first = first or groups
        for path, samples, values in zip(paths.values(), rests, evaluate(groups), strict=True):
            _expand(actor, path, samples, values, options)
    return roots, first


def _whole(actor: Actor, prompt: Tokens, begun: Tokens, rest: Sample) -> Sample:
    tokens = begun + rest.tokens
    stopped = rest.stopped and len(tokens) <= actor.rollout.max_new_tokens
    joined = dataclasses.replace(rest, context=prompt, tokens=tokens, stopped=stopped)
    return dataclasses.replace(joined, text=actor.text_of(prompt, joined))


def _expand(
    actor: Actor, path: Sequence[Node], samples: Sequence[Sample], values: np.ndarray, options: SearchOptions
) -> None:
    node, children = path[-1], dict[Tokens, Node]()
    begun = node.before + node.step
    for sample, value in zip(samples, values, strict=True):
        end = spans.segments(actor.tokenizer, sample.tokens)[0].end
        if not np.isnan(value) and len(begun) + end <= actor.rollout.max_new_tokens:
            prior, step = math.exp(sample.logprobs[:end].sum() / end**1.25), sample.tokens[:end]
            is_last = end == len(sample.tokens) or len(path) == options.search_depth
            child = children.setdefault(step, Node(begun, step, prior, is_last))
            child.values.append(float(value))
            child.visits += 1
    node.children = list(children.values())
    node.values = node.values or [value for child in node.children for value in child.values]
