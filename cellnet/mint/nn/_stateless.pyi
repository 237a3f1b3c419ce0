# Generated from the declarations in mint/ by `python -m tests.conformance.update`. Do not edit.
from typing import Any
from cellnet.mint.nn._base import Layer

class ELU(Layer):
    def __init__(self, alpha: Any = 1.0, inplace: Any = False) -> None: """See ``torch.nn.ELU``."""
class GELU(Layer):
    def __init__(self, approximate: Any = 'none') -> None: """See ``torch.nn.GELU``."""
class GLU(Layer):
    def __init__(self, dim: Any = -1) -> None: """See ``torch.nn.GLU``."""
class Hardshrink(Layer):
    def __init__(self, lambd: Any = 0.5) -> None: """See ``torch.nn.Hardshrink``."""
class Hardsigmoid(Layer):
    def __init__(self) -> None: """See ``torch.nn.Hardsigmoid``."""
class Hardswish(Layer):
    def __init__(self) -> None: """See ``torch.nn.Hardswish``."""
class Hardtanh(Layer):
    def __init__(self, min_val: Any = -1.0, max_val: Any = 1.0, inplace: Any = False) -> None: """See ``torch.nn.Hardtanh``."""
class LogSigmoid(Layer):
    def __init__(self) -> None: """See ``torch.nn.LogSigmoid``."""
class Mish(Layer):
    def __init__(self) -> None: """See ``torch.nn.Mish``."""
class ReLU(Layer):
    def __init__(self, inplace: Any = False) -> None: """See ``torch.nn.ReLU``."""
class ReLU6(Layer):
    def __init__(self, inplace: Any = False) -> None: """See ``torch.nn.ReLU6``."""
class SELU(Layer):
    def __init__(self) -> None: """See ``torch.nn.SELU``."""
class SiLU(Layer):
    def __init__(self, inplace: Any = False) -> None: """See ``torch.nn.SiLU``."""
class Sigmoid(Layer):
    def __init__(self) -> None: """See ``torch.nn.Sigmoid``."""
class Softshrink(Layer):
    def __init__(self, lambd: Any = 0.5) -> None: """See ``torch.nn.Softshrink``."""
class Tanh(Layer):
    def __init__(self) -> None: """See ``torch.nn.Tanh``."""
class Threshold(Layer):
    def __init__(self, threshold: Any, value: Any, inplace: Any = False) -> None: """See ``torch.nn.Threshold``."""
class Dropout(Layer):
    def __init__(self, p: Any = 0.5, inplace: Any = False) -> None: """See ``torch.nn.Dropout``."""
class Dropout2d(Layer):
    def __init__(self, p: Any = 0.5, inplace: Any = False) -> None: """See ``torch.nn.Dropout2d``."""
class Fold(Layer):
    def __init__(self, output_size: Any, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> None: """See ``torch.nn.Fold``."""
class Unfold(Layer):
    def __init__(self, kernel_size: Any, dilation: Any = 1, padding: Any = 0, stride: Any = 1) -> None: """See ``torch.nn.Unfold``."""
class Softmax(Layer):
    def __init__(self, dim: Any = None) -> None: """See ``torch.nn.Softmax``."""
class LogSoftmax(Layer):
    def __init__(self, dim: Any = None) -> None: """See ``torch.nn.LogSoftmax``."""
class Flatten(Layer):
    def __init__(self, start_dim: Any = 1, end_dim: Any = -1) -> None: """See ``torch.nn.Flatten``."""
class PixelShuffle(Layer):
    def __init__(self, upscale_factor: Any) -> None: """See ``torch.nn.PixelShuffle``."""
class Upsample(Layer):
    def __init__(self, size: Any = None, scale_factor: Any = None, mode: Any = 'nearest', align_corners: Any = None, recompute_scale_factor: Any = None) -> None: """See ``torch.nn.Upsample``."""
class UpsamplingNearest2d(Layer):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None: """See ``torch.nn.UpsamplingNearest2d``."""
class UpsamplingBilinear2d(Layer):
    def __init__(self, size: Any = None, scale_factor: Any = None) -> None: """See ``torch.nn.UpsamplingBilinear2d``."""
class AdaptiveMaxPool1d(Layer):
    def __init__(self, output_size: Any, return_indices: Any = False) -> None: """See ``torch.nn.AdaptiveMaxPool1d``."""
class AdaptiveMaxPool2d(Layer):
    def __init__(self, output_size: Any, return_indices: Any = False) -> None: """See ``torch.nn.AdaptiveMaxPool2d``."""
class MaxPool2d(Layer):
    def __init__(self, kernel_size: Any = 1, stride: Any = None, padding: Any = 0, dilation: Any = 1, return_indices: Any = False, ceil_mode: Any = False) -> None: """See ``torch.nn.MaxPool2d``."""
class MaxUnpool2d(Layer):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0) -> None: """See ``torch.nn.MaxUnpool2d``."""
class AvgPool1d(Layer):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True) -> None: """See ``torch.nn.AvgPool1d``."""
class AdaptiveAvgPool1d(Layer):
    def __init__(self, output_size: Any) -> None: """See ``torch.nn.AdaptiveAvgPool1d``."""
class ConstantPad1d(Layer):
    def __init__(self, padding: Any, value: Any) -> None: """See ``torch.nn.ConstantPad1d``."""
class ZeroPad1d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ZeroPad1d``."""
class ReflectionPad1d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ReflectionPad1d``."""
class ReplicationPad1d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ReplicationPad1d``."""
class AvgPool2d(Layer):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True, divisor_override: Any = None) -> None: """See ``torch.nn.AvgPool2d``."""
class AdaptiveAvgPool2d(Layer):
    def __init__(self, output_size: Any) -> None: """See ``torch.nn.AdaptiveAvgPool2d``."""
class ConstantPad2d(Layer):
    def __init__(self, padding: Any, value: Any) -> None: """See ``torch.nn.ConstantPad2d``."""
class ZeroPad2d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ZeroPad2d``."""
class ReflectionPad2d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ReflectionPad2d``."""
class ReplicationPad2d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ReplicationPad2d``."""
class AvgPool3d(Layer):
    def __init__(self, kernel_size: Any, stride: Any = None, padding: Any = 0, ceil_mode: Any = False, count_include_pad: Any = True, divisor_override: Any = None) -> None: """See ``torch.nn.AvgPool3d``."""
class AdaptiveAvgPool3d(Layer):
    def __init__(self, output_size: Any) -> None: """See ``torch.nn.AdaptiveAvgPool3d``."""
class ConstantPad3d(Layer):
    def __init__(self, padding: Any, value: Any) -> None: """See ``torch.nn.ConstantPad3d``."""
class ZeroPad3d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ZeroPad3d``."""
class ReflectionPad3d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ReflectionPad3d``."""
class ReplicationPad3d(Layer):
    def __init__(self, padding: Any) -> None: """See ``torch.nn.ReplicationPad3d``."""
class BCELoss(Layer):
    def __init__(self, weight: Any = None, reduction: Any = 'mean') -> None: """See ``torch.nn.BCELoss``."""
class BCEWithLogitsLoss(Layer):
    def __init__(self, weight: Any = None, reduction: Any = 'mean', pos_weight: Any = None) -> None: """See ``torch.nn.BCEWithLogitsLoss``."""
class CrossEntropyLoss(Layer):
    def __init__(self, weight: Any = None, ignore_index: Any = -100, reduction: Any = 'mean', label_smoothing: Any = 0.0) -> None: """See ``torch.nn.CrossEntropyLoss``."""
class KLDivLoss(Layer):
    def __init__(self, reduction: Any = 'mean', log_target: Any = False) -> None: """See ``torch.nn.KLDivLoss``."""
class MSELoss(Layer):
    def __init__(self, reduction: Any = 'mean') -> None: """See ``torch.nn.MSELoss``."""
class NLLLoss(Layer):
    def __init__(self, weight: Any = None, ignore_index: Any = -100, reduction: Any = 'mean') -> None: """See ``torch.nn.NLLLoss``."""
class SmoothL1Loss(Layer):
    def __init__(self, reduction: Any = 'mean', beta: Any = 1.0) -> None: """See ``torch.nn.SmoothL1Loss``."""
class L1Loss(Layer):
    def __init__(self, reduction: Any = 'mean') -> None: """See ``torch.nn.L1Loss``."""
class SoftMarginLoss(Layer):
    def __init__(self, reduction: Any = 'mean') -> None: """See ``torch.nn.SoftMarginLoss``."""
class CosineEmbeddingLoss(Layer):
    def __init__(self, margin: Any = 0.0, reduction: Any = 'mean') -> None: """See ``torch.nn.CosineEmbeddingLoss``."""
