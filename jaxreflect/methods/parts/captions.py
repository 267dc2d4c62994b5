"""The objects and attributes that a caption names, and a reward for changing them towards a reference."""

import dataclasses
import math
import re
from collections.abc import Iterable, Mapping, Set

import numpy as np

from jaxreflect import plugins
from jaxreflect.errors import unknown
from jaxreflect.methods.parts import similarity
from jaxreflect.options import option

Scene = Mapping[str, Set[str]]  # Each object's attributes.

_PHRASE_END = re.compile(r"[,.;\n]|\band\b")
_ARTICLES = ("a", "an", "the")
_FALSE_BELOW, _TRUE_ABOVE, _RENAMED_ABOVE = 0.6, 0.7, 0.75  # Of the similarity.


@dataclasses.dataclass(frozen=True)
class CaptionOptions(similarity.SimilarityOptions):
    """How a caption is read."""

    parser: str = option(
        "list",
        'list reads phrases such as "a red circle, a square", whose last word is the object. For prose, give '
        "file.py:function from a caption to a dict of each object's attributes.",
    )


def check_options(options: CaptionOptions) -> None:
    similarity.check_options(options)
    if options.parser != "list" and not plugins.is_plugin(options.parser):
        raise unknown("parser", options.parser, ["list"], "Or give your own as file.py:function.")


def parse(caption: str, options: CaptionOptions) -> Scene:
    if options.parser != "list":
        with plugins.blame_plugin(options.parser):
            return {name: set(attributes) for name, attributes in plugins.load_object(options.parser)(caption).items()}
    scene: dict[str, set[str]] = {}
    for phrase in _PHRASE_END.split(caption.lower()):
        if words := [word for word in phrase.split() if word not in _ARTICLES]:
            scene.setdefault(words[-1], set()).update(words[:-1])
    return scene


def revision_reward(before: str, after: str, reference: str, options: CaptionOptions) -> float:
    """Between -0.5 and 0.5. `sc_captioner` gives the formula."""
    first, second, true = (parse(caption, options) for caption in (before, after, reference))

    def best_matches(names: Iterable[str], among: Iterable[str]) -> np.ndarray:
        return similarity.similarities(sorted(names), sorted(among), options).max(-1, initial=-1)

    gone, new = first.keys() - second.keys(), second.keys() - first.keys()
    removed = best_matches(gone, true)[best_matches(gone, new) <= _RENAMED_ABOVE]
    added = best_matches(new, true)[best_matches(new, gone) <= _RENAMED_ABOVE]
    soft = (_FALSE_BELOW - removed).sum() / max(len(removed), 1) + (added - 0.55).sum() / max(len(added), 1)
    hard = 0.25 * (_count(added > _TRUE_ABOVE) + _count(removed < _FALSE_BELOW))
    hard -= 0.25 * (_count(added < _FALSE_BELOW) + _count(removed > _TRUE_ABOVE))
    for name in sorted(first.keys() & second.keys() & true.keys()):
        gained = best_matches(second[name] - first[name], true[name]) > _TRUE_ABOVE
        lost = best_matches(first[name] - second[name], true[name]) > _TRUE_ABOVE
        hard += 0.15 * (_count(gained) - _count(lost))
    return math.tanh(soft + (-1 if before == after else hard) / 2) / 2  # sigmoid(2 soft + hard) - 0.5


def _count(holds: np.ndarray) -> int:
    return min(int(holds.sum()), 3)
