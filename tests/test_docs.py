"""The generated pages are current, the manual's examples run, and its links lead somewhere."""

import collections
import functools
import re
import shlex
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from jaxreflect.cli import main
from jaxreflect.methods import GRPO, Problem
from jaxreflect.methods.registry import find_method
from jaxreflect.run.config import load_config
from jaxreflect.run.settings import resolve
from scripts import reference
from scripts.reference.markdown import anchor
from tests.helpers import ROOT, read_jsonl, scripted

DOCS = ROOT / "docs"


def test_each_generated_page_is_current():
    pages = reference.pages()
    stale = [path.name for path, text in pages.items() if not path.exists() or path.read_text() != text]
    stale += [path.name for path in reference.FAMILY_PAGES.glob("*.md") if path not in pages]
    assert not stale, "run `make docs`"


@functools.cache
def parsed(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them: a repeated heading gets -1, -2 and so on."""
    tokens = parsed(page)
    titles = (tokens[index + 1].children for index, token in enumerate(tokens) if token.type == "heading_open")
    counts = collections.Counter(anchor("".join(piece.content for piece in title)) for title in titles)
    return {f"{name}-{number}" if number else name for name, count in counts.items() for number in range(count)}


def broken_links(page):
    pieces = (piece for token in parsed(page) for piece in token.children or ())
    for link in filter(None, (piece.attrs.get("href") or piece.attrs.get("src") for piece in pieces)):
        url = urlsplit(link)
        if url.scheme:
            continue
        target = (page.parent / unquote(url.path)).resolve() if url.path else page
        if not target.exists() or (url.fragment and target.suffix == ".md" and url.fragment not in anchors(target)):
            yield link


def test_every_relative_link_and_anchor_resolves():
    pages = [ROOT / "README.md", ROOT / "experiments" / "README.md", *sorted(DOCS.rglob("*.md"))]
    broken = [f"{page.relative_to(ROOT)}: {link}" for page in pages for link in broken_links(page)]
    assert not broken, "\n".join(broken)


def test_a_missing_page_image_or_heading_is_a_broken_link(tmp_path):
    (tmp_path / "other.md").write_text("# The `rollout.lag` key\n\n## Twice\n\n## Twice\n\n```sh\n# A comment\n```\n")
    good = ["other.md", "other.md#the-rolloutlag-key", "other.md#twice-1", "#here", "https://example.org/#any"]
    bad = ["gone.md", "other.md#a-comment", "other.md#twice-2", "#there"]
    rows = "".join(f"| [text]({link}) |\n" for link in good + bad)
    (tmp_path / "page.md").write_text(f"# Here\n\n| Link |\n|---|\n{rows}\n![figure](gone.png) `[code](no-link.md)`\n")
    assert list(broken_links(tmp_path / "page.md")) == [*bad, "gone.png"]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


@pytest.mark.parametrize(("page", "key"), [("methods/distillation.md", "teacher"), ("methods/grpo.md", "reward")])
def test_the_examples_of_combined_parts_are_valid(page, key):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    commands = [words for line in lines if (words := shlex.split(line, comments=True))]
    assert commands
    for words in commands:
        overrides = dict(word.removeprefix("--config.").split("=", 1) for word in words if word.startswith("--config."))
        method = resolve(load_config(words[words.index("--config") + 1], overrides)).method
        assert isinstance(method, GRPO) and hasattr(method, key)


def test_the_example_method_trains(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "keep_right.py").write_text(blocks("contributing/adding-a-paper.md", "python")[0])
    command = shlex.split(blocks("contributing/adding-a-paper.md", "sh")[0])[1:]
    assert main([*command, "--config.steps=2", "--config.mesh.fsdp=1"]) == 0
    assert "Trained for 2 steps" in capsys.readouterr().out


@pytest.mark.contract
def test_the_example_of_a_memory_trains_and_keeps_its_entries(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tips.py").write_text(blocks("guides/memory.md", "python")[0])
    assert main([*shlex.split(blocks("guides/memory.md", "sh")[-1])[1:], "--config.mesh.fsdp=1"]) == 0
    assert {entry["step"] for entry in read_jsonl(tmp_path / "runs/tips/memory.jsonl")} == {1, 2}


def test_the_example_that_charges_for_tokens_favours_the_shorter_of_two_wrong_replies(tmp_path):
    (tmp_path / "shorter.py").write_text(blocks("contributing/adding-a-paper.md", "python")[1])
    actor = scripted(["no", "certainly not"], group_size=2)
    short, long = find_method(f"{tmp_path}/shorter.py:Shorter")().collect(actor, [Problem("1", "?", "yes")], None).rows
    assert short.advantages > 0 > long.advantages


def test_the_example_of_two_stages_favours_the_right_retry(tmp_path):
    (tmp_path / "again.py").write_text(blocks("methods/reflection.md", "python")[0])
    actor = scripted(["no", "never"], ["yes", "no"], group_size=2)
    rows = find_method(f"{tmp_path}/again.py:Again")().collect(actor, [Problem("1", "?", "yes")], None).rows
    assert [row.role for row in rows] == ["attempt", "attempt", "retry", "retry"]
    assert rows[2].advantages > 0 > rows[3].advantages and "Check again." in actor.model.seen[1][0]


def test_the_lab_leaves_a_users_prompt_that_cannot_take_its_fields(tmp_path):
    source = blocks("methods/reflection.md", "python")[0].replace("again_prompt", "retry_prompt")
    (tmp_path / "retry.py").write_text(source)
    assert resolve(load_config(f"lab:{tmp_path}/retry.py:Again")).method.retry_prompt == "Check again."


@pytest.mark.contract
def test_the_example_environment_trains_and_is_evaluated(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "guess.py").write_text(blocks("guides/environments.md", "python")[0])
    command = shlex.split(blocks("guides/environments.md", "sh")[1].replace("\\\n", ""))[1:]
    assert main([*command, "--config.steps=2", "--config.mesh.fsdp=1", "--config.eval.problems=0"]) == 0
    assert all(line["grad_norm"] for line in read_jsonl("runs/guess/metrics.jsonl"))
    evaluate = ["eval", "--model", "runs/guess", "--data", "levels", "--problems", "4", "--config.mesh.fsdp=1"]
    assert main(evaluate) == 2 and "add --env guess.py:Guess" in capsys.readouterr().err
    assert main([*evaluate, "--env", "guess.py:Guess", "--samples", "8"]) == 0
    assert "ran out of turns" in capsys.readouterr().out


def test_the_example_loss_has_a_gradient(capsys):
    exec(blocks("contributing/adding-a-paper.md", "python")[-1], {})
    assert "-0.1178" in capsys.readouterr().out
