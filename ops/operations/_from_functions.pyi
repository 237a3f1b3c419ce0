# Generated from the declarations in ops/ by `python -m tests.conformance.update`. Do not edit.
from collections.abc import Callable, Sequence
from typing import Any, Generic, ParamSpec, TypeVar
from cellnet.common.tensor import Tensor
from cellnet.ops import function as _F
from cellnet.ops.primitive import Primitive

_P = ParamSpec("_P")
_T = TypeVar("_T")
class _Of(Primitive, Generic[_P, _T]):
    def __call__(self, *args: _P.args, **kwargs: _P.kwargs) -> _T: ...
def _of(function: Callable[_P, _T]) -> type[_Of[_P, _T]]: ...

GatherD, MaskedSelect, GatherNd = _of(_F.gather_elements), _of(_F.masked_select), _of(_F.gather_nd)
TensorScatterUpdate, TensorScatterAdd = _of(_F.tensor_scatter_update), _of(_F.tensor_scatter_add)
ScatterNd, UnsortedSegmentSum, Unique = _of(_F.scatter_nd), _of(_F.unsorted_segment_sum), _of(_F.unique)
Shape, Rank, Size, DType, Cast = _of(_F.shape), _of(_F.rank), _of(_F.size), _of(_F.dtype), _of(_F.cast)
Reshape, ExpandDims, Tile, Transpose = _of(_F.reshape), _of(_F.expand_dims), _of(_F.tile), _of(_F.transpose)
Diag, Slice, Abs, Neg, Sign = _of(_F.diag), _of(_F.slice), _of(_F.abs), _of(_F.neg), _of(_F.sign)
Square, Sqrt, Rsqrt, Reciprocal, Exp = _of(_F.square), _of(_F.sqrt), _of(_F.rsqrt), _of(_F.reciprocal), _of(_F.exp)
Expm1, Log, Log1p, Sin, Cos, Tan = _of(_F.expm1), _of(_F.log), _of(_F.log1p), _of(_F.sin), _of(_F.cos), _of(_F.tan)
Asin, ACos, Atan, Sinh, Cosh = _of(_F.asin), _of(_F.acos), _of(_F.atan), _of(_F.sinh), _of(_F.cosh)
Asinh, Acosh, Atanh, Erfinv, Erf = _of(_F.asinh), _of(_F.acosh), _of(_F.atanh), _of(_F.erfinv), _of(_F.erf)
Erfc, Floor, Ceil, IsFinite, IsInf = _of(_F.erfc), _of(_F.floor), _of(_F.ceil), _of(_F.isfinite), _of(_F.isinf)
IsNan, LogicalNot, Add, Sub, Mul = _of(_F.isnan), _of(_F.logical_not), _of(_F.add), _of(_F.sub), _of(_F.mul)
Div, FloorDiv, FloorMod, Mod = _of(_F.true_divide), _of(_F.floor_divide), _of(_F.remainder), _of(_F.fmod)
Atan2, Xlogy, Maximum, Minimum, Equal = _of(_F.atan2), _of(_F.xlogy), _of(_F.maximum), _of(_F.minimum), _of(_F.equal)
NotEqual, Less, LessEqual, Greater = _of(_F.not_equal), _of(_F.less), _of(_F.less_equal), _of(_F.greater)
GreaterEqual, LogicalAnd, LogicalOr = _of(_F.greater_equal), _of(_F.logical_and), _of(_F.logical_or)
LogicalXor, Pow, Round, Addcmul = _of(_F.logical_xor), _of(_F.pow), _of(_F.round), _of(_F.addcmul)
Addcdiv, Select, MaskedFill, AddN = _of(_F.addcdiv), _of(_F.where), _of(_F.masked_fill), _of(_F.addn)
FillV2, Fill, Zeros, Ones, ZerosLike = _of(_F.full), _of(_F.fill), _of(_F.zeros), _of(_F.ones), _of(_F.zeros_like)
OnesLike, Eye, LinSpace, ScalarCast = _of(_F.ones_like), _of(_F.eye), _of(_F.linspace), _of(_F.scalar_cast)
ScalarToTensor, TupleToArray, CheckValid = _of(_F.scalar_to_tensor), _of(_F.tuple_to_array), _of(_F.check_valid)
Real, Imag, Conj, ReLU, ReLU6 = _of(_F.real), _of(_F.imag), _of(_F.conj), _of(_F.relu), _of(_F.relu6)
PReLU, Mish, Sigmoid, Tanh, HSigmoid = _of(_F.prelu), _of(_F.mish), _of(_F.sigmoid), _of(_F.tanh), _of(_F.hardsigmoid)
HSwish, Softplus, FastGeLU, SeLU = _of(_F.hardswish), _of(_F.softplus), _of(_F.fast_gelu), _of(_F.selu)
Softsign, Assign, AssignAdd, AssignSub = _of(_F.softsign), _of(_F.assign), _of(_F.assign_add), _of(_F.assign_sub)
Depend, Identity, StopGradient, Partial = _of(_F.depend), _of(_F.identity), _of(_F.stop_gradient), _of(_F.partial)
class Gather(Primitive):
    def __init__(self, batch_dims: int = 0) -> None: """The slices at `input_indices`, whose shape replaces `axis`. The first `batch_dims` axes of both go together."""
    def __call__(self, input_params: Tensor, input_indices: Any, axis: int) -> Tensor: """The slices at `input_indices`, whose shape replaces `axis`. The first `batch_dims` axes of both go together."""
class BroadcastTo(Primitive):
    def __init__(self, shape: int | Sequence[int]) -> None: """Repeat `input` along new axes and those of size 1. A size of -1 keeps the axis as it is."""
    def __call__(self, input: Tensor) -> Tensor: """Repeat `input` along new axes and those of size 1. A size of -1 keeps the axis as it is."""
class Tril(Primitive):
    def __init__(self, diagonal: int = 0) -> None: """Zero what is above `diagonal`."""
    def __call__(self, input: Tensor) -> Tensor: """Zero what is above `diagonal`."""
class Triu(Primitive):
    def __init__(self, diagonal: int = 0) -> None: """Zero what is below `diagonal`."""
    def __call__(self, input: Tensor) -> Tensor: """Zero what is below `diagonal`."""
class Concat(Primitive):
    def __init__(self, axis: int = 0) -> None: """Join tensors along an axis that they have."""
    def __call__(self, tensors: Sequence[Tensor]) -> Tensor: """Join tensors along an axis that they have."""
class Stack(Primitive):
    def __init__(self, axis: int = 0) -> None: """Join tensors of one shape along a new axis."""
    def __call__(self, tensors: Sequence[Tensor]) -> Tensor: """Join tensors of one shape along a new axis."""
class ReverseV2(Primitive):
    def __init__(self, axis: Sequence[int]) -> None: """Reverse the order along each of the axes."""
    def __call__(self, input: Tensor) -> Tensor: """Reverse the order along each of the axes."""
class ReverseSequence(Primitive):
    def __init__(self, seq_dim: int, batch_dim: int = 0) -> None: """Reverse the first ``seq_lengths[i]`` steps of each sequence, and leave the rest."""
    def __call__(self, x: Tensor, seq_lengths: Tensor) -> Tensor: """Reverse the first ``seq_lengths[i]`` steps of each sequence, and leave the rest."""
class StridedSlice(Primitive):
    def __init__(self, begin_mask: int = 0, end_mask: int = 0, ellipsis_mask: int = 0, new_axis_mask: int = 0, shrink_axis_mask: int = 0) -> None: """``input_x[begin[0]:end[0]:strides[0], ...]``."""
    def __call__(self, input_x: Tensor, begin: Sequence[int], end: Sequence[int], strides: Sequence[int]) -> Tensor: """``input_x[begin[0]:end[0]:strides[0], ...]``."""
class Sort(Primitive):
    def __init__(self, axis: int = -1, descending: bool = False) -> None: """The sorted elements and their int32 indices. Equal elements always keep their order."""
    def __call__(self, x: Tensor) -> tuple[Tensor, Tensor]: """The sorted elements and their int32 indices. Equal elements always keep their order."""
class InTopK(Primitive):
    def __init__(self, k: int) -> None: """Whether class ``x2[i]`` is among the `k` largest of row ``x1[i]``. A tie counts, and a class out of range not."""
    def __call__(self, x1: Tensor, x2: Tensor) -> Tensor: """Whether class ``x2[i]`` is among the `k` largest of row ``x1[i]``. A tie counts, and a class out of range not."""
class Range(Primitive):
    def __init__(self, maxlen: int = 1000000) -> None: """`arange` of at most `maxlen` numbers, in the dtype of `start` if that is a Tensor."""
    def __call__(self, start: Any, end: Any, step: Any) -> Tensor: """`arange` of at most `maxlen` numbers, in the dtype of `start` if that is a Tensor."""
class OneHot(Primitive):
    def __init__(self, axis: int = -1) -> None: """A new axis of size `depth`, with `on_value` at each index. An index out of range gives `off_value` alone."""
    def __call__(self, indices: Tensor, depth: int, on_value: Any = 1, off_value: Any = 0) -> Tensor: """A new axis of size `depth`, with `on_value` at each index. An index out of range gives `off_value` alone."""
class TopK(Primitive):
    def __init__(self, sorted: bool = True) -> None: """`topk` along the last axis."""
    def __call__(self, input_x: Tensor, k: int) -> tuple[Tensor, Tensor]: """`topk` along the last axis."""
class SmoothL1Loss(Primitive):
    def __init__(self, beta: float = 1.0, reduction: str = 'none') -> None: """With ``d = abs(input - target)``: ``d ** 2 / (2 * beta)`` below `beta`, and ``d - beta / 2`` from there."""
    def __call__(self, prediction: Tensor, target: Tensor) -> Tensor: """With ``d = abs(input - target)``: ``d ** 2 / (2 * beta)`` below `beta`, and ``d - beta / 2`` from there."""
class BinaryCrossEntropy(Primitive):
    def __init__(self, reduction: str = 'mean') -> None: """``-weight * (labels * log(p) + (1 - labels) * log(1 - p))``, where `logits` holds the probabilities `p`."""
    def __call__(self, input: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor: """``-weight * (labels * log(p) + (1 - labels) * log(1 - p))``, where `logits` holds the probabilities `p`."""
class BCEWithLogitsLoss(Primitive):
    def __init__(self, reduction: str = 'mean') -> None: """`binary_cross_entropy` of ``sigmoid(input)``, without overflow. `pos_weight` multiplies the first term."""
    def __call__(self, input: Tensor, target: Tensor, weight: Tensor | None = None, posWeight: Tensor | None = None) -> Tensor: """`binary_cross_entropy` of ``sigmoid(input)``, without overflow. `pos_weight` multiplies the first term."""
class KLDivLoss(Primitive):
    def __init__(self, reduction: str = 'mean') -> None: """``labels * (log(labels) - logits)``, where `logits` holds log-probabilities. The labels get no gradient."""
    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor: """``labels * (log(labels) - logits)``, where `logits` holds log-probabilities. The labels get no gradient."""
class SoftMarginLoss(Primitive):
    def __init__(self, reduction: str = 'mean') -> None: """``log(1 + exp(-target * input))``, for targets of -1 and 1."""
    def __call__(self, input: Tensor, target: Tensor) -> Tensor: """``log(1 + exp(-target * input))``, for targets of -1 and 1."""
class IOU(Primitive):
    def __init__(self, mode: str = 'iou') -> None: """The overlaps, with a row for each of `gt_boxes`: over the union, or with ``'iof'`` over that box's area."""
    def __call__(self, anchor_boxes: Tensor, gt_boxes: Tensor) -> Tensor: """The overlaps, with a row for each of `gt_boxes`: over the union, or with ``'iof'`` over that box's area."""
class BoundingBoxEncode(Primitive):
    def __init__(self, means: Sequence[float] = (0.0, 0.0, 0.0, 0.0), stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0)) -> None: """Each box relative to its anchor, less `means` and over `stds`."""
    def __call__(self, anchor_box: Tensor, groundtruth_box: Tensor) -> Tensor: """Each box relative to its anchor, less `means` and over `stds`."""
class BoundingBoxDecode(Primitive):
    def __init__(self, max_shape: Sequence[int], means: Sequence[float] = (0.0, 0.0, 0.0, 0.0), stds: Sequence[float] = (1.0, 1.0, 1.0, 1.0), wh_ratio_clip: float = 0.016) -> None: """The inverse of `bounding_box_encode`, within an image of `max_shape`, which is (height, width)."""
    def __call__(self, anchor_box: Tensor, deltas: Tensor) -> Tensor: """The inverse of `bounding_box_encode`, within an image of `max_shape`, which is (height, width)."""
class CropAndResize(Primitive):
    def __init__(self, method: str = 'bilinear', extrapolation_value: float = 0.0) -> None: """Cut a box from image ``box_indices[i]`` of shape (batch, height, width, channels), and resize it, in float32."""
    def __call__(self, image: Tensor, boxes: Tensor, box_indices: Tensor, crop_size: Sequence[int]) -> Tensor: """Cut a box from image ``box_indices[i]`` of shape (batch, height, width, channels), and resize it, in float32."""
class Svd(Primitive):
    def __init__(self, full_matrices: bool = False, compute_uv: bool = True) -> None: """`s`, `u` and `v` such that ``input = u @ diag(s) @ v.T``, or `s` alone."""
    def __call__(self, input: Tensor) -> Any: """`s`, `u` and `v` such that ``input = u @ diag(s) @ v.T``, or `s` alone."""
class Elu(Primitive):
    def __init__(self, alpha: float = 1.0) -> None: """`input_x` where it is positive, and ``alpha * (exp(input_x) - 1)`` elsewhere."""
    def __call__(self, input_x: Tensor) -> Tensor: """`input_x` where it is positive, and ``alpha * (exp(input_x) - 1)`` elsewhere."""
class SoftShrink(Primitive):
    def __init__(self, lambd: float = 0.5) -> None: """Move each element towards 0 by `lambd`, and stop at 0."""
    def __call__(self, input: Tensor) -> Tensor: """Move each element towards 0 by `lambd`, and stop at 0."""
class HShrink(Primitive):
    def __init__(self, lambd: float = 0.5) -> None: """Zero the elements that are within `lambd` of 0."""
    def __call__(self, input: Tensor) -> Tensor: """Zero the elements that are within `lambd` of 0."""
class LogSoftmax(Primitive):
    def __init__(self, axis: int = -1) -> None: """The logarithm of `softmax`, computed without overflow."""
    def __call__(self, logits: Tensor) -> Tensor: """The logarithm of `softmax`, computed without overflow."""
class RmsNorm(Primitive):
    def __init__(self, epsilon: float = 1e-06) -> None: """``gamma * x * r`` and `r`, which is ``1 / sqrt(mean(x ** 2) + epsilon)`` over the axes that `gamma` has."""
    def __call__(self, x: Tensor, gamma: Tensor) -> tuple[Tensor, Tensor]: """``gamma * x * r`` and `r`, which is ``1 / sqrt(mean(x ** 2) + epsilon)`` over the axes that `gamma` has."""
class LRN(Primitive):
    def __init__(self, depth_radius: int = 5, bias: float = 1.0, alpha: float = 1.0, beta: float = 0.5, norm_region: str = 'ACROSS_CHANNELS') -> None: """``x / (bias + alpha * s) ** beta``, where `s` sums the squares of the channels up to `depth_radius` away."""
    def __call__(self, x: Tensor) -> Tensor: """``x / (bias + alpha * s) ** beta``, where `s` sums the squares of the channels up to `depth_radius` away."""
class AdaptiveAvgPool2D(Primitive):
    def __init__(self, output_size: Any) -> None: """Means over windows that are chosen to give `output_size`. None for the height or the width keeps it."""
    def __call__(self, input: Tensor) -> Tensor: """Means over windows that are chosen to give `output_size`. None for the height or the width keeps it."""
class AdaptiveAvgPool3D(Primitive):
    def __init__(self, output_size: Any) -> None: """`adaptive_avg_pool2d` over depth, height and width."""
    def __call__(self, input: Tensor) -> Tensor: """`adaptive_avg_pool2d` over depth, height and width."""
class IndexAdd(Primitive):
    def __init__(self, axis: int, use_lock: bool = True, check_index_bound: bool = True) -> None: """Add `y` to the slices of `x` at `indices` along `axis`. Only a Parameter is written to."""
    def __call__(self, x: Tensor, indices: Tensor, y: Tensor) -> Tensor: """Add `y` to the slices of `x` at `indices` along `axis`. Only a Parameter is written to."""
