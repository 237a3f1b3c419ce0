"""The path of the datasets in programs for MindSpore 0.x and 1.x."""

from cellnet.dataset import *  # noqa: F403
