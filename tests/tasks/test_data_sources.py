"""Built-in tasks, reasoning-gym and tensorflow-datasets."""

import ast
import json
import random
import re
import socket
import sys

import numpy as np
import pytest

from jaxreflect import UserError
from jaxreflect.tasks import data
from jaxreflect.tasks.data import load_problems
from jaxreflect.tasks.data.tfds import offline_tfds
from tests.helpers import DATA
from tests.tasks.tfds_data import prepare_gsm8k

GSM8K = DATA / "gsm8k"


def contents(problems):
    return sorted((problem.prompt, problem.answer, problem.solution, problem.verifier) for problem in problems)


def test_the_quickstart_holds_out_problems_whose_arguments_never_occur_in_training():
    train, test = load_problems("requests"), load_problems("requests:test")
    assert len({problem.prompt for problem in test}) >= 200
    assert ("Ring Omar for me.", "phone(Omar)") in {(problem.prompt, problem.answer) for problem in test}
    seen = " ".join(problem.prompt + problem.answer for problem in train).lower()
    assert not any(re.fullmatch(r"\w+\((\w+)\)", problem.answer)[1].lower() in seen for problem in test)


def test_a_split_in_the_spec_wins_over_the_default():
    (first, *_), (other, *_) = load_problems("digits", "test"), load_problems("requests:train", "test")
    assert (first.id, first.verifier) == ("digits:test:0", "digits")
    assert (other.id, other.verifier) == ("requests:train:0", "verbatim")


@pytest.mark.parametrize(
    ("spec", "test"),
    [
        ("requests:train", "requests:test"),
        ("countdown", "countdown:test"),
        ("gym:gcd:size=5:max_value=9", "gym:gcd:test:max_value=9"),
        ("train.jsonl", None),
    ],
)
def test_the_matching_test_split(spec, test):
    assert data.test_split_of(spec) == test


def test_countdown_answers_solve_their_puzzles(monkeypatch):
    monkeypatch.setattr(data.gym, "_TRAIN_SIZE", 40)
    problems = load_problems("countdown")
    assert len(problems) == 40
    for problem in problems:
        used = [node.value for node in ast.walk(ast.parse(problem.answer)) if isinstance(node, ast.Constant)]
        assert sorted(used) == problem.target.numbers
        assert eval(problem.answer) == pytest.approx(problem.target.target)


def test_gym_splits_are_repeatable_and_disjoint_even_where_problems_are_few(caplog):
    spec = "gym:gcd:max_value=9"
    train, test = load_problems(spec), load_problems(data.test_split_of(spec))
    assert train == load_problems(spec)
    prompts = [problem.prompt for problem in train + test]
    assert len(set(prompts)) == len(prompts) and "gave only" in caplog.text
    assert (test[0].verifier, test[0].target.task, test[0].target.entry["answer"]) == ("gym", "gcd", test[0].answer)


def test_a_generator_that_uses_the_global_random_state_is_repeatable_and_leaves_it_alone():
    first = load_problems("gym:list_functions:size=40")
    random.random()
    state = random.getstate()
    assert load_problems("gym:list_functions:size=40") == first and random.getstate() == state


def test_gym_options_set_the_size_and_the_seed():
    first, second = (load_problems(f"gym:gcd:size=7:seed={seed}") for seed in (0, 1000))
    assert len(first) == len(second) == 7 and contents(first) != contents(second)


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ("digits:dev", "Unknown split"),
        ("gym:gcd:dev", "Unknown split"),
        ("gym:leg_countin", "Did you mean 'leg_counting'"),
        ("gym:gcd:max_valeu=9", "Did you mean 'max_value'"),
        ("gym:gcd:min_numbers=0", "does not accept its options"),
        ("gym:gcd:size=many", "whole number"),
    ],
)
def test_a_bad_spec_is_named(spec, cause):
    with pytest.raises(UserError, match=cause):
        load_problems(spec)


@pytest.mark.parametrize(
    ("spec", "module", "extra"), [("countdown", "reasoning_gym", "gym"), ("tfds:gsm8k", "tensorflow_datasets", "tfds")]
)
def test_a_missing_library_names_its_extra(monkeypatch, spec, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{extra}\]'"):
        load_problems(spec)


@pytest.fixture
def tfds_dir(tmp_path, monkeypatch):
    """An empty TFDS folder. A test that tries to reach any host fails."""
    attempts = []

    def refuse(*arguments, **options):
        attempts.append(arguments)
        raise OSError("no network in tests")

    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    yield tmp_path / "tfds"
    assert not attempts and "tensorflow" not in sys.modules


def test_tfds_gives_the_rows_of_the_file_in_a_stable_order(tfds_dir, tmp_path):
    files = {split: tmp_path / f"{split}.jsonl" for split in ("train", "test")}
    for split, file in files.items():
        rows = [{"question": f"Zoë's {split} {n}?", "answer": f"Count.\n#### {n:,}"} for n in range(995, 1005)]
        file.write_text("".join(json.dumps(row) + "\n" for row in rows))
    prepare_gsm8k(tfds_dir, **{f"{split}_file": file for split, file in files.items()})
    train = load_problems("tfds:gsm8k")
    assert contents(train) == contents(load_problems(str(files["train"])))
    assert train == load_problems("tfds:gsm8k") and train[0].columns["answer"].startswith("Count.")
    assert contents(load_problems(data.test_split_of("tfds:gsm8k"))) == contents(load_problems(str(files["test"])))
    assert contents(load_problems("tfds:gsm8k:1.0.0:train[:3]")) == contents(train[:3])
    with pytest.raises(UserError, match=r"Unknown split.*test, train"):
        load_problems("tfds:gsm8k:dev")


def test_tfds_prepares_a_set_on_first_use(tfds_dir, capsys):
    tfds = offline_tfds()

    class LocalSums(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {"ask": tfds.features.Text(), "answer": np.int64, "tags": tfds.features.Sequence(np.str_)}
            return tfds.core.DatasetInfo(builder=self, features=tfds.features.FeaturesDict(features))

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples(1), "validation": self._generate_examples(2)}

        def _generate_examples(self, n):
            yield n, {"ask": f"{n}+{n}?", "answer": 2 * n, "tags": ["sum"]}

    (problem,) = load_problems("tfds:local_sums", "test", data.Columns(prompt="ask"))
    assert (problem.prompt, problem.answer, problem.columns["tags"]) == ("2+2?", "4", ["sum"])
    assert data.test_split_of("tfds:local_sums") == "tfds:local_sums:validation"
    assert capsys.readouterr().out == ""


@pytest.mark.parametrize("spec", ["tfds:no_such_set", "tfds:huggingface:gsm8k", "tfds:gs://bucket/set"])
def test_an_unknown_tfds_name_is_not_looked_up_anywhere(tfds_dir, spec):
    with pytest.raises(UserError, match=r"neither in the TFDS catalogue|not of the form"):
        load_problems(spec)


@pytest.mark.slow
@pytest.mark.skipif(not GSM8K.is_dir(), reason="needs the public data sets")
def test_all_of_gsm8k_is_the_same_through_tfds(tfds_dir):
    prepare_gsm8k(tfds_dir, GSM8K / "train.jsonl", GSM8K / "test.jsonl")
    for split in ("train", "test"):
        assert contents(load_problems("tfds:gsm8k", split)) == contents(load_problems(str(GSM8K / f"{split}.jsonl")))
