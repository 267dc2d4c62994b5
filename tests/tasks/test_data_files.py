"""Formats, files as people save them, and limits."""

import gzip
import io
import json
import re
import unicodedata

import pyarrow
import pyarrow.parquet
import pytest

from jaxreflect import UserError
from jaxreflect.tasks.data import limits, load_problems

PAIRS = [("What is 3 + 4, padded?", "007"), ("Half; of one?", "1/2"), ('Zoë says "hi",\nthen what?', "NA")]
ROWS = [{"question": prompt, "answer": answer} for prompt, answer in PAIRS]
BODY = '"What is 3 + 4, padded?",007\nHalf; of one?,1/2\n"Zoë says ""hi"",\nthen what?",NA\n'
CSV = "question,answer\n" + BODY
SEMICOLONS = 'question;answer\nWhat is 3 + 4, padded?;007\n"Half; of one?";1/2\n"Zoë says ""hi"",\nthen what?";NA\n'
JSONL = "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in ROWS)
GOOD = '{"prompt": "a", "answer": "1"}'


def parquet(table):
    buffer = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(table) if isinstance(table, list) else table, buffer)
    return buffer.getvalue()


def with_separator(separator):
    return re.sub(",(?=answer|007|1/2|NA)", separator, CSV)


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def read(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_problems(name)

    return read


SAME = {
    "clean.csv": CSV,
    "clean.jsonl": JSONL,
    "array.json": json.dumps(ROWS),
    "indented.json": json.dumps(ROWS, indent=2),
    "lines.json": JSONL,
    "indented-objects.json": "\n".join(json.dumps(row, indent=2) for row in ROWS),
    "array.jsonl": json.dumps(ROWS),
    "clean.parquet": parquet(ROWS),
    "bytes.parquet": parquet([{key: text.encode() for key, text in row.items()} for row in ROWS]),
    "packed.parquet.gz": gzip.compress(parquet(ROWS)),
    "packed.csv.gz": gzip.compress(CSV.encode()),
    "packed-unannounced.jsonl": gzip.compress(JSONL.encode()),
    "json-without-suffix": JSONL,
    "table.txt": CSV,
    "CAPITALS.CSV": CSV,
    "tabs.tsv": with_separator("\t"),
    "tabs.csv": with_separator("\t"),
    "semicolons.csv": SEMICOLONS,
    "padded.csv": with_separator(", "),
    "bom.csv": CSV.encode("utf-8-sig"),
    "bom.jsonl": JSONL.encode("utf-8-sig"),
    "utf-16.csv": CSV.encode("utf-16"),
    "utf-16-unmarked.csv": CSV.encode("utf-16-le"),
    "utf-16.jsonl": JSONL.replace("\n", "\r\n").encode("utf-16"),
    "utf-16.json": json.dumps(ROWS).encode("utf-16-be"),
    "crlf.csv": CSV.replace("\n", "\r\n"),
    "cr.csv": CSV.replace("\n", "\r"),
    "header-case.csv": " Question ,ANSWER \n" + BODY,
    "key-case.jsonl": JSONL.replace('"question"', '"Question"'),
    "title.csv": "My problems, week 1\n\n" + CSV,
    "title-like-a-column.csv": "Problem,\n" + CSV,
    "excel-separator.csv": "sep=;\n" + SEMICOLONS,
    "blank-rows.csv": CSV.replace("007\n", "007\n\n  \n,\n") + ",\n\n",
    "blank-lines.jsonl": "\n" + JSONL.replace("\n", "\n \n"),
    "trailing-separators.csv": CSV.replace("answer\n", "answer,\n").replace("007", "007,"),
    "cell-spaces.csv": CSV.replace("Half; of one?,1/2", " Half; of one? , 1/2 "),
    "decomposed.csv": unicodedata.normalize("NFD", CSV),
}


@pytest.mark.parametrize("name", SAME)
def test_every_form_gives_the_same_problems(read, name):
    assert [(problem.prompt, problem.answer) for problem in read(name, SAME[name])] == PAIRS


def test_an_id_gives_the_line_on_which_a_row_starts(read):
    table = read("d.csv", 'Title\n\nprompt,answer\n"a\nb",1\n\nc,2\n')
    assert [problem.id for problem in table] == ["d.csv, line 4", "d.csv, line 7"]
    assert read("d.jsonl", f"{GOOD}\n\n{GOOD}")[1].id == "d.jsonl, line 3"
    assert read("d.json", json.dumps(ROWS, indent=1))[1].id == "d.json, line 6, item 2"
    assert read("d.parquet", parquet(ROWS))[2].id == "d.parquet, row 3"


def test_what_is_skipped_above_the_header_is_reported(read, caplog):
    read("d.csv", "Week 1\n" + CSV)
    assert "line 2" in caplog.text and "Week 1" in caplog.text


@pytest.mark.parametrize("name", ["d.jsonl", "d.json"])
def test_a_json_answer_stays_as_typed(read, name):
    typed = ['"007"', "1.50", "0", "true", "1e3", "12345678901234567890.10", '"NA"']
    rows = [f'{{"prompt": "?", "answer": {answer}}}' for answer in typed]
    problems = read(name, "\n".join(rows) if name == "d.jsonl" else f"[{','.join(rows)}]")
    assert [problem.answer for problem in problems] == [answer.strip('"') for answer in typed]
    assert type(problems[1].columns["answer"]) is float


def test_parquet_numbers_keep_their_digits_and_nan_is_missing(read):
    answers = pyarrow.array([0.1, float("nan"), None], pyarrow.float32())
    table = pyarrow.table({"prompt": ["a", "b", "c"], "answer": answers})
    assert [problem.answer for problem in read("d.parquet", parquet(table))] == ["0.1", None, None]


def test_a_long_cell_and_unusual_line_breaks_are_not_cut(read):
    prompt = "a\u2028b\x0cc\x85" * 50_000 + "?"
    assert read("d.csv", f"prompt\n{prompt}\n")[0].prompt == prompt
    assert read("d.jsonl", json.dumps({"prompt": prompt}, ensure_ascii=False))[0].prompt == prompt


REFUSED = {
    "broken.jsonl": (f'{GOOD}\n\n{{"prompt": }}\n', "line 3: not valid JSON"),
    "comment.jsonl": (f"// mine\n{GOOD}", "line 1: not valid JSON"),
    "list.jsonl": (f"{GOOD}\n[1]", "line 2: expected a JSON object"),
    "cut.json": (f"[\n{GOOD},\n{GOOD}", "line 3: .*cut short"),
    "comma.json": (f"[\n{GOOD},\n]", "line 3, item 2: not valid JSON"),
    "inner.json": ('[\n{"prompt":\n oops}]', "line 3, item 1: not valid JSON"),
    "two-arrays.json": (f"[{GOOD}]\n[{GOOD}]", "line 2: .*after the array"),
    "repeated-key.jsonl": ('{"prompt": "a", "answer": 1, "answer": 2}', "line 1: the key 'answer' occurs twice"),
    "surrogate.jsonl": (f'{GOOD}\n{{"prompt": "a", "note": "\\ud83d"}}', "line 2: .*lone surrogate"),
    "huge-number.jsonl": (f'{{"prompt": "a", "answer": {"9" * 5000}}}', "line 1: a number has more than"),
    "deep.jsonl": (f'{{"prompt": "a", "x": {"[" * 64}{"]" * 64}}}', "line 1: .*nested more than 64"),
    "very-deep.json": ("[" * 100_000, "line 1, item 1: .*nested more than 64"),
    "empty-prompt.csv": ("prompt,answer\na,1\n ,2\n", "line 3: the prompt.* is empty"),
    "null-prompt.jsonl": ('{"prompt": null}', "line 1: the prompt.* is empty"),
    "no-prompt.jsonl": (f'{GOOD}\n{{"input": "a"}}', "line 2: no prompt column among 'input'.*--prompt-column"),
    "no-header.csv": ("2+2?;4\n", r"line 1: no prompt column among '2\+2\?', '4'"),
    "extra-cell.csv": ("prompt,answer\nIs 1,000 big?,yes\n", "line 2: the row has 3 cells"),
    "extra-empty-cell.csv": ("prompt,answer\nIs 1,000 big?,\n", "line 2: the row has 3 cells"),
    "unnamed-cell.csv": ("prompt,answer,\nIs 1,000 big?,yes\n", "line 2: the row has 3 cells"),
    "missing-cell.csv": ("prompt,answer\na,1\nb\n", "line 3: the row has 1 cells"),
    "open-quote.csv": ('prompt,answer\na,1\n"b,2\nc,3\n', "line 3: a quote is not closed"),
    "joined.csv": (CSV + CSV, "line 6: the header occurs again"),
    "repeated-column.csv": ("prompt,answer,answer\na,1,2\n", "line 1: a column name occurs twice"),
    "case-twins.csv": ("prompt,Answer,answer\na,1,2\n", "line 2: .*differ only in case"),
    "two-prompts.csv": ("question,problem\na,b\n", "line 2: .*could be the prompt.*--prompt-column"),
    "windows.csv": (CSV.replace("\n", "\r\n").encode("cp1252"), "line 4: byte 0xeb is not UTF-8.*Windows"),
    "cut-utf-16.csv": (CSV.encode("utf-16")[:-1], "line 5: .*UTF-16"),
    "cut.jsonl.gz": (gzip.compress(JSONL.encode())[:-9], "damaged gzip"),
    "cut.parquet": (parquet(ROWS)[:-9], "not valid Parquet"),
    "book.xlsx": (b"PK\x03\x04rest", "Excel workbook"),
    "empty.csv": ("", "holds no problems"),
    "empty.json": ("[]", "holds no problems"),
    "header-only.csv": ("prompt,answer\n", "holds no problems"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_a_bad_file_is_refused_with_its_name_line_and_cause(read, name):
    content, cause = REFUSED[name]
    with pytest.raises(UserError, match=f"^{name}.*{cause}"):
        read(name, content)


def test_a_whole_surrogate_pair_and_the_deepest_nesting_allowed_are_read(read):
    assert read("d.jsonl", f'{{"prompt": "\\ud83d\\ude00", "x": {"[" * 63}{"]" * 63}}}')[0].prompt == "\U0001f600"


def test_a_folder_and_a_missing_file_are_named(tmp_path):
    with pytest.raises(UserError, match="is a folder"):
        load_problems(str(tmp_path))
    with pytest.raises(UserError, match=r"nothing\.csv' is not a file"):
        load_problems(str(tmp_path / "nothing.csv"))


def test_a_gzip_bomb_is_refused(read):
    with pytest.raises(UserError, match="more than 200 times"):
        read("d.jsonl.gz", gzip.compress(b" " * limits.MIB) * 4000)


def test_a_file_over_the_size_limit_is_refused(tmp_path):
    with (tmp_path / "d.jsonl").open("wb") as sparse:
        sparse.truncate(limits.FILE_BYTES + 1)
    with pytest.raises(UserError, match="more than 4,096 MiB"):
        load_problems(str(tmp_path / "d.jsonl"))


@pytest.mark.parametrize("name", ["clean.csv", "clean.jsonl", "clean.parquet"])
def test_too_many_rows_are_refused(read, monkeypatch, name):
    monkeypatch.setattr(limits, "ROWS", 2)
    with pytest.raises(UserError, match="more than 2 lines or rows"):
        read(name, SAME[name])


@pytest.mark.parametrize("length", [300, 3000])
def test_a_row_over_the_limit_is_refused_in_every_format(read, monkeypatch, length):
    monkeypatch.setattr(limits, "ROW_SIZE", 200)
    rows = [{"prompt": "a"}, {"prompt": "x" * length}]
    files = {
        "d.jsonl": "\n".join(map(json.dumps, rows)),
        "d.json": json.dumps(rows),
        "d.csv": "prompt\n" + "x" * length,
        "d.parquet": parquet(rows),
    }
    for name, content in files.items():
        with pytest.raises(UserError, match="2: the row is over the limit"):
            read(name, content)


def test_an_array_longer_than_the_readers_window_loses_no_row(read, monkeypatch):
    monkeypatch.setattr(limits, "ROW_SIZE", 50)
    problems = read("d.json", json.dumps([{"prompt": f"p{n}"} for n in range(200)], indent=1))
    assert [problem.prompt for problem in problems] == [f"p{n}" for n in range(200)]
    assert problems[-1].id == "d.json, line 599, item 200"


def test_a_small_parquet_file_that_unpacks_to_a_great_deal_is_refused(read, monkeypatch):
    monkeypatch.setattr(limits, "PARQUET_FLOOR", limits.MIB)
    long_text, many_rows = [{"prompt": "a" * 2000}] * 2000, pyarrow.table({"prompt": ["a"] * 20_000})
    for table in (long_text, many_rows, [{"prompt": "a", "list": [None] * 200_000}]):
        with pytest.raises(UserError, match=r"d\.parquet unpacks to more than 200 times"):
            read("d.parquet", parquet(table))
    assert len(read("d.parquet", parquet(long_text[:400]))) == 400


def test_running_out_of_memory_is_explained(read, monkeypatch):
    def exhausted(*_, **__):
        raise pyarrow.ArrowMemoryError

    monkeypatch.setattr(pyarrow.parquet.ParquetFile, "iter_batches", exhausted)
    with pytest.raises(UserError, match=r"d\.parquet does not fit in memory"):
        read("d.parquet", parquet(ROWS))
