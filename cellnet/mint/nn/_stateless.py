"""The layers that are one function and its settings. Editors read ``_stateless.pyi``, which is generated."""

import functools
import inspect
from typing import Any

from cellnet import _checks
from cellnet.common import Tensor
from cellnet.mint._table import Function, Table, define, parse
from cellnet.mint.nn import functional as F
from cellnet.mint.nn._base import Layer

_declare = Table(__name__)


def _layer(name: str, function: Function, settings: str | None = None, inputs: str = "input", **fixed: Any) -> None:
    """Declare a Cell that calls `function` with its `inputs`, and with `settings` and `fixed` by keyword.

    By default the settings are the function's other arguments. One named ``training`` follows ``set_train``.
    """
    own = inspect.signature(function).parameters
    called = parse(inputs).parameters
    if settings is None:
        rest = [argument for argument in list(own.values())[len(called) :] if argument.name not in ("training", *fixed)]
        settings = ", ".join(str(argument.replace(annotation=argument.empty)) for argument in rest)
    names = list(parse(settings).parameters)
    keywords = [f"{setting}=self.{setting}" for setting in names + ["training"] * ("training" in own)]
    keywords += [f"{setting}={value!r}" for setting, value in fixed.items()]
    passed = [input if argument.default is argument.empty else f"{input}={input}" for input, argument in called.items()]
    stores = "".join(f"; self.{setting} = {setting}" for setting in names)
    members = {
        "__init__": define("__init__", f"self, {settings}", f"Layer.__init__(self){stores}", Layer=Layer),
        "construct": define("construct", f"self, {inputs}", f"return f({', '.join(passed + keywords)})", f=function),
    }
    for member, method in members.items():
        method.__module__, method.__qualname__ = __name__, f"{name}.{member}"
    _declare.add(type(name, (Layer,), {"__doc__": f"See ``torch.nn.{name}``.", **members}))


def _pad(input: Tensor, padding: Any, axes: int, mode: str = "constant", value: float | None = None) -> Tensor:
    widths = _checks.integers(f"A {axes}-d padding layer", "padding", padding, 2 * axes, minimum=-(2**63))
    return F.pad(input, widths, mode, value)


for _name in (
    "ELU", "GELU", "GLU", "Hardshrink", "Hardsigmoid", "Hardswish", "Hardtanh", "LogSigmoid", "Mish", "ReLU", "ReLU6",
    "SELU", "SiLU", "Sigmoid", "Softshrink", "Tanh", "Threshold", "Dropout", "Dropout2d", "Fold", "Unfold",
):  # fmt: skip
    _layer(_name, getattr(F, _name.lower()))
_layer("Softmax", F.softmax, "dim=None")
_layer("LogSoftmax", F.log_softmax, "dim=None")
_layer("Flatten", F.flatten, "start_dim=1, end_dim=-1")
_layer("PixelShuffle", F.pixel_shuffle)
_layer("Upsample", F.interpolate)
_layer("UpsamplingNearest2d", F.interpolate, "size=None, scale_factor=None")
_layer("UpsamplingBilinear2d", F.interpolate, "size=None, scale_factor=None", mode="bilinear", align_corners=True)

_layer("AdaptiveMaxPool1d", F.adaptive_max_pool1d)
_layer("AdaptiveMaxPool2d", F.adaptive_max_pool2d)
_WINDOW = "stride=None, padding=0"
_layer("MaxPool2d", F.max_pool2d, f"kernel_size=1, {_WINDOW}, dilation=1, return_indices=False, ceil_mode=False")
_layer("MaxUnpool2d", F.max_unpool2d, f"kernel_size, {_WINDOW}", "input, indices, output_size=None")
for _axes in (1, 2, 3):
    _layer(f"AvgPool{_axes}d", getattr(F, f"avg_pool{_axes}d"))
    _layer(f"AdaptiveAvgPool{_axes}d", getattr(F, f"adaptive_avg_pool{_axes}d"))
    _layer(f"ConstantPad{_axes}d", _pad, "padding, value", axes=_axes)
    for _name, _mode in ("Zero", "constant"), ("Reflection", "reflect"), ("Replication", "replicate"):
        _layer(f"{_name}Pad{_axes}d", _pad, "padding", axes=_axes, mode=_mode)

_loss = functools.partial(_layer, inputs="input, target")
_loss("BCELoss", F.binary_cross_entropy)
_loss("BCEWithLogitsLoss", F.binary_cross_entropy_with_logits)
_loss("CrossEntropyLoss", F.cross_entropy)
_loss("KLDivLoss", F.kl_div)
_loss("MSELoss", F.mse_loss)
_loss("NLLLoss", F.nll_loss)
_loss("SmoothL1Loss", F.smooth_l1_loss)
_loss("L1Loss", F.l1_loss, inputs="logits, labels")
_loss("SoftMarginLoss", F.soft_margin_loss, inputs="logits, labels")
_loss("CosineEmbeddingLoss", F.cosine_embedding_loss, inputs="input1, input2, target")
