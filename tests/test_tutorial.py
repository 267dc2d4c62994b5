"""The tutorial's commands run as written. Those before the collapse take fewer steps and problems."""

import json
import re
import shlex
from pathlib import Path

import pytest

from jaxreflect.cli import main
from tests.helpers import ROOT, read_jsonl

ONE_DEVICE = "--config.mesh.fsdp=1"
SMALLEST = {
    "train": [ONE_DEVICE, "--config.steps=2", "--config.eval.problems=8"],
    "eval": [ONE_DEVICE, "--problems=8"],
    "generate": [ONE_DEVICE],
}


def blocks(language):
    page = (ROOT / "docs/tutorials/from-data-to-model.md").read_text()
    return re.findall(rf"```{language}\n(.*?)```", page, re.DOTALL)


@pytest.mark.slow
def test_the_tutorial_goes_from_a_data_file_to_an_exported_model_and_rolls_back_a_collapse(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    for source in blocks("python"):
        Path(source.splitlines()[0].removeprefix("# ")).write_text(source)
    printed = {}
    for line in "".join(blocks("sh")).replace("\\\n", "").splitlines():
        command, _, file = line.partition(" > ")
        program, name, *arguments = shlex.split(command)
        sizes = [ONE_DEVICE] if name == "train" and "runs/hot" in line else SMALLEST.get(name, [])
        assert program == "jaxreflect" and main([name, *arguments, *sizes]) == 0, line
        printed[name] = capsys.readouterr().out
        if file:
            Path(file).write_text(printed[name])

    assert json.loads(blocks("json")[0]).items() <= read_jsonl("train.jsonl")[0].items()
    assert {reply["correct"] for reply in read_jsonl("before.jsonl")} == {True, False}
    steps = read_jsonl("runs/first/metrics.jsonl")[1:]
    assert len(steps) == 2 and all(0 < step["reward"] < 1 and step["grad_norm"] > 0 for step in steps)
    assert Path("runs/first/report.html").exists() and "pass@4" in printed["eval"]
    assert Path("my-model/model.safetensors").exists()
    assert re.fullmatch(r"<think>\n lamb .*\n hen .*\n koi .*\n</think><answer> \d</answer>\n", printed["generate"])
    hot, calm = (
        [line["eval/accuracy"] for line in read_jsonl(f"runs/{name}/metrics.jsonl") if "eval/accuracy" in line]
        for name in ("hot", "calm")
    )
    assert max(hot) > 0.85 and hot[-1] < 0.4 and calm[-1] > 0.9
    assert "is a fork of hot" in printed["report"]
