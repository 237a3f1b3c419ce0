"""Moving bytes whose length only their sender knows."""

import torch

from cellnet.communication._communicator import Communicator


def all_gather_bytes(data: bytes, group: Communicator) -> list[bytes]:
    """Every rank's `data`."""
    lengths = group.all_gather(_length(data, group)).tolist()
    rows = group.all_gather(_tensor(data.ljust(max(lengths)), group)).cpu().numpy()
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]


def _length(data: bytes, group: Communicator) -> torch.Tensor:
    return torch.tensor(len(data), device=group.order.device)


def _tensor(data: bytes, group: Communicator) -> torch.Tensor:
    return torch.frombuffer(bytearray(data), dtype=torch.uint8).to(group.order.device)
