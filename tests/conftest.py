"""Eight simulated devices, no network, and compiled code shared by the whole test run."""

import gc
import json
import os
import pickle
import subprocess
import tempfile

# Set before JAX is imported. With tiny models compile time matters and run time does not.
if not os.environ.get("REAL_MODELS"):
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=8 --xla_backend_optimization_level=0"
    # A device that waits in a collective holds a thread. With only one for each, they can starve and abort.
    os.environ["PJRT_NPROC"] = "32"
os.environ["JAX_PLATFORMS"] = "cuda,cpu" if os.environ.get("ON_GPU") else "cpu"
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Workers share the card.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # Or each process that a test starts would compile the package again.
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ["HF_DATASETS_OFFLINE"] = "1"  # Tests read hf: data from local folders.
if "PYTEST_XDIST_WORKER" not in os.environ:  # Workers, and the commands that tests start, inherit it.
    _CACHE = tempfile.TemporaryDirectory(prefix="jaxreflect-tests-")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = _CACHE.name
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"

import jax
import pytest

from jaxreflect.run.xla import determinism
from tests import helpers

determinism.configure(True)  # Where the GPU compiler is installed, it gets the flags of a run.
assert not os.environ.get("ON_GPU") or jax.default_backend() == "gpu", "JAX finds no GPU."
gc.set_threshold(20_000)  # Tracing makes objects so fast that the default spends a twentieth of the time collecting.


@pytest.fixture(scope="session")
def tiny():
    """The built-in model on one device."""
    return helpers.tiny_model()


@pytest.fixture(scope="session")
def smoke_run(tmp_path_factory):
    """A finished run of the smoke config. Do not change its directory."""
    import jaxreflect

    return jaxreflect.train(helpers.smoke(), tmp_path_factory.mktemp("smoke"))


@pytest.fixture
def peer(tmp_path):
    """Calls a function of tests/reference/peer.py, in the environment that has transformers and TRL."""

    def ask(function, **request):
        files = tmp_path / "request.json", tmp_path / "answer.pickle"
        files[0].write_text(json.dumps(request, default=str))
        script = helpers.ROOT / "tests/reference/peer.py"
        subprocess.run([os.environ["PEER_PYTHON"], script, function, *files], check=True)
        return pickle.loads(files[1].read_bytes())

    return ask
