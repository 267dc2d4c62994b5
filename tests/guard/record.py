"""What each method does on scripted replies, in full and as digests.

    python -m tests.guard.record DIR [WORD...]      # a file for each case, or for those whose names hold a WORD
    python -m tests.guard.record --write [WORD...]  # accept what these cases do now

Where a digest differs, write the records of both checkouts and compare them with `diff -r`.
"""

import argparse
import dataclasses
import functools
import hashlib
import inspect
import json
import logging
import re
import typing
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pytest

import jaxreflect
from jaxreflect.engine.terms import token_weights
from jaxreflect.methods.registry import METHODS
from jaxreflect.run.checks.idle_options import idle_options, refuse_idle_options
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage import method_state
from tests.guard import cases
from tests.guard.scripted import NAMES, Scripted, config

DIGESTS = Path(__file__).with_name("digests.json")
STEPS = 5
PROMPT_TOKENS = 17  # For `loads`.
# Not all of a row's fields, so that a new one is no change.
ROW_FIELDS = ("role", "group", "reward", "context", "tokens", "contexts")
PER_TOKEN_FIELDS = ("advantages", "mask", "temperature", "sampler_logprobs", "old_logprobs")
NAMED_FIELDS = ("weights", "extras", "masks")
# Fields of snapshots, terms and loads, which are recorded only if they are set.
USUAL = {"of": "policy", "trains": "policy", "tied": 1, "taken_at": 0, "renew": None}


def plain(value):
    """As JSON values, with sorted keys. Numbers are rounded, so that other CPUs agree."""
    if value is None or isinstance(value, str | bool | int):
        return value
    if inspect.ismethod(value):
        return value.__name__
    if isinstance(value, np.ndarray):
        return (value.astype(float).round(6) + 0.0 if value.dtype.kind == "f" else value).tolist()
    if isinstance(value, float | np.generic):
        return plain(np.asarray(value))
    if dataclasses.is_dataclass(value):
        return plain({field.name: getattr(value, field.name) for field in dataclasses.fields(value)})
    if isinstance(value, Mapping):
        kept = (key for key in sorted(value, key=str) if key not in USUAL or value[key] != USUAL[key])
        return {str(key): plain(value[key]) for key in kept}
    return [item if type(item) is int else plain(item) for item in value]


def _per_token(value):
    """One number if all tokens have the same, since the learner cannot tell the difference."""
    if value is None:
        return None
    numbers = plain(np.asarray(value, float).ravel())
    return numbers[0] if len(set(numbers)) == 1 else numbers


def describe_row(row):
    fields = {name: plain(getattr(row, name)) for name in ROW_FIELDS}
    fields |= {name: _per_token(getattr(row, name)) for name in PER_TOKEN_FIELDS}
    return fields | {name: {k: _per_token(v) for k, v in sorted(getattr(row, name).items())} for name in NAMED_FIELDS}


def describe_state(state):
    """As it is stored, with its types. The order of keys counts, but for the outermost."""

    def readable(encoded):
        if isinstance(encoded, list):
            return [*map(readable, encoded)]
        if isinstance(encoded, dict) and encoded.keys() & {"array", "scalar"}:
            array = method_state.decode(encoded)
            return {f"{next(iter(encoded))} {array.dtype}": plain(array)}
        return (
            {kind: readable(items) for kind, items in encoded.items()} if isinstance(encoded, dict) else plain(encoded)
        )

    ordered = dict(sorted(state.items(), key=lambda item: str(item[0]))) if isinstance(state, dict) else state
    return readable(method_state.encode(ordered))


def _untimed(metrics):
    """tests/run/test_accounting.py checks every method's count of problems."""
    return plain({key: value for key, value in metrics.items() if not key.startswith(("time/", "problems/seen"))})


def _declared(method, rollout):
    """All that a method says of itself without taking a step."""

    def describe(term):
        weights = [float(term.weight(step) if callable(term.weight) else term.weight) for step in range(STEPS + 1)]
        return {"class": type(term).__name__} | plain(dataclasses.replace(term, weight=weights))

    flags = "needs_verifier picks_problems needs_updates rates_itself answers_twice uses_verdicts needs_environment"
    return {
        "terms": [describe(term) for term in method.terms(rollout)],
        "models": [plain([method.snapshots(), sorted(method.other_models()), sorted(method.teacher_models(rollout))])],
        "loads": [plain(load._asdict()) for load in method.loads(rollout, PROMPT_TOKENS)],
        "traits": [{flag: bool(getattr(method, flag)) for flag in flags.split()} | {"paper": method.paper}],
    }


def _earlier_rollouts():
    """Two steps of GRPO as a run logs them, for `method.replay_from`."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        scripted = Scripted(config("grpo"), monkeypatch)
        decode = scripted.trainer.model.tokenizer.decode

        def logged(row):
            texts = {"context": decode(row.context, special=True), "text": decode(row.tokens)}
            numbers = {"tokens": list(row.tokens), "logprobs": row.sampler_logprobs.tolist(), "group": row.group}
            return {**row.notes, **texts, **numbers, "role": row.role, "score": row.reward}

        return [[*map(logged, scripted.step()[0])] for _ in range(2)]


def steps(case):
    """The parts of a case's record, each a list of lines."""
    name, keys = cases.parse(case)
    rough = case.removesuffix(cases.FORMERLY) != name
    earlier = _earlier_rollouts() if "method.replay_from" in keys else []
    with pytest.MonkeyPatch.context() as monkeypatch:
        scripted = Scripted(config(name, **(cases.ROUGH_KEYS if rough else {}) | keys), monkeypatch, rough)
        scripted.start_from(earlier)
        trainer = scripted.trainer
        parts = _declared(trainer.method, trainer.settings.rollout)
        parts["traits"].append({"round ends": _ends_of_rounds(scripted)})

        def add(part, step, lines):
            parts.setdefault(part, []).extend([step, index, line] for index, line in enumerate(lines))

        for step in range(STEPS):
            scripted.log.clear()
            rows, metrics = scripted.step()
            weights = {term.name: token_weights(term, rows, step) for term in trainer.terms}
            add("calls", step, plain(scripted.log))
            add("rows", step, map(describe_row, rows))
            add("notes", step, (plain(row.notes) for row in rows))
            add("weights", step, ({k: _per_token(v[i]) for k, v in weights.items()} for i in range(len(rows))))
            add("state", step, [describe_state(scripted.state.method)])
            add("metrics", step, _untimed(metrics).items())
        scripted.log.clear()
        metrics, replies = trainer.evaluate(scripted.state)
        add("evaluation", STEPS, [*plain(scripted.log), *_untimed(metrics).items(), *plain(replies)])
    return parts


def _ends_of_rounds(scripted):
    ends = iter(scripted.trainer.method.ends_of_rounds(scripted.trainer._actor(scripted.state, 1)))
    return [int(next(ends)) for _ in range(3)]


def _or_refusal(function, *arguments):
    try:
        return function(*arguments)
    except jaxreflect.UserError as error:
        return f"Refused: {error}"


def refusal(case):
    """The message with which a config is refused, at the latest in its first step."""

    def start(name, keys):
        with pytest.MonkeyPatch.context() as monkeypatch:
            Scripted(config(name, **keys), monkeypatch).step()

    return _or_refusal(start, *cases.parse(case))


def _other_values(default, hint):
    kinds = typing.get_args(hint) or (hint,)
    if typing.get_origin(hint) is typing.Literal:
        return [value for value in kinds if value != default]
    if hint is bool:
        return [not default]
    if typing.get_origin(hint) is not tuple and (int in kinds or float in kinds):
        return [value for value in (0, 2 if int in kinds or default is None else 0.4) if value != default]
    return []


def switches(name):
    """What follows from changing each single option: a refusal, a warning, or other terms, models or loads."""
    base = resolve(config(name))
    values, hints = base.as_dict(), typing.get_type_hints(METHODS[name])

    def declared(resolved):
        return _declared(resolved.method, resolved.settings.rollout)

    def outcome(key, value):
        changed = resolve(values | {"method": values["method"] | {key: value}})
        found = {part: lines for part, lines in declared(changed).items() if lines != usual[part]}
        if idle := idle_options(changed):
            found |= {"idle": plain(idle), "refusal": _or_refusal(refuse_idle_options, [changed])}
        return found

    usual, keys = declared(base), sorted(recorded_options().get(name) or option_defaults(name))
    tried = [(key, value) for key in keys for value in _other_values(values["method"][key], hints[key])]
    lagging = _or_refusal(lambda: _declared(base.method.lagging(), dataclasses.replace(base.settings.rollout, lag=1)))
    return {"switches": [[*change, _or_refusal(outcome, *change)] for change in tried], "lagging": [lagging]}


def digest(value):
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:6]


def digests(parts):
    return {part: digest(lines) for part, lines in parts.items()}


def option_defaults(name):
    """A long default, such as a prompt, is given as its digest."""
    defaults = json.loads(json.dumps(dataclasses.asdict(METHODS[name]())))
    return {key: value if len(json.dumps(value)) < 40 else f"#{digest(value)}" for key, value in defaults.items()}


@functools.cache
def recorded():
    return json.loads(DIGESTS.read_text()) if DIGESTS.exists() else {"cases": {}, "refusals": {}, "options": {}}


def recorded_digests(case):
    return dict(pair.split(":") for pair in recorded()["cases"].get(case, "").split())


def recorded_options():
    """By method. The file lists each default once, under all the methods that have it."""
    options = {}
    for names, defaults in recorded()["options"].items():
        for name in names.split():
            options.setdefault(name, {}).update(defaults)
    return options


def _grouped(options):
    holders, groups = {}, {}
    for name, defaults in options.items():
        for key, value in defaults.items():
            holders.setdefault((key, json.dumps(value)), []).append(name)
    for (key, value), names in sorted(holders.items()):
        groups.setdefault(" ".join(sorted(names)), {})[key] = json.loads(value)
    return dict(sorted(groups.items()))


RECORDERS = {case: functools.partial(steps, case) for case in (*NAMES, *cases.ROUGH)}
RECORDERS |= {case: functools.partial(steps, case) for case in cases.former_cases(RECORDERS)}
RECORDERS |= {f"{name} switches": functools.partial(switches, name) for name in METHODS}


def write_sections(path, sections):
    """JSON with a line for each entry of a section."""

    def section(name, entries):
        lines = ",\n".join(f"  {json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
        return f" {json.dumps(name)}: {{\n{lines}\n }}"

    path.write_text("{\n" + ",\n".join(section(*item) for item in sections.items()) + "\n}\n")


def _accept(is_chosen):
    old = recorded()

    def renewed(stored, names, make):
        return {name: make(name) if is_chosen(name) or name not in stored else stored[name] for name in names}

    def summary(case):
        if case.endswith(cases.FORMERLY):
            return old["cases"].get(case) or old["cases"][case.removesuffix(cases.FORMERLY)]
        return " ".join(map(":".join, digests(RECORDERS[case]()).items()))

    old["options"] = _grouped(renewed(recorded_options(), METHODS, option_defaults))  # `switches` reads these.
    refusals = renewed(old["refusals"], cases.REFUSED, refusal)
    in_order = [case for case in old["cases"] | RECORDERS if case in RECORDERS]  # So that only changed lines differ.
    write_sections(DIGESTS, old | {"cases": renewed(old["cases"], in_order, summary), "refusals": refusals})


def _dump(folder, is_chosen):
    folder.mkdir(parents=True, exist_ok=True)
    for case in filter(is_chosen, RECORDERS):
        parts = RECORDERS[case]()
        lines = [f"{part} {json.dumps(line)}\n" for part, lines in parts.items() for line in lines]
        (folder / re.sub(r"[^\w=.,-]", "+", case)).write_text("".join(lines))
        if changed := [part for part, value in digests(parts).items() if value != recorded_digests(case).get(part)]:
            print(f"{case}: differs in {', '.join(changed)}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write", action="store_true", help=f"Write {DIGESTS.name} in place of a folder.")
    parser.add_argument("arguments", nargs="*", metavar="DIR WORD")
    given = parser.parse_args()
    if not (given.write or given.arguments):
        parser.error("give a folder, or --write")
    words = given.arguments[not given.write :]
    logging.disable(logging.WARNING)

    def is_chosen(case):
        return not words or any(word in case for word in words)

    if given.write:
        _accept(is_chosen)
    else:
        _dump(Path(given.arguments[0]), is_chosen)


if __name__ == "__main__":
    main()
