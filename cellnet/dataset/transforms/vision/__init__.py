"""The path of `cellnet.dataset.vision` in MindSpore 0.x."""

from cellnet.dataset.vision.utils import Border, Inter

__all__ = ["Border", "Inter"]
