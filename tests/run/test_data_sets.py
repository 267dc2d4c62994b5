"""Large sets, mixtures and rows in memory, as a run uses them."""

import collections
import contextlib
import itertools
import json
import shutil
import types

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import jaxreflect
from jaxreflect import UserError
from jaxreflect.run import problems as sets
from jaxreflect.run.grading import Verifiers
from jaxreflect.run.run_data import open_data
from jaxreflect.run.settings import resolve
from jaxreflect.run.storage.directory import RunDirectory
from jaxreflect.tasks.data import large, mixtures
from jaxreflect.tasks.problem import Response
from tests.helpers import smoke, write_jsonl
from tests.run.runs import assert_same_run, untimed


def rows(count, word="Digits"):
    return [{"prompt": f"{word} like {100 + n}?", "answer": str(100 + n)} for n in range(count)]


def load(train, begun_with=None, problems=20, **data):
    settings = resolve({"data": {"train": train, **data}, "eval": {"problems": problems}}).settings
    return sets.load_sets(settings.data, settings.eval, begun_with=begun_with)


@pytest.fixture
def small_is_large(monkeypatch):
    monkeypatch.setattr(large, "ROWS", 50)
    monkeypatch.setattr(large, "_SAMPLE", 20)
    monkeypatch.setattr(large, "_LONGEST", 16)


def chat(n):
    turns = [("system", f"Be {n}."), ("user", f"Say {n % 400}."), ("assistant", f"It is {n}.")]
    return {"messages": [{"role": role, "content": text} for role, text in turns]}


LAYOUTS = {
    "text.jsonl": lambda n: {
        "prompt": ("Say  {}", "say {}")[n % 3 > 0].format(n % 400) + " !" * (n == 77),
        "answer": n,
    },
    "chats.jsonl": chat,
    "chats.csv": lambda n: {"messages": json.dumps(chat(n)["messages"])},
    # Only a 3 shows that these count from 1, and only the options tell some of the questions apart.
    "choices.jsonl": lambda n: {"question": f"{n % 200}?", "choices": ["a", "b", f"c{n % 400}"], "answer": n % 3 + 1},
    "commas.csv": lambda n: {"prompt": f"{n}?", "answer": ("4,5", "1,125")[n % 2]},
    "lists.csv": lambda n: {"prompt": f"{n}?", "answer": ("['a']", "7")[n % 2]},
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_large_set_gives_a_run_just_what_a_list_would(tmp_path, small_is_large, name):
    records, path = list(map(LAYOUTS[name], range(560))), tmp_path / name
    if name.endswith(".csv"):
        quoted = ([f'"{cell.replace(chr(34), chr(34) * 2)}"' for cell in row.values()] for row in records)
        path.write_text("".join(";".join(cells) + "\n" for cells in [records[0], *quoted]))
    else:
        write_jsonl(path, records)
    (train, held), (listed, listed_held) = load(path, system="Hi"), load(path, "0" * 64, system="Hi")
    assert isinstance(train, large.LargeSet) and isinstance(listed, list)
    assert list(train) == listed and held == listed_held
    assert sets.step_problems(train, 3, 70, 8) == sets.step_problems(listed, 3, 70, 8)
    assert sets.representatives(train) == sets.representatives(listed)
    assert sets.places_of(train, {listed[9].id, "other"}) == {listed[9].id: 9}


def test_a_large_set_reads_few_rows_and_still_sees_any_change(tmp_path, small_is_large, monkeypatch, caplog):
    records, path, read = rows(2000), tmp_path / "a.jsonl", []
    monkeypatch.setattr(large._Index, "problem", lambda *a, usual=large._Index.problem: read.append(1) or usual(*a))

    def fingerprint(**data):
        write_jsonl(path, records)
        train, held = load(path, **data)
        return sets.fingerprint([train, *held.values()])

    first = fingerprint()
    assert len(read) < 50
    assert fingerprint(begun_with=first) == first
    records[1234]["answer"] = "0"
    assert fingerprint() != first
    fingerprint(eval=[{"prompt": "digits LIKE 1500?", "answer": "1"}, *rows(1, "Others")])
    assert "1 of the 2 evaluation problems" in caplog.text and "line 1401" in caplog.text


def test_odd_rows_of_a_large_set_are_found_before_the_run(tmp_path, small_is_large):
    records, path = rows(2000), tmp_path / "a.jsonl"
    records[1500]["answer"], records[1600]["prompt"] = None, "Long " * 99
    write_jsonl(path, records)
    train, _ = load(path, problems=0)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sets, "_CHECKED_VISITS", 4)
        assert {train[1500].id, train[1600].id} < {problem.id for problem in sets.to_check(train, 0, 500)}
    write_jsonl(path, [*records[:1700], {"prompt": " ", "answer": "1"}, *records])
    with pytest.raises(UserError, match=r"line 1701: the prompt.*is empty"):
        load(path)


def test_a_long_reply_in_a_large_set_of_arrow_chats_is_found(tmp_path, small_is_large):
    records = list(map(chat, range(300)))
    records[3]["messages"][-1]["content"] = "Long " * 99
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records[::-1]), tmp_path / "a.parquet")
    train, _ = load(tmp_path / "a.parquet", problems=0)
    assert "Long " * 99 in [problem.solution for problem in train.longest()]


def test_a_fork_starts_other_data_anew_and_warns_only_if_other_rows_are_held_out(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "rows").mkdir()  # It has nothing to do with the spec rows:HASH.
    for split in ("train", "test"):
        write_jsonl(tmp_path / f"rows/{split}.jsonl", rows(9, split))

    def mixture(*weights):
        return [{"source": rows(9, word), "weight": weight} for word, weight in zip("AB", weights, strict=True)]

    begun = open_data(origin := resolve({"data": {"train": mixture(3, 1)}}), True)
    history = types.SimpleNamespace(held_out=begun.held_out, train_fingerprint=begun.train_fingerprint, data_offset=0)
    stored = origin.record() | {"data_fingerprint": begun.fingerprint}

    def fork(train):
        caplog.clear()
        past = types.SimpleNamespace(stored=stored, history=history, fork_step=2)
        data = open_data(resolve({"data": {"train": train}}), True, past)
        assert (data.offset < 0) == data.is_new
        return data.is_new, "held out afresh" in caplog.text

    assert fork(mixture(0.3, 0.1)) == (False, False)
    assert fork(mixture(1, 1)) == fork("rows") == fork(["rows", "digits"]) == (True, False)
    assert fork(rows(9)) == fork(["digits", rows(9)]) == fork("rows/train.jsonl") == (True, True)


@pytest.mark.parametrize("weights", [(3, 1), (0.7, 0.2, 0.1), (1, 1, 1), (1000, 0.5)])
def test_any_place_in_a_mixture_is_found_without_those_before_it(weights):
    turns = list(itertools.islice(mixtures.interleaved(weights, 0), 120))
    assert [next(mixtures.interleaved(weights, place)) for place in range(120)] == turns
    for part, weight in enumerate(weights):
        counts = [count for each, count in turns if each == part]
        assert counts == list(range(len(counts))) and abs(len(counts) - 120 * weight / sum(weights)) <= 1


def test_weights_are_shares_of_each_step_and_each_source_has_its_own_epochs():
    sources = [{"source": rows(6), "name": "few", "weight": 3}, {"source": rows(40, "Many"), "name": "many"}]
    train, _ = load(sources, problems=0)
    assert len(train) == 46
    steps = [sets.step_problems(train, 5, step, 8) for step in range(20)]
    assert all(collections.Counter(p.origin.name for p in step) == {"few": 6, "many": 2} for step in steps)
    assert set(collections.Counter(p.id for step in steps for p in step).values()) == {20, 1}
    assert sets.step_problems(train, 5, 3, 4, offset=-4) == steps[1][:4] != sets.step_problems(train, 6, 2, 4)
    picked = mixtures.pick(train, 400, np.random.default_rng(0))
    assert 270 < sum(problem.origin.name == "few" for problem in picked) < 330

    joined, _ = load([rows(6), rows(40, "Many")], problems=0)
    assert len({problem.id for problem in sets.step_problems(joined, 5, 0, 46)}) == 46


def test_each_source_is_evaluated_and_graded_in_its_own_way():
    sources = [{"source": rows(10), "name": "sums", "verifier": "math", "grading": {"weights": [2]}}, "digits"]
    settings = resolve({"data": {"train": sources}}).settings
    train, held = sets.load_sets(settings.data, settings.eval)
    assert {name: len(problems) for name, problems in held.items()} == {"sums": 1, "digits": 16}
    assert len(train) == 9 + 64
    with contextlib.closing(Verifiers(settings)) as verifiers:
        assert verifiers.spec(train) == ["math", "digits"] and verifiers.spec(held["sums"], train) == "math"
        replies = [(train[-1], "1a"), (train[0], rf"\boxed{{{train[0].answer}}}"), (train[-1], "11")]
        verdicts = verifiers.for_problems(train)([Response(*reply) for reply in replies])
        assert [verdict.score for verdict in verdicts] == [0.5, 2, 1]
        with pytest.raises(UserError, match="not clear which grades"):
            verifiers.for_problems(jaxreflect.load_problems(rows(1)), fallback=train)


def brevity(completions, **columns):
    return [1 / (1 + len(text)) for text in completions]


@pytest.mark.contract
def test_rows_in_memory_are_stored_so_that_a_resume_and_a_fork_need_only_the_run(tmp_path):
    def train(name, steps):
        config = smoke(steps=steps, eval__every=1)
        config.data.train = [
            {"source": rows(8), "name": "given", "weight": 3, "verifier": brevity},
            {"source": "digits", "weight": 1},
        ]
        config.data.eval = [{"source": [{**row, "prompt": row["prompt"] + "?"} for row in rows(16)], "name": "given"}]
        return jaxreflect.train(config, tmp_path / name)

    whole, begun = train("whole", 2), train("parted", 1)
    stored = json.loads((begun.workdir / "config.json").read_text())
    assert "like 10" not in json.dumps(stored) and "data.train" in stored["code"]
    fork = jaxreflect.train(workdir=tmp_path / "fork", origin=begun.workdir, overrides={"steps": 2})
    assert_same_run(jaxreflect.train(workdir=begun.workdir, overrides={"steps": 2}), whole)
    assert untimed(fork) == untimed(whole)

    last, logged = whole.metrics[-1], RunDirectory(whole.workdir).read_rollouts("train", 2)
    assert collections.Counter(row["source"] for row in logged) == {"given": 24, "digits": 8}
    assert last["reward/source/given"] == last["reward/brevity"] != last["reward/source/digits"]
    assert "eval/reward/brevity" in last

    shutil.rmtree(begun.workdir / "data")
    assert jaxreflect.train(workdir=fork.workdir).metrics == fork.metrics
    with pytest.raises(UserError, match=r"copy of its rows.*is missing or damaged"):
        jaxreflect.train(workdir=begun.workdir)


@pytest.mark.contract
def test_a_run_on_a_large_set_resumes_whether_or_not_it_began_with_all_rows_in_memory(tmp_path, monkeypatch):
    write_jsonl(tmp_path / "a.jsonl", rows(200))

    def train(name, steps):
        result = jaxreflect.train(
            smoke(steps=steps, verifier="digits", data__train=tmp_path / "a.jsonl"), tmp_path / name
        )
        return result, json.loads((result.workdir / "config.json").read_text())["data_fingerprint"]

    _, of_problems = train("listed", 1)
    monkeypatch.setattr(large, "ROWS", 50)
    _, of_rows = train("large", 1)
    (listed, kept), (on_demand, again) = train("listed", 2), train("large", 2)
    assert kept == of_problems != of_rows == again
    assert_same_run(listed, on_demand)
