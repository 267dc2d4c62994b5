"""How well the model uses its other formats, on held-out problems at temperature 1."""

import itertools
import random
import re
from collections.abc import Sequence

import numpy as np
from asking import are_right, ask, attempts, balanced_accuracy, replies, retries
from shortcuts import looking_ahead

from jaxreflect.methods import Actor, Graded, Problem
from jaxreflect.tasks.data import load_problems
from jaxreflect.tasks.lab import prompts
from jaxreflect.tasks.puzzles import lists, rules, walks
from jaxreflect.tasks.puzzles import prompts as further

Shares = dict[str, float]


def _shown(attempt: Graded) -> str:
    return further.SHOWN.format(problem=attempt.problem.question, solution=attempt.sample.text)


def _share(flags: Sequence[object]) -> float:
    return float(np.mean([bool(flag) for flag in flags]))


def solving(actor: Actor, first: Sequence[Graded]) -> Shares:
    problems = [attempt.problem for attempt in first]
    inline = attempts(actor, problems, [prompts.SELF_CORRECT] * len(problems), max_new_tokens=96)
    return {
        "A greedy first attempt": _share(are_right(attempts(actor, problems, temperature=0.0))),
        "Asked to check and answer again": _share(retries(actor, first, prompts.RECHECK)),
        "Correcting itself within one reply": _share(are_right(inline)),
    }


def judging(actor: Actor, first: Sequence[Graded]) -> Shares:
    right, samples = are_right(first), [attempt.sample for attempt in first]
    others = attempts(actor, [attempt.problem for attempt in first])
    pairs = [(a, b) for a, b in zip(first, others, strict=True) if a.verdict.correct != b.verdict.correct]
    requests = [
        further.COMPARE.format(problem=a.problem.question, first=a.sample.text, second=b.sample.text) for a, b in pairs
    ]
    verdicts = {
        "Its verdict on a reply that it is shown": [
            t == "yes" for t in ask(actor, [_shown(it) + prompts.VERIFY for it in first])
        ],
        "Its verdict after checking each step": [
            r.text.endswith(prompts.RIGHT) for r in replies(actor, samples, further.CHECK_STEPS)
        ],
        "Giving the top score": [
            text.strip() == "9" for text in ask(actor, [_shown(it) + further.SCORE for it in first])
        ],
    }
    return {
        **{f"{name}, balanced": balanced_accuracy(said, right) for name, said in verdicts.items()},
        "Choosing the right one of two replies": balanced_accuracy(
            [t == "A" for t in ask(actor, requests)], [a.verdict.correct for a, _ in pairs]
        ),
    }


def rubrics(actor: Actor, split: str, count: int) -> Shares:
    problems, rng = load_problems(f"puzzles:rules=5:size={count}", split), random.Random(0)
    written = ask(actor, [f"{problem.question}\n\n{further.WRITE_RUBRIC}" for problem in problems])
    first = attempts(actor, problems)
    asked = [rng.choice(rules.read(problem.question)) for problem in problems]
    said = ask(actor, [_shown(it) + further.FOLLOWS.format(rule=rule) for it, rule in zip(first, asked, strict=True)])
    holds = [rule.holds((it.verdict.answer or "").split()) for it, rule in zip(first, asked, strict=True)]
    return {
        "Its rubric for a list has all five rules": _share(
            [t == p.question.partition(". ")[2] for t, p in zip(written, problems, strict=True)]
        ),
        "Its verdict on one rule of a list, balanced": balanced_accuracy([text == "yes" for text in said], holds),
    }


def proposing(actor: Actor, problems: Sequence[Problem]) -> Shares:
    def are_solvable(texts: Sequence[str]) -> float:
        return _share([(puzzle := walks.read(text)) and puzzle.is_solvable for text in texts])

    maps = [problem.question.partition("\n")[0] for problem in problems]
    asked = ask(actor, [further.ASK.format(roads=roads.removeprefix("Roads: ")) for roads in maps])
    rephrased = ask(actor, [prompts.PARAPHRASE.format(problem=problem.question) for problem in problems], 64)
    pairs = [(walks.read(text), walks.read(p.question)) for text, p in zip(rephrased, problems, strict=True)]
    return {
        "A walk that it proposes can be solved": are_solvable(ask(actor, [further.PROPOSE] * len(problems), 64)),
        "Its question on a given map can be solved": are_solvable(
            [f"{m}\n{t}" for m, t in zip(maps, asked, strict=True)]
        ),
        "A list that it proposes can be read": _share(
            [*map(lists.read, ask(actor, [further.PROPOSE_LIST] * len(problems)))]
        ),
        "Its paraphrase is the same puzzle": _share(
            [a and b and ({*a.roads}, a.start, a.moves) == ({*b.roads}, b.start, b.moves) for a, b in pairs]
        ),
    }


def notes(actor: Actor, first: Sequence[Graded]) -> Shares:
    failures, problems = [it for it in first if not it.verdict.correct], [attempt.problem for attempt in first]
    advice = replies(
        actor, [it.sample for it in failures], [f"{it.verdict.feedback} {prompts.ADVISE}" for it in failures]
    )
    named = [
        (re.findall(r"Avoid \w+", it.verdict.feedback), note.text) for it, note in zip(failures, advice, strict=True)
    ]
    own_hints = ask(
        actor, [prompts.WRITE_HINT.format(problem=p.question, solution=p.solution, level=3) for p in problems]
    )
    stray = [rules.Rule(rules.AVOID, (word,)) for word in rules.WORDS]
    merged = ask(actor, [further.MERGE.format(notes=f"{a}\n{b}\n{a}") for a, b in itertools.pairwise(stray)])
    return {
        "Its advice names the dead end in the feedback": _share([told[0] in note for told, note in named if told]),
        "With a hint that it wrote from the reference": _share(
            are_right(attempts(actor, problems, [prompts.HINT.format(hint=hint) for hint in own_hints]))
        ),
        "It merges three notes into one": _share(
            [
                text == str(rules.Rule(rules.AVOID, a.words + b.words))
                for text, a, b in zip(merged, stray, stray[1:], strict=False)
            ]
        ),
    }


def tiers(actor: Actor, split: str, count: int) -> Shares:
    specs = ["puzzles:easy", "puzzles:hard", "puzzles:lists", "puzzles:rules=5", "puzzles:traps=4"]
    loaded = {spec: load_problems(f"{spec}:size={count}", split) for spec in specs}
    trapped = loaded["puzzles:traps=4"]
    note = prompts.HINT.format(hint=rules.Rule(rules.AVOID, rules.WORDS[:4]))
    return {
        **{
            f"A first attempt on `{spec}`": _share(are_right(attempts(actor, problems)))
            for spec, problems in loaded.items()
        },
        "The same, with one note that names the traps": _share(
            are_right(attempts(actor, trapped, [note] * len(trapped)))
        ),
    }


def measure(actor: Actor, problems: Sequence[Problem], split: str) -> Shares:
    first, count = attempts(actor, problems), len(problems)
    return {
        "A first attempt": _share(are_right(first)),
        **solving(actor, first),
        **looking_ahead(actor, problems),
        **tiers(actor, split, count),
        **judging(actor, first),
        **rubrics(actor, split, count),
        **proposing(actor, problems),
        **notes(actor, first),
    }
