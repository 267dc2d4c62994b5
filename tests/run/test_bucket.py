"""Runs at gs://, through the real gcsfs, Orbax and TensorStore, against a mock of the service."""

import fsspec
import pytest

import jaxreflect
from jaxreflect import UserError, files
from jaxreflect.cli import main
from jaxreflect.run.commands import inference
from jaxreflect.run.storage import lease
from jaxreflect.run.storage.directory import RunDirectory
from tests.helpers import assert_trees_close, load_checkpoint, smoke
from tests.run.bucket import mock_bucket
from tests.run.runs import assert_same_run, contents, final_state


@pytest.fixture(autouse=True)
def bucket(monkeypatch):
    monkeypatch.setattr(lease, "HEARTBEAT_SECONDS", 0.5)
    with mock_bucket() as bucket:
        yield bucket


def test_a_run_in_a_bucket_resumes_past_damage_and_equals_one_on_disk(bucket, smoke_run, tmp_path, capsys):
    workdir = "gs://mock/runs/one"
    jaxreflect.train(smoke(steps=12), workdir)
    name = max((name for name in bucket.objects if "/12/" in name), key=lambda name: len(bucket.objects[name][0]))
    bucket.put(name, bucket.objects[name][0][::-1])
    result = jaxreflect.train(smoke(), workdir)
    assert "checkpoints/12 is damaged" in capsys.readouterr().err
    assert_same_run(result, smoke_run)
    assert str(result.workdir) == workdir and workdir in str(result)
    assert files.names(result.workdir / "checkpoints") == [".keep", "10", "20", "damaged"]
    assert contents(result.workdir / "model") == contents(smoke_run.workdir / "model")
    assert "runs/one/.lease" not in bucket.objects

    replies = [
        inference.generate(str(path), "Digits like 12?", {"mesh.fsdp": 1}) for path in (workdir, smoke_run.workdir)
    ]
    assert replies[0] == replies[1]
    measured = inference.evaluate(workdir, "digits", {"mesh.fsdp": 1, "eval.problems": 16})
    assert measured["accuracy"] == smoke_run.metrics[-1]["eval/accuracy"]
    for name, (content, _) in bucket.objects.items():  # A copy on disk is the same run.
        files.write(tmp_path / name, content)
    assert final_state(tmp_path / "runs" / "one").step == 20


@pytest.mark.contract
def test_a_lora_run_in_a_bucket_is_extended_exported_and_trained_further(tmp_path, capsys):
    options = {"lora__rank": 4, "method__kl_weight": 0.01, "eval__problems": 0}  # As elsewhere, to compile once.
    for steps in (1, 2):
        jaxreflect.train(smoke("trace", steps=steps, **options), "gs://mock/lora")
    assert main(["export", "gs://mock/lora", "gs://mock/out"]) == 0
    assert capsys.readouterr().out == "gs://mock/out\n"
    local = jaxreflect.train(smoke("trace", steps=2, **options), tmp_path / "run").workdir
    assert_trees_close(
        load_checkpoint("gs://mock/out")[1], load_checkpoint(jaxreflect.export(local, tmp_path / "o"))[1], 0
    )
    further = jaxreflect.train(smoke(steps=1, model__name="gs://mock/lora"), tmp_path / "further")
    assert further.metrics[-1]["step"] == 1


def test_a_bucket_that_refuses_a_save_or_a_read_loses_nothing(bucket):
    config = {"checkpoint__keep": 1, "eval__problems": 0}
    jaxreflect.train(smoke(steps=1, **config), "gs://mock/run")
    bucket.refuse = lambda method, name: method == "POST" and "/2/arrays/ocdbt" in name
    with pytest.raises(UserError, match=r"Cannot save step 2 .* resume from step 1"):
        jaxreflect.train(smoke(steps=2, **config), "gs://mock/run")
    bucket.refuse = lambda method, name: name.endswith("manifest.json")
    with pytest.raises(UserError, match=r"Cannot read gs://mock/run: Forbidden.* may read and write"):
        jaxreflect.train(smoke(steps=2, **config), "gs://mock/run")
    bucket.refuse = lambda method, name: False
    assert final_state("gs://mock/run").step == 1


def test_a_live_run_in_a_bucket_keeps_another_out():
    with RunDirectory("gs://mock/run").locked(), pytest.raises(UserError, match="Another run is using gs://mock/run"):
        jaxreflect.train(smoke(), "gs://mock/run")


@pytest.mark.parametrize(
    ("workdir", "cause"),
    [
        ("gs://absent/run", "Check that the bucket exists"),
        ("s3://mock/run", "Give a folder, or gs://bucket/path"),
        ("gs://mock/run*", "without any of"),
        ("gs://", "Give a folder"),
    ],
)
def test_a_bad_address_is_explained(workdir, cause):
    with pytest.raises(UserError, match=cause):
        jaxreflect.train(smoke(), workdir)


def test_a_missing_backend_is_named(monkeypatch):
    def missing(protocol):
        raise ImportError(protocol)

    monkeypatch.setattr(fsspec, "get_filesystem_class", missing)
    with pytest.raises(UserError, match="pip install gcsfs"):
        RunDirectory("gs://mock/run")
