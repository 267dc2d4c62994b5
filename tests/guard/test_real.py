"""Each method's metrics over three compiled steps of the lab's model are those in `metrics.json`.

    pytest -m contract tests/guard/test_real.py

These variables change what it does:

    EXACT=1          no digit may differ, which holds only on the kind of CPU and the version of JAX that recorded them
    WRITE_METRICS=1  records the methods that the file lacks; delete a method's line to accept a change
    GUARD_CACHE=DIR  keeps the compiled programs for the next time

When a method's default is corrected, rename its lines to "NAME formerly", which is run with the former defaults.
"""

import json
import os
from pathlib import Path

import jax
import pytest
from jax.experimental.compilation_cache import compilation_cache

import jaxreflect
from tests.guard import cases
from tests.guard.record import digest, write_sections
from tests.guard.scripted import NAMES, config
from tests.run.runs import untimed

pytestmark = pytest.mark.contract

METRICS = Path(__file__).with_name("metrics.json")
# So that three steps reach every phase.
KEYS = {"rlep": {"data.train": "lab:size=4"}}


@pytest.fixture(scope="module", autouse=True)
def lasting_cache():
    if folder := os.environ.get("GUARD_CACHE"):
        jax.config.update("jax_compilation_cache_dir", folder)
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
        compilation_cache.reset_cache()


def by_metric(lines):
    keys = sorted({key for line in lines for key in line})
    return {key: [line.get(key) for line in lines] for key in keys}


def shortened(values):
    return [float(f"{value:.5g}") if isinstance(value, float) else value for value in values]


def roughly(value):
    """Another CPU or version of JAX rounds differently."""
    return None if value is None else pytest.approx(value, rel=2e-3, abs=1e-4)


@pytest.mark.parametrize("name", [*NAMES, *cases.former_cases(NAMES)])
def test_three_steps_give_the_recorded_metrics(name, tmp_path):
    stored = json.loads(METRICS.read_text())
    if os.environ.get("WRITE_METRICS") and name in stored["metrics"]:
        pytest.skip("recorded already")
    method, keys = cases.parse(name)
    keys |= {"steps": 3, "eval.problems": 0} | KEYS.get(method, {})
    metrics = by_metric(untimed(jaxreflect.train(config(method, **keys), tmp_path)))
    if os.environ.get("WRITE_METRICS"):
        stored["metrics"][name] = {key: shortened(values) for key, values in metrics.items()}
        stored["digests"][name] = digest(metrics)
        write_sections(METRICS, stored)

    assert metrics == {key: [*map(roughly, values)] for key, values in stored["metrics"][name].items()}
    assert not os.environ.get("EXACT") or digest(metrics) == stored["digests"][name]
