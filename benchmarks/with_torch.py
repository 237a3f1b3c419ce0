"""The workload in PyTorch, with DistributedDataParallel and the fused optimizer."""

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch.nn.parallel import DistributedDataParallel

from benchmarks import workload


class LeNetWithLoss(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv1 = torch.nn.Conv2d(3, 6, 5, bias=False)
        self.conv2 = torch.nn.Conv2d(6, 16, 5, bias=False)
        self.fc1 = torch.nn.Linear(400, 120)
        self.fc2 = torch.nn.Linear(120, 84)
        self.fc3 = torch.nn.Linear(84, 10)
        state = {name: torch.zeros_like(value) for name, value in self.state_dict().items()}
        self.load_state_dict(state | {f"{name}.weight": torch.from_numpy(w) for name, w in workload.weights().items()})

    def forward(self, x: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = F.max_pool2d(F.relu(self.conv1(x)), 2)
        x = F.max_pool2d(F.relu(self.conv2(x)), 2)
        return F.cross_entropy(self.fc3(self.fc2(self.fc1(x.flatten(1)))), labels)


def build(
    batches: list[workload.Batch], device: torch.device, compile_mode: str | None = None, channels_last: bool = False
) -> workload.Step:
    layout = torch.channels_last if channels_last else torch.contiguous_format
    model = LeNetWithLoss().to(device, memory_format=layout)  # type: ignore[call-overload]
    optimizer = torch.optim.SGD(model.parameters(), workload.LEARNING_RATE, workload.MOMENTUM, fused=True)
    if dist.get_world_size() > 1:
        model = DistributedDataParallel(model, gradient_as_bucket_view=True)
    if compile_mode:
        model = torch.compile(model, mode=compile_mode, dynamic=False)
    data = [
        (torch.from_numpy(images).to(device, memory_format=layout), torch.from_numpy(labels).to(device, torch.int64))
        for images, labels in batches
    ]

    def step(index: int) -> float:
        optimizer.zero_grad()
        loss = model(*data[index])
        loss.backward()
        optimizer.step()
        return loss.item()

    return step
