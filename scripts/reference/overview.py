"""The table of all methods."""

from collections.abc import Iterator, Sequence

from jaxreflect.methods import Method
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.commands.catalogue import families, summary
from jaxreflect.run.settings import Settings
from scripts.reference import markdown
from scripts.reference.evidence import BASELINE, Finding, Firing, findings, firings
from scripts.reference.methods import paper_link
from scripts.reference.needs import needs
from scripts.reference.sources import AS_TASKS, KNOWN_FROM, LEFT_OUT, NOT_BUILT

INTRODUCTION = f"""# Methods

Pick a method with `--config CONFIG:NAME`. Its name below links to its formula and keys, and
[Choosing a method](choosing.md) helps to narrow the list. {markdown.GENERATED}

**Needs** holds for the default options, and many methods can be set to need something else.

- *Labels* are whatever lets a [verifier](../guides/verifiers.md) score a response: gold answers, tests or a reward
  function of your own. In [an environment](../guides/environments.md), the reward comes from there instead.
- *Final answers* and *reference solutions* are shown to the model or imitated. A problem without a solution uses its
  answer as the reference.
- *Feedback* is the verifier's text on what was wrong. These methods also run without it, but have less to go on.
- *A teacher* scores the student's tokens. It is either the model itself, shown something that the student is not, or
  another model with the same vocabulary.
- *A model that thinks* ends its reasoning with a marker such as `</think>`.

**Known from** is the best source that we could read. Where it left gaps, we filled them, and the method's entry marks
those parts as our reading.

**Against GRPO** gives the verdicts of [our comparisons](../results.md) on the accuracy of first attempts, in most of
them at equal sampled tokens. That is hard on a method that spends tokens on second attempts. Methods that change no
weights are set against no memory instead, by their success within three attempts. *Tied* means that the 95%
interval over seeds includes no difference, and with so few seeds that can hide a real one. These are small experiments,
and none is a paper's benchmark: all tasks but SmolLM2's are played by models of about a million parameters."""


def page() -> str:
    header = ["Method", "Idea", "Needs", "arXiv", "Known from", "Against GRPO"]
    left_out = (
        [name, f"[{number}](https://arxiv.org/abs/{number})", *rest] for name, (number, *rest) in LEFT_OUT.items()
    )
    return markdown.page(
        INTRODUCTION,
        markdown.table(header, _rows(findings())),
        "## Papers that are left out\n\nWe found no code for these, and could read too little to be true to them.",
        markdown.table(["Paper", "arXiv", "What we could read", "The nearest here"], left_out),
        "## Other papers on images\n\nThese are GRPO on a generated task, so each is a value of `data.train`.",
        markdown.table(["Paper", "The task"], map(list, AS_TASKS.items())),
        "The following papers are not implemented.",
        markdown.table(["Paper", "What it would need"], map(list, NOT_BUILT.items())),
    )


def _rows(found: Sequence[Finding]) -> Iterator[list[str]]:
    fired = firings()
    for family in families():
        page = f"../reference/methods/{family.name}.md"
        yield [f"**[{family.title}]({page})**", "", "", "", "", ""]
        for name in family.methods:
            cls = METHODS[name]
            results = _evidence(cls(), [finding for finding in found if finding.method == name])
            results += _mechanism(fired[name]) if name in fired else ""
            yield [
                f"[`{name}`]({page}#{name})",
                markdown.prose(summary(cls)),
                _sentence(", ".join(needs(cls()))),
                paper_link(cls),
                KNOWN_FROM.get(name, ""),
                "The baseline" if name == BASELINE else results,
            ]


def _evidence(method: Method, found: Sequence[Finding]) -> str:
    if not found:
        trains = "trains" if method.terms(Settings().rollout) else "runs"
        return f"Not compared; formulas checked, and it {trains}"
    seeds = {finding.seeds for finding in found}
    handicap = "" if method.needs_verifier else " than GRPO with labels"
    is_against_no_memory = found[0].is_against_no_memory
    handicap = " than no memory" if is_against_no_memory else handicap
    phrases = {
        "better": f"better{handicap}",
        "tied": "tied" + " with no memory" * is_against_no_memory,
        "worse": f"worse{handicap}",
        None: "trained, not compared,",
    }
    parts = []
    for verdict, phrase in phrases.items():
        tasks = [
            f"[{finding.task}](../{finding.section})" + f" {_seeds(finding.seeds)}" * (len(seeds) > 1)
            for finding in found
            if finding.verdict == verdict
        ]
        parts += [f"{phrase} on {', '.join(tasks)}"] if tasks else []
    return _sentence("; ".join(parts) + (f" {_seeds(*seeds)}" if len(seeds) == 1 else ""))


def _mechanism(firing: Firing) -> str:
    outcome = "fired" if all(firing.signs) else "fired in part" if any(firing.signs) else "**did not fire**"
    return f". Its mechanism [{outcome}](../{firing.page})" + ", with **a scripted role**" * firing.is_scripted


def _seeds(count: int) -> str:
    return "(1 seed)" if count == 1 else f"({count} seeds)"


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]
