"""The first release's runs of methods whose defaults have since been corrected go on as they began."""

import shutil

import pytest

import jaxreflect
from jaxreflect.methods.registry import METHODS
from jaxreflect.options import former_defaults
from jaxreflect.run.inference import abilities
from jaxreflect.run.inference.lazy_model import LazyModel
from jaxreflect.run.storage.directory import RunDirectory
from tests.helpers import read_jsonl
from tests.released import fixtures
from tests.released.fixtures import RESUMED, SAVED, STATELESS
from tests.released.test_stateful_runs import STORED, assert_roughly

CORRECTED = [*STATELESS, "erl", "retroagent", "sage"]


def copied(name, tmp_path):
    run = shutil.copytree(STORED / name, tmp_path / "run")
    shutil.copy(fixtures.shipped_weights(name), run / "model")
    return run


def todays(name):
    return {f"method.{key}": getattr(METHODS[name](), key) for key in former_defaults(METHODS[name])}


@pytest.mark.contract
@pytest.mark.parametrize("how", ["same_command", "no_config", "fork"])
@pytest.mark.parametrize("name", CORRECTED)
def test_a_run_goes_on_with_its_former_defaults(name, how, tmp_path, capsys):
    run = copied(name, tmp_path)
    launch = {
        "same_command": {"config": f"lab:{name}", "workdir": run, "overrides": fixtures.overrides(name, RESUMED)},
        "no_config": {"workdir": run, "overrides": {"steps": RESUMED}},
        "fork": {"workdir": tmp_path / "fork", "origin": run, "overrides": {"steps": RESUMED}},
    }[how]
    result = jaxreflect.train(**launch)
    assert_roughly(result.metrics[SAVED:], read_jsonl(STORED / f"{name}-goes-on.jsonl"))
    assert former_defaults(METHODS[name]).items() <= RunDirectory(result.workdir).stored()["method"].items()
    logged = capsys.readouterr().err
    assert logged.count("This run began with") == 1 and "does nothing" not in logged


@pytest.mark.contract
def test_a_run_whose_config_now_sets_a_new_key_resumes_more_than_once(tmp_path):
    run = copied("drift", tmp_path)
    for steps in (SAVED + 1, RESUMED):
        result = jaxreflect.train("lab:drift", run, overrides=fixtures.overrides("drift", steps))
    assert_roughly(result.metrics[SAVED:], read_jsonl(STORED / "drift-goes-on.jsonl"))


@pytest.mark.contract
@pytest.mark.parametrize("name", STATELESS)
def test_a_fork_that_asks_for_the_correction_gets_it(name, tmp_path):
    overrides = {"steps": RESUMED} | todays(name)
    result = jaxreflect.train(workdir=tmp_path / "fork", origin=copied(name, tmp_path), overrides=overrides)
    former = read_jsonl(STORED / f"{name}-goes-on.jsonl")
    assert result.metrics[-1]["grad_norm"] != pytest.approx(former[-1]["grad_norm"], rel=0.01)


@pytest.mark.parametrize("name", CORRECTED)
def test_a_resume_that_asks_for_the_correction_is_refused(name, tmp_path):
    run, key = shutil.copytree(STORED / name, tmp_path / "run"), [*todays(name)][-1]
    loaded = jaxreflect.load_config(f"lab:{name}", fixtures.overrides(name, RESUMED) | todays(name))
    for launch in ({"config": loaded}, {"overrides": todays(name)}):
        with pytest.raises(jaxreflect.UserError, match=f"another config: .*{key} was .* fork it"):
            jaxreflect.train(workdir=run, **launch)


def test_a_run_revises_with_the_options_that_it_began_with():
    model = LazyModel(str(STORED / "erl"))
    method, _ = abilities.method_for("revise", model, abilities.TRAINED, {}, str)
    assert method.lone_advantage == "zero"
