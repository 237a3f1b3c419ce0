"""Datasets: sources, transforms and shards. Importing this needs no torch."""

from cellnet import _messages
from cellnet.dataset import config, transforms, vision
from cellnet.dataset._dataset import Dataset
from cellnet.dataset._sources import (
    Cifar10Dataset,
    FashionMnistDataset,
    GeneratorDataset,
    ImageFolderDataset,
    MnistDataset,
    NumpySlicesDataset,
)
from cellnet.dataset.samplers import DistributedSampler, RandomSampler, SequentialSampler

__all__ = [
    "Cifar10Dataset", "Dataset", "DistributedSampler", "FashionMnistDataset", "GeneratorDataset", "ImageFolderDataset",
    "MnistDataset", "NumpySlicesDataset", "RandomSampler", "SequentialSampler", "config", "transforms", "vision",
]  # fmt: skip

__getattr__ = _messages.explain_lacking(__name__)
