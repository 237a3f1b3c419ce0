"""Ready-made networks."""

from cellnet.models.lenet import LeNet

__all__ = ["LeNet"]
