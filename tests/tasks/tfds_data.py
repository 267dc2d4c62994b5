"""Prepares TFDS's GSM8K from local files, with no download."""

from unittest import mock

from jaxreflect.tasks.data.tfds import offline_tfds


def prepare_gsm8k(data_dir, train_file, test_file):
    """After this, `tfds:gsm8k` works with TFDS_DATA_DIR set to `data_dir`."""
    tfds = offline_tfds()
    from tensorflow_datasets.text.gsm8k import Gsm8k

    def local_splits(self, dl_manager):
        return {"train": self._generate_examples(train_file), "test": self._generate_examples(test_file)}

    with mock.patch.object(Gsm8k, "_split_generators", local_splits):
        builder = Gsm8k(data_dir=str(data_dir), file_format="array_record")
        builder.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))
