"""Data from memory, folders, globs, workbooks and `hf:`, and lists of sources."""

import copy
import datetime
import json
import pickle
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

from jaxreflect import UserError, load_problems
from jaxreflect.run.data_config import DataConfig
from jaxreflect.tasks import data
from jaxreflect.tasks.data import Columns
from jaxreflect.tasks.data import rows as given
from jaxreflect.tasks.problem import Problem
from tests.helpers import write_jsonl


def sums(*numbers):
    return [{"prompt": f"{n} + 1?", "answer": str(n + 1)} for n in numbers]


def answers(spec, *arguments):
    return [int(problem.answer) - 1 for problem in load_problems(spec, *arguments)]


def write(folder, files):
    for name, rows in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if name.endswith(".parquet"):
            pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
        else:
            write_jsonl(path, rows)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def datasets(tmp_path, monkeypatch):
    library = pytest.importorskip("datasets")
    monkeypatch.setattr(library.config, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(library.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(library.config, "HF_DATASETS_CACHE", tmp_path / "cache")
    return library


def test_rows_in_memory_are_read_as_a_file_of_them_is(tmp_path, monkeypatch):
    monkeypatch.setattr(given, "_PART_BYTES", 60)
    rows = [*sums(1, 2, 3), {"question": "Which\u2028fish?", "choices": ["seal", "cod"], "answer": 1, "source": "zoo"}]
    write(tmp_path, {"rows.jsonl": rows})
    pairs = zip(load_problems(rows), load_problems("rows.jsonl"), strict=True)
    for number, (problem, filed) in enumerate(pairs, 1):
        assert (problem.prompt, problem.answer, problem.columns) == (filed.prompt, filed.answer, filed.columns)
        assert problem.id.endswith(f", row {number}")
    [problem] = load_problems(
        [{"prompt": "a", "answer": np.int64(7), "on": datetime.date(2020, 1, 2), "x": np.ones(1)}]
    )
    assert problem.columns == {"prompt": "a", "answer": 7, "on": "2020-01-02", "x": [1.0]}


def test_a_spec_of_rows_is_short_text_that_keeps_them_through_copies():
    rows = sums(1, 2)
    spec = DataConfig(train=[{"source": rows, "weight": 2}, "digits"]).train
    rows.clear()
    assert spec == DataConfig(train=[{"source": sums(1, 2), "weight": 2.0}, {"source": "digits"}]).train
    assert spec != DataConfig(train=[{"source": sums(1, 3), "weight": 2}, "digits"]).train
    assert len(spec) < 100 and json.loads(spec)[1] == {"source": "digits"}
    for twin in (copy.deepcopy(spec), pickle.loads(pickle.dumps(spec))):
        assert answers(twin)[:2] == [1, 2]


def test_rows_with_a_column_called_source_are_rows():
    assert answers([{"source": "digits", "weight": 2, "verifier": "math", "Problem": "1?", "answer": "2"}]) == [1]
    [problem] = load_problems([{"source": "digits"}], "train", Columns(prompt="source"))
    assert problem.prompt == "digits"
    assert len(load_problems([{"source": "digits"}])) == 64


def test_sources_have_their_own_columns_and_distinct_ids(tmp_path):
    write(tmp_path, {"a.jsonl": [{"q": "1?", "gold": "2"}]})
    sources = [{"source": "a.jsonl", "columns": {"prompt": "q", "answer": "gold"}}]
    sources += [{"source": "levels:size=1", "name": "one"}, "levels:size=2"]
    for spec in (sources, json.dumps(sources, indent=1)):
        problems = load_problems(spec)
        assert [p.id for p in problems[:3]] == ["a.jsonl, line 1", "one: level 0", "levels:size=2: level 0"]
        assert (problems[0].prompt, problems[0].answer, problems[1].origin.name) == ("1?", "2", "one")


def test_each_source_of_data_eval_is_a_set_of_its_own():
    assert DataConfig(eval="a.jsonl, b.jsonl").eval == DataConfig(eval=["a.jsonl", "b.jsonl"]).eval
    assert [answers(spec) for spec in DataConfig(eval=sums(1, 2)).eval] == [[1, 2]]
    config = DataConfig(eval=[sums(1), {"source": sums(2), "verifier": "math"}])
    assert [answers(spec) for spec in config.eval] == [[1], [2]]
    assert DataConfig(eval=config.eval) == config
    with pytest.raises(UserError, match="Remove the weight"):
        DataConfig(eval=[{"source": "digits", "weight": 2}])


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ([], "is an empty list"),
        ({"prompt": ["a"]}, "must be text, a list of dicts.*not dict"),
        ({"prompt": ["a"], "answer": ["b"]}, r"Dataset.from_dict.*dataset.select"),
        ([Problem("a", "1?")], "data.train takes rows, not Problem objects"),
        ([*sums(1), "2 + 1?"], "row 2: expected a dict"),
        ([{"prompt": "a", "tags": {1}}], "row 1 cannot be stored.*type set"),
        ([{"source": "a", "wieght": 2}], "Did you mean 'weight'"),
        ([{"source": "Bonjour", "target": "Hello"}], "If these are rows, set data.columns.prompt"),
        ([{"source": "a", "weight": 0}], r"\[0\].weight must be a number above 0"),
        ([{"source": "a", "weight": "2"}], "must be a number"),
        ([{"source": "a", "columns": {"promt": "q"}}], r"Did you mean 'data.train\[0\].columns.prompt'"),
        ([{"source": "a", "grading": {"success": 2}}], "own verifier"),
        ([{"source": "a", "verifier": "math", "grading": {"workers": 2}}], "for the whole run"),
        (["a", {"source": "a"}], "two sources called 'a'"),
        ([{"source": ["a", "b"]}], "itself a list of sources"),
        ("[{'source': 'a'}]", "not valid JSON"),
    ],
)
def test_what_is_not_data_is_refused(value, message):
    with pytest.raises(UserError, match=message):
        DataConfig(train=value)


def test_a_folder_and_a_glob_give_their_shards_in_natural_order(tmp_path):
    shards = {"part-10.jsonl": sums(10), "part-2.jsonl": sums(2, 3), "part-3.jsonl": [], ".part-4.jsonl": sums(4)}
    write(tmp_path / "set", {**shards, "README.md": [], ".ipynb_checkpoints/part-2.jsonl": sums(2)})
    assert answers("set") == answers(tmp_path / "set") == answers("set/part-*") == answers("**/*.jsonl") == [2, 3, 10]
    assert load_problems("set/")[2].id == "set/part-10.jsonl, line 1"
    assert data.test_split_of("set") is None
    write(tmp_path, {"a[1]:b.jsonl": sums(5)})
    assert answers("a[1]:b.jsonl") == [5]


@pytest.mark.parametrize(
    ("train", "test", "split"),
    [
        ("data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet", "test"),
        ("gsm_train.jsonl", "gsm_dev.jsonl", "validation"),
        ("trainset.jsonl", "testset.jsonl", "test"),
        ("myTrainData.jsonl", "myTestData.jsonl", "test"),
        ("train_test_split/train.jsonl", "train_test_split/test.jsonl", "test"),
        ("train/contest.jsonl", "test/contest.jsonl", "test"),
    ],
)
def test_a_folder_has_the_splits_that_its_paths_name(tmp_path, train, test, split):
    write(tmp_path / "set", {train: sums(1), test: sums(2), "metadata.json": [{"version": 1}]})
    assert (answers("set"), answers("set", "test"), answers("set:train", "test")) == ([1], [2], [1])
    assert data.test_split_of("set") == f"set:{split}" and answers(f"set:{split}") == [2]
    assert data.test_split_of(f"set:{split}") is None


@pytest.mark.parametrize(
    ("files", "spec", "message"),
    [
        (
            {"a.parquet": sums(1), "b.parquet": [{"prompt": "2?", "label": "3"}]},
            "set",
            "^set/b.parquet has other columns than set/a.parquet: it lacks 'answer' and adds 'label'. Give",
        ),
        ({"main/train.jsonl": sums(1), "socratic/train.jsonl": sums(1)}, "set", "subsets: 'main', 'socratic'"),
        ({f"train_{kind}-0-of-1.jsonl": sums(1) for kind in ("gen", "sft")}, "set", "as in set:train_sft"),
        ({"train.jsonl": sums(1), "train.parquet": sums(1)}, "set", "several formats"),
        ({"train-00000-of-00002.jsonl": sums(1)}, "set", "1 of the 2 shards"),
        ({"dev.jsonl": sums(1), "test.jsonl": sums(1)}, "set", "Name one, as in set:test"),
        ({"a.jsonl": sums(1), "b_test.jsonl": sums(1)}, "set", "b_test.jsonl is named for a split and a.jsonl is not"),
        ({"train.jsonl": sums(1)}, "set:tset", "Unknown split of set: 'tset'"),
        ({"train.jsonl": sums(1)}, "set:train_foo", "Unknown split of set: 'train_foo'"),
        ({"train.jsonl": sums(1)}, "set:train[:2]", "only hf: and tfds: take"),
        ({"train.jsonl": sums(1), "train_socratic.jsonl": sums(1)}, "set", "several versions of a split"),
        ({"unit_test_train.jsonl": sums(1), "unit_test_test.jsonl": sums(2)}, "set", "names several splits"),
        ({"human_eval/train.jsonl": sums(1), "human_eval/test.jsonl": sums(2)}, "set", "names several splits"),
        ({"mytrain.jsonl": sums(1), "mytest.jsonl": sums(2)}, "set", "may be splits"),
        ({}, ["What is 1 + 1?"], 'give it as a row: {"prompt"'),
        ({}, ["Add 1 and 1."], 'give it as a row: {"prompt"'),
        ({"a.jsonl": sums(1)}, "set:test", "Leave out :test"),
        ({"a.jsonl": sums(1)}, "set/a.jsonl:test", "not a workbook"),
        ({"a.jsonl": sums(1)}, "set/*.csv", "No file matches"),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, files, spec, message):
    write(tmp_path / "set", files)
    with pytest.raises(UserError, match=message):
        load_problems(spec)


def test_a_split_is_chosen_by_its_exact_name(tmp_path):
    names = ["train", "test", "train_sft-0-of-2", "train_sft-1-of-2", "test_sft-0-of-1", "dev_1", "dev_2"]
    write(tmp_path / "set", {f"data/{name}.jsonl": sums(n) for n, name in enumerate(names)})
    assert (answers("set:train"), answers(data.test_split_of("set:train"))) == ([0], [1])
    assert (answers("set:train_sft"), answers(data.test_split_of("set:train_sft"))) == ([2, 3], [4])
    assert answers("set:validation") == [5, 6] and data.test_split_of("set:test_sft") is None


def test_only_the_last_save_to_a_folder_is_read(datasets):
    old, new = (datasets.Dataset.from_list(rows) for rows in (sums(1, 2, 3), sums(4, 5)))
    datasets.DatasetDict(train=old, test=old).save_to_disk("saved", num_shards={"train": 3, "test": 1})
    datasets.DatasetDict(train=new).save_to_disk("saved")
    assert answers("saved") == answers("saved/train") == [4, 5] and data.test_split_of("saved") is None
    new.save_to_disk("saved")
    with pytest.raises(UserError, match="both a Dataset and a DatasetDict"):
        load_problems("saved")


@pytest.mark.parametrize("kind", ["memory", "saved", "parquet", "hf"])
def test_an_answer_that_is_a_class_label_is_warned_of(datasets, caplog, kind):
    rows = datasets.Dataset.from_list([{"prompt": "a", "answer": kind}]).class_encode_column("answer")
    rows.save_to_disk("saved")
    rows.to_parquet("hub/train.parquet")
    [problem] = load_problems({"memory": rows, "saved": "saved", "parquet": "hub", "hf": "hf:hub"}[kind])
    assert problem.answer == "0" and caplog.text.count(f"such as 0 for {kind!r}") == 1


def test_json_shards_may_differ_in_a_column_that_rows_leave_out(tmp_path):
    write(tmp_path, {"a.jsonl": [*sums(1), sums(2)[0] | {"hint": "2"}], "b.jsonl": sums(3)})
    assert answers("*.jsonl") == [1, 2, 3]


def test_each_shard_of_bfcl_finds_its_own_answers(tmp_path):
    for name in ("a", "b"):
        question = {"id": "0", "question": [[{"role": "user", "content": "Go"}]], "function": [{"name": name}]}
        answer = {"id": "0", "ground_truth": [{name: {}}]}
        write(tmp_path / "set", {f"{name}.json": [question], f"possible_answer/{name}.json": [answer]})
    assert [problem.answer for problem in load_problems("set")] == ['[{"a": {}}]', '[{"b": {}}]']


def test_a_dataset_is_read_from_memory_from_disk_and_through_hf(tmp_path, datasets):
    train, test = (datasets.Dataset.from_list(rows) for rows in (sums(1, 2, 3), sums(4)))
    assert answers(train.select([2, 0])) == [3, 1]
    assert DataConfig(train=train).train == DataConfig(train=train.map(lambda row: row)).train
    assert answers(train.with_transform(lambda rows: rows | {"answer": ["9"] * len(rows["answer"])})) == [8] * 3
    with pytest.raises(UserError, match=r"Give one, as in dataset\['train'\]"):
        load_problems(splits := datasets.DatasetDict(train=train, test=test, train_hard=test))

    splits.save_to_disk("saved", num_shards={"train": 2, "test": 1, "train_hard": 1})
    datasets.load_from_disk("saved")["train"].map(lambda row: {"answer": "0"})  # It leaves a cache in the folder.
    assert (answers("saved"), answers("saved", "test"), answers("saved:train_hard")) == ([1, 2, 3], [4], [4])
    assert answers("saved/train") == [1, 2, 3]

    write(tmp_path / "hub", {"a/train.jsonl": sums(1, 2, 3), "a/test.jsonl": sums(4), "b/train.jsonl": sums(5)})
    card = "".join(f"- config_name: {name}\n  data_dir: {name}\n" for name in "ab")
    (tmp_path / "hub/README.md").write_text(f"---\nconfigs:\n{card}---\n")
    assert answers("hf:hub:train[1:]:subset=a") == [2, 3]
    assert [problem.id for problem in load_problems("hf:hub:subset=b")] == ["hf:hub:train:subset=b, row 1"]
    assert data.test_split_of("hf:hub:train[1:]:subset=a") == "hf:hub:test:subset=a"
    assert data.test_split_of("hf:hub:test:subset=a") is None
    refused = {
        "hf:hub": r"\['a', 'b'\].*subset=SUBSET",
        "hf:hub:a:train": "not of the form",
        "hf:hub:subst=a": "subset",
    }
    for spec, message in refused.items():
        with pytest.raises(UserError, match=message):
            load_problems(spec)


def test_values_that_arrow_keeps_as_json_text_are_decoded():
    chat = [{"role": "user", "content": "1?"}]
    prompts = pyarrow.array([json.dumps(chat[0])], pyarrow.json_())
    table = pyarrow.table({"prompt": pyarrow.ListArray.from_arrays([0, 1], prompts)})
    with pyarrow.ipc.new_file("set.arrow", table.schema) as writer:
        writer.write_table(table)
    assert load_problems("set.arrow")[0].prompt == chat


def write_workbook(path, sheets, merged=()):
    """The least that makes an .xlsx file. A sheet whose name begins with _ is hidden, and bytes are a cell's XML."""

    def cell(value):
        if isinstance(value, bytes):
            return value.decode()
        if isinstance(value, datetime.date):
            return f's="1"><v>{(value - datetime.date(1899, 12, 30)).days}</v>'
        if isinstance(value, str):
            return f't="inlineStr"><is><t>{escape(value)}</t></is>'
        return f't="b"><v>{value:d}</v>' if isinstance(value, bool) else f"><v>{value!r}</v>"

    listed = links = ""
    with zipfile.ZipFile(path, "w") as book:
        for index, (name, rows) in enumerate(sheets.items(), 1):
            cells = (
                "".join(f'<c r="{"ABCDE"[i]}{r}" {cell(value)}</c>' for i, value in enumerate(row) if value is not None)
                for r, row in enumerate(rows, 1)
            )
            body = "".join(f'<row r="{r}">{row}</row>' for r, row in enumerate(cells, 1))
            merges = "".join(f'<mergeCell ref="{cells}"/>' for cells in merged)
            body = f"<sheetData>{body}</sheetData><mergeCells>{merges}</mergeCells>"
            book.writestr(f"xl/worksheets/{index}.xml", f"<worksheet>{body}</worksheet>")
            state = "hidden" if name.startswith("_") else "visible"
            listed += f'<sheet name="{name}" sheetId="{index}" state="{state}" r:id="s{index}"/>'
            links += f'<Relationship Id="s{index}" Type="{_OFFICE}/worksheet" Target="worksheets/{index}.xml"/>'
        book.writestr("xl/workbook.xml", f'<workbook xmlns:r="{_OFFICE}"><sheets>{listed}</sheets></workbook>')
        book.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        main = f'<Relationship Id="w" Type="{_OFFICE}/officeDocument" Target="xl/workbook.xml"/>'
        book.writestr("_rels/.rels", f"<Relationships>{main}</Relationships>")
        styles = '<cellXfs><xf numFmtId="0"/><xf numFmtId="14"/></cellXfs>'
        book.writestr("xl/styles.xml", f"<styleSheet>{styles}</styleSheet>")


_OFFICE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
HEADER = ["Question", "Answer"]


def test_a_workbook_is_read_as_a_person_sees_it(caplog):
    values = [42.0, 0.1 + 0.2, 1e-5, "007", True, datetime.date(2024, 1, 2), None]
    table = [[], [None, "Our problems"], [None, *HEADER], [], *([None, "One\ntwo?", value] for value in values)]
    write_workbook("book.xlsx", {"Notes": [["Read me"]], "Sums": table, "_Old": [HEADER, ["1?", 2]], "Empty": []})
    problems = load_problems("book.xlsx")
    assert [problem.answer for problem in problems] == ["42", "0.3", "0.00001", "007", "TRUE", "2024-01-02", None]
    assert (problems[1].id, problems[1].prompt) == ("book.xlsx:Sums, row 6", "One\ntwo?")
    assert "row 10: 'Answer' is a date" in caplog.text
    assert answers("book.xlsx:_Old") == [1]


def test_a_cell_that_is_merged_over_rows_belongs_to_each():
    table = [HEADER, [], ["1?", 2], ["One?"], ["2?", 3], [], ["3?", 4]]
    write_workbook("book.xlsx", {"Sums": table}, merged=["A1:A2", "B1:B2", "B3:B4", "A5:A6", "B5:B6"])
    assert answers("book.xlsx") == [1, 1, 2, 3]


def test_an_open_document_workbook_is_read():
    cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'.format
    rows = "".join(f"<table:table-row>{''.join(map(cell, row))}</table:table-row>" for row in (HEADER, ["1?", 2]))
    with zipfile.ZipFile("book.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        book.writestr("content.xml", f'<table:table table:name="Sums">{rows}</table:table>')
    assert answers("book.ods") == [1]


def test_a_formula_that_gives_no_value_is_warned_of(caplog):
    table = [HEADER, ["1?", b"><f>1+1</f><v>2</v>"], ["2?", b't="str"><f>""</f><v></v>']]
    write_workbook("book.xlsx", {"Sums": table})
    assert [problem.answer for problem in load_problems("book.xlsx")] == ["2", None] and not caplog.text
    write_workbook("book.xlsx", {"Sums": [*table, ["3?", b't="e"><v>#N/A</v>'], ["4?", b"><f>4+1</f><v/>"]]})
    assert [problem.answer for problem in load_problems("book.xlsx")] == ["2", None, None, None]
    assert "row 4: 'Answer' holds the error #N/A" in caplog.text and "saved result, as in cell B5" in caplog.text


def test_a_sheet_without_prompts_is_no_split():
    write_workbook("book.xlsx", {"Train": [HEADER, ["1?", 2]], "Evaluation rubric": [["Be fair"]], "Dev": []})
    assert data.test_split_of("book.xlsx") is None
    write_workbook("own.xlsx", {"Train": [["Ask"], ["1?"]], "Test": [["Ask"], ["2?"]], "Test notes": [["Be fair"]]})
    assert data.test_split_of("own.xlsx", Columns(prompt="Ask")) == "own.xlsx:Test"


def test_sheets_are_splits_or_have_to_be_named():
    write_workbook("splits.xlsx", {"Test": [HEADER, ["2?", 3]], "Training set": [HEADER, ["1?", 2]]})
    assert (answers("splits.xlsx"), answers(data.test_split_of("splits.xlsx"))) == ([1], [2])
    write_workbook("book.xlsx", {"May": [HEADER, ["1?", 2]], "June": [HEADER, ["2?", 3, "stray"]]})
    refused = {"": "sheets 'May', 'June'. Name one", ":Mai": "Choose from: June, May", ":June": "row 2: 'stray' is in"}
    for sheet, message in refused.items():
        with pytest.raises(UserError, match=message):
            load_problems(f"book.xlsx{sheet}")
