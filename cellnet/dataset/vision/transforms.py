"""The path that MindSpore defines the transforms of images in."""

from cellnet.dataset.vision import *  # noqa: F403
