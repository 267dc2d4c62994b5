"""The package works outside the checkout, from a wheel and from a git URL (which sees only commits)."""

import json
import os
import subprocess
import sys

import pytest

from tests.helpers import ROOT

pytestmark = pytest.mark.install


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    folder = tmp_path_factory.mktemp("environment")
    subprocess.run([os.environ.get("INSTALL_PYTHON", sys.executable), "-m", "venv", folder], check=True)
    return folder / "bin"


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_shipped_configs_run_from_an_installed_package(source, environment, tmp_path):
    def run(*command):
        clean = {key: value for key, value in os.environ.items() if key not in ("XLA_FLAGS", "PYTHONPATH")}
        return subprocess.run(command, cwd=tmp_path, env=clean, check=True, stdout=subprocess.PIPE, text=True).stdout

    target = f"git+{ROOT.as_uri()}"
    if source == "wheel":
        run(sys.executable, "-m", "build", "--outdir", tmp_path, ROOT)
        [target] = tmp_path.glob("*.whl")
    run(environment / "pip", "uninstall", "--yes", "jaxreflect")
    run(environment / "pip", "install", "--quiet", target)
    assert "site-packages" in run(environment / "python", "-c", "import jaxreflect; print(jaxreflect.__file__)")

    assert "Trained for 20 steps" in run(environment / "jaxreflect", "train", "--config=smoke", "--workdir=smoke")
    short = ["--config.steps=1", "--config.eval.problems=0"]
    run(environment / "jaxreflect", "train", "--config=quickstart", "--workdir=quickstart", *short)
    assert json.loads((tmp_path / "quickstart" / "metrics.jsonl").read_text())["grad_norm"] > 0
    run(environment / "jaxreflect", "train", "--config=lab", "--workdir=lab-run", *short)
    assert "lab-run" in run(environment / "jaxreflect", "report", "lab-run")
