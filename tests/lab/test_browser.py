"""The report in Chromium. It opens only pages that these tests write."""

import shutil

import pytest
from PIL import Image

from jaxreflect import images, lab
from jaxreflect.run.storage.directory import RunDirectory
from tests.lab.made_up import HOSTILE, episode, row, write_run, write_sweep

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    options = {HOSTILE: {"rows": episode(HOSTILE), "data.system": HOSTILE, "extra": {HOSTILE: 1.0}}}
    return lab.report(write_sweep(tmp_path_factory.mktemp("sweep"), {HOSTILE: [0.5, 0.6], "b": [0.1, None]}, **options))


@pytest.fixture
def page():
    from playwright.sync_api import sync_playwright

    assert shutil.which("chromium"), "install chromium"
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
        page = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags).new_page()
        faults = []
        for event in ("pageerror", "console", "request", "dialog"):
            page.on(event, faults.append)
        yield page
    assert not faults


@pytest.mark.parametrize("inline", [False, True])
def test_hostile_text_is_shown_and_not_run(report, page, inline):
    page.set_content(report._repr_html_() if inline else report.html)
    frame = page.frames[-1]
    frame.select_option("#metric", HOSTILE)
    assert HOSTILE in frame.locator(".reply").nth(2).inner_text()
    assert frame.evaluate("window.hacked") is None and frame.locator("img").count() == 0


def test_the_cards_stand_side_by_side_and_can_be_filtered(report, page):
    page.set_content(report.html)
    page.select_option("#step", "2")
    assert page.locator(".chain").count() == 2
    page.select_option("#outcome", "wrong to right")
    assert page.locator(".card b").all_inner_texts() == ["attempt", "reflection", "retry"]
    boxes = [card.bounding_box() for card in page.locator(".card").all()]
    assert len({box["y"] for box in boxes}) == 1 and boxes[0]["x"] < boxes[1]["x"] < boxes[2]["x"]


def test_tokens_are_coloured_by_advantage_span_or_gap(report, page):
    def colours(choice, card):
        page.select_option("#colour", choice)
        tokens = page.locator(".reply").nth(card).locator("span")
        return [item[5:8] for item in tokens.evaluate_all("all => all.map(item => item.style.backgroundColor)")]

    page.set_content(report.html)
    blue, orange, yellow = "33,", "230", "240"
    assert colours("advantage", 1) == [blue] * 5 and colours("advantage", 3) == [orange] * 4
    assert colours("span", 0) == ["", yellow, yellow, ""]
    assert colours("gap:kl", 0) == ["", blue, orange, ""]


def test_turns_pivots_and_reflections_are_shown(page, tmp_path):
    def played(text, role, **notes):
        return row(text, role=role, group=0, notes={"turns": [[0, 1], [3, 5]], **notes})

    rows = [
        played("a..b", "attempt", sample=0, correct=False, ended="turns"),
        row("why", role="reflection", group=0, notes={"sample": 1, "follows": 0}),
        played("a..c", "retry", sample=2, follows=1, correct=True, ended="done", pivot=2),
    ]
    page.set_content(lab.report(write_run(tmp_path / "run", [0.1, 0.2], rows=rows)).html)
    page.select_option("#step", "2")
    first, reflection, retry = page.locator(".card").all()
    assert "2 turn(s) · out of turns" in first.inner_text() and "why" in reflection.inner_text()
    assert "replayed from turn 2" in retry.inner_text()
    assert retry.locator(".observed").all_inner_texts() == [".", "."]
    assert page.locator(".pivot").all_inner_texts() == ["c"]


def test_the_curves_follow_the_axis_and_the_legend(report, page):
    page.set_content(report.html)
    chart = page.locator("#charts svg").first
    page.select_option("#axis", "tokens")
    assert "400Sampled tokens" in chart.text_content() and chart.locator("path:not(.seed)").count() == 4
    page.locator("#legend button").last.click()
    assert chart.locator("path:not(.seed)").count() == 2


def test_an_image_is_drawn_and_a_tag_without_one_stays_text(tmp_path, page):
    tag, unknown = images.image(Image.new("RGB", (640, 320), "red")), "<image:0123456789abcde>"
    run = RunDirectory(write_run(tmp_path / "run", [0.1, 0.2], steps=1, rows=episode()))
    first, *others = run.read_rollouts("train", 1)
    with run.locked():
        run.write_rollouts("train", 1, [first | {"context": tag + HOSTILE + unknown}, *others])
    page.set_content(lab.report(run.path).html)
    prompt = page.locator(".group > .context").first
    assert prompt.locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)") == 192
    assert prompt.inner_text() == HOSTILE + unknown
