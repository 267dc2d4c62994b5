"""Finding the other hosts. The TPU's chips and its metadata are stood in for, so nothing is asked of any server."""

import types

import jax
import pytest
from jax._src import hardware_utils
from jax._src.clusters import cloud_tpu_cluster

from jaxreflect import UserError
from jaxreflect.hosts import place


@pytest.fixture
def machine(monkeypatch):
    """A TPU VM. Returns its metadata, and the keys that were read."""
    metadata, asked = {"agent-worker-number": "1", "tpu-env": "ACCELERATOR_TYPE: 'v5litepod-8'"}, []

    def get_metadata(key):
        asked.append(key)
        return metadata[key], 200

    monkeypatch.setattr(cloud_tpu_cluster, "get_metadata", get_metadata)
    monkeypatch.setattr(cloud_tpu_cluster, "running_in_cloud_tpu_vm", True)
    monkeypatch.setattr(hardware_utils, "num_available_tpu_chips_and_device_id", lambda: (4, None))
    monkeypatch.setattr(jax, "config", types.SimpleNamespace(values={"jax_platforms": None}))
    for name in ("TPU_SKIP_MDS_QUERY", "TPU_WORKER_HOSTNAMES", "TPU_PROCESS_ADDRESSES", "TPU_HOST_BOUNDS"):
        monkeypatch.delenv(name, raising=False)
    return metadata, asked


def test_a_pod_is_found_and_a_single_tpu_vm_is_none(machine):
    metadata, _ = machine
    metadata["worker-network-endpoints"] = "w0:id:127.0.0.1,w1:id:127.0.0.2"
    assert place.from_tpu_pod(1) == place.Place("127.0.0.1", 8482, 2, 1)
    metadata["worker-network-endpoints"] = "w0:id:127.0.0.1"
    assert place.from_tpu_pod(1) is None


def test_colab_and_a_machine_without_chips_ask_nothing(machine, monkeypatch):
    with monkeypatch.context() as colab:
        colab.setenv("TPU_WORKER_HOSTNAMES", "localhost")
        colab.setenv("TPU_SKIP_MDS_QUERY", "1")
        assert place.from_tpu_pod(1) is None
    monkeypatch.setattr(hardware_utils, "num_available_tpu_chips_and_device_id", lambda: (0, None))
    assert place.from_tpu_pod(1) is None
    assert machine[1] == []


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (("127.0.0.1:9", "2", ""), "Set JAXREFLECT_HOST too"),
        (("127.0.0.1", "2", "0"), "address and a port"),
        (("127.0.0.1:9", "two", "0"), "JAXREFLECT_HOSTS must be a whole number"),
        (("127.0.0.1:9", "2", "2"), "JAXREFLECT_HOST must be a whole number from 0 to 1"),
    ],
)
def test_a_mistake_in_the_variables_is_named(monkeypatch, values, message):
    for name, value in zip((place.COORDINATOR, place.COUNT, place.INDEX), values, strict=True):
        monkeypatch.setenv(name, value)
    with pytest.raises(UserError, match=message):
        place.from_environment()
