"""What the convolutional networks share."""

from cellnet import nn
from cellnet.common.initializer import HeNormal


def normalized_conv(in_channels: int, out_channels: int, kernel_size: int, stride: int = 1) -> list[nn.Cell]:
    """A convolution that is padded alike on all sides, and its batch normalization."""
    init = HeNormal(mode="fan_out", nonlinearity="relu")
    conv = nn.Conv2d(in_channels, out_channels, kernel_size, stride, "pad", kernel_size // 2, weight_init=init)
    return [conv, nn.BatchNorm2d(out_channels)]


def classifier(channels: int, num_class: int) -> nn.Cell:
    """The logits from each channel's mean over the image."""
    return nn.SequentialCell(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dense(channels, num_class))
