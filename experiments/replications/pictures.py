"""Makes the pictures in docs/images from the sweep of on_puzzles.py. It needs Chromium, and the extras lab and browser.

python experiments/replications/pictures.py runs/replication
"""

import shutil
import sys
from pathlib import Path

from playwright.sync_api import sync_playwright

from jaxreflect import lab

IMAGES = Path(__file__).parents[2] / "docs" / "images"
SHOWN = "TRACE, reverse KL on error spans"


def viewer(folder: str) -> None:
    """The first group of the first step, coloured by the gap to the teacher."""
    flags = ["--disable-background-networking", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)
        page = browser.new_page(viewport={"width": 1150, "height": 900})
        page.set_content(lab.report(folder).html)
        page.select_option("#run", label=f"{SHOWN}, seed 0")
        page.select_option("#step", "1")
        page.select_option("#colour", "gap:error_spans")
        page.evaluate("document.querySelectorAll('.group ~ .group, #more').forEach(node => node.remove())")
        page.locator("#viewer").screenshot(path=IMAGES / "viewer.png")


def main(folder: str) -> None:
    IMAGES.mkdir(exist_ok=True)
    lab.figure(folder, metric="reward", axes=["step"], arms=["GRPO", "TRACE", SHOWN]).savefig(IMAGES / "curve.png")
    viewer(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
