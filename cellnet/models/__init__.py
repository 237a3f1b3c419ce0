"""Ready-made networks."""

from cellnet.models.lenet import LeNet
from cellnet.models.mlp import MLP
from cellnet.models.resnet import ResNet18, ResNet20, ResNet50
from cellnet.models.vgg import VGG11

__all__ = ["MLP", "VGG11", "LeNet", "ResNet18", "ResNet20", "ResNet50"]
