"""Datasets: sources, transforms and shards. Importing this needs no torch."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.dataset import config, samplers
from cellnet.dataset._batching import BatchInfo
from cellnet.dataset._dataset import BatchDataset, Dataset, zip_datasets
from cellnet.dataset._sources import (
    Cifar10Dataset,
    Cifar100Dataset,
    FashionMnistDataset,
    GeneratorDataset,
    ImageFolderDataset,
    MnistDataset,
    NumpySlicesDataset,
    PaddedDataset,
)
from cellnet.dataset.samplers import *  # noqa: F403

if TYPE_CHECKING:  # They load on first use.
    from cellnet.dataset import text, transforms, vision
    from cellnet.dataset._file_sources import CelebADataset, CSVDataset, TextFileDataset, TFRecordDataset
    from cellnet.dataset._mindrecord import MindDataset
    from cellnet.dataset._record_stages import Shuffle
    from cellnet.dataset._schema import Schema

__all__ = [
    "BatchDataset", "BatchInfo", "CSVDataset", "CelebADataset", "Cifar10Dataset", "Cifar100Dataset", "Dataset",
    "FashionMnistDataset", "GeneratorDataset", "ImageFolderDataset", "MindDataset", "MnistDataset",
    "NumpySlicesDataset", "PaddedDataset", "Schema", "Shuffle", "TFRecordDataset", "TextFileDataset", "config", "text",
    "transforms", "vision",
]  # fmt: skip
__all__ += samplers.__all__

#: It is not in ``__all__``, where a star import would hide Python's.
zip = zip_datasets

__getattr__ = _messages.explain_lacking(
    __name__,
    **dict.fromkeys(("CSVDataset", "CelebADataset", "TFRecordDataset", "TextFileDataset"), "_file_sources"),
    MindDataset="_mindrecord",
    Schema="_schema",
    Shuffle="_record_stages",
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
