"""Datasets: sources, transforms and shards. Importing this needs no torch."""

from typing import TYPE_CHECKING

from cellnet import _messages
from cellnet.dataset import config, transforms, vision
from cellnet.dataset._dataset import Dataset
from cellnet.dataset._sources import (
    Cifar10Dataset,
    Cifar100Dataset,
    FashionMnistDataset,
    GeneratorDataset,
    ImageFolderDataset,
    MnistDataset,
    NumpySlicesDataset,
)
from cellnet.dataset.samplers import DistributedSampler, RandomSampler, SequentialSampler

if TYPE_CHECKING:
    from cellnet.dataset._file_sources import CelebADataset, CSVDataset, TextFileDataset, TFRecordDataset
    from cellnet.dataset._mindrecord import MindDataset
    from cellnet.dataset._record_stages import Shuffle
    from cellnet.dataset._schema import Schema

__all__ = [
    "Cifar10Dataset", "Dataset", "DistributedSampler", "FashionMnistDataset", "GeneratorDataset", "ImageFolderDataset",
    "MnistDataset", "NumpySlicesDataset", "RandomSampler", "SequentialSampler", "config", "transforms", "vision",
]  # fmt: skip
__all__ += [
    "CSVDataset", "CelebADataset", "Cifar100Dataset", "MindDataset", "Schema", "Shuffle", "TFRecordDataset",
    "TextFileDataset",
]  # fmt: skip

__getattr__ = _messages.explain_lacking(
    __name__,
    **dict.fromkeys(("CSVDataset", "CelebADataset", "TFRecordDataset", "TextFileDataset"), "_file_sources"),
    MindDataset="_mindrecord",
    Schema="_schema",
    Shuffle="_record_stages",
)


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
