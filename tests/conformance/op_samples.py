"""The arguments with which test_declared_ops.py calls each op. This file works under MindSpore and cellnet alike.

An element-wise op gets its samples from the `domain` in its declaration. Any other is listed in `CALLS` or `ELSEWHERE`.

Every float here is exact in bfloat16. MindSpore has few CPU kernels for that dtype, so its float32 results stand in.
"""

import itertools
import math
import re
from typing import NamedTuple

import numpy as np

FLOATS = (
    -1024, -20, -7, -3, -2.5, -1.5, -1, -0.75, -0.5, -(2**-10), 0,
    2**-10, 0.125, 0.5, 0.75, 1, 1.5, 2, 2.5, 3, 6, 9, 20, 1024,
)  # fmt: skip
INTEGERS = (-20, -7, -2, -1, 0, 1, 2, 3, 6, 9)


class Sample(NamedTuple):
    """A call, with NumPy arrays where it takes tensors."""

    args: tuple
    kwargs: dict
    differentiable: bool = True

    def arrays(self):
        found = []
        _replace(self.args, np.ndarray, found.append)
        return found

    def filled(self, tensors):
        """The positional arguments, with `tensors` in place of the arrays."""
        tensors = iter(tensors)
        return _replace(self.args, np.ndarray, lambda _: next(tensors))


class Input(NamedTuple):
    """Stands for an array in `CALLS`. A size of `N` is 3, or 1 in the size-1 sample."""

    shape: tuple
    #: The array always has these, in this order. With none it has mixed values, in the dtype that is being tested.
    values: tuple = ()


N = "N"
X, TALL, CUBE, ROW, IMAGE = Input((N, 4)), Input((4, N)), Input((2, N, 4)), Input((4,)), Input((N, 2, 5, 4))
MASK = Input((N, 4), (True, False, False, True, True))
INDEX, PLACES, PAIRS = Input((N,), (2, 0, 2)), Input((N, 2), (3, 0, 1, 2, 0)), Input((N, 2), (0, 3, 2, 1, 1, 0))
TIES = Input((N, 4), (2.0, -1.0, 2.0, -1.0, 0.0))
CHANCES = Input((N, 4), (0.125, 0.75, 0.5, 2**-10, 0.9375))
LINE, VOLUME, CHANNELS = Input((N, 2, 6)), Input((N, 2, 3, 4, 3)), Input((2,))
SIGNS, SIGN_ROWS = Input((N,), (1.0, -1.0)), Input((N, 4), (1.0, -1.0, -1.0))
BOXES, OTHER_BOXES = (
    Input((N, 4), (0, 1, 3.5, 5, 2, 0.5, 7, 4, -1, 2, 2, 3)),
    Input((N, 4), (1.0, 1, 4, 6, 8, 9, 12, 10)),
)
SQUARES, TRIPLES = Input((N, 2, 2), (2.0, 1, -1, 3, 0.5)), Input((2, 3))
CROPS = Input((N, 4), (0, 0.125, 0.875, 0.75, 0.25, -0.25, 0.625, 1.125, 0.75, 0.5, 0.125, 0.875))
GRID = Input((N, 2, 2, 2), (-0.25, 0.625, 1.125, -0.875, 0.375))


def _each(names, *calls):
    return dict.fromkeys(names.split(), calls)


#: The arguments of some calls of each op. A dict at the end holds those that are given by name.
CALLS = {
    **_each("sum mean prod amax amin", (X, 1), (X,), (CUBE, (0, -1), True), (TIES, 1)),
    **_each("max min argmax argmin", (X, 1), (X,), (CUBE, 1, True), (TIES, 1)),
    **_each("var std", (X, 1), (X,), (CUBE, (0, 2), 1, True)),
    **_each("all any", (MASK, 1), (MASK,), (MASK, 0, True)),
    **_each("reduce_sum count_nonzero", (X, 1), (X,)),
    **_each("cumsum cumprod logsumexp softmax log_softmax", (X, 1), (CUBE, 1)),
    **_each("sort argsort", (X,), (X, 0, True)),
    "norm": [(X,), (X, 1), (X, None, 1, True)],
    "topk": [(X, 2), (X, 1, 0, False)],
    "top_k": [(X, 2)],
    "clamp": [(X, -0.5, 1.5), (X, None, 1.0)],
    "clip_by_value": [(X, -0.5, 1.5)],
    "clip_by_global_norm": [((X, ROW), 0.5), ((X, ROW), 64.0)],
    "clip_by_norm": [([X, ROW], 0.5)],
    "lerp": [(X, X, 0.25), (X, ROW, CHANCES)],
    "where": [(MASK, X, ROW), (MASK, 2.0, X)],
    "masked_fill": [(X, MASK, -9.0)],
    "masked_select": [(X, MASK)],
    "addn": [([X, X, X],)],
    "cosine_similarity": [(X, X)],
    "matmul": [(X, TALL), (CUBE, TALL), (X, ROW)],
    "mm": [(X, TALL)],
    "bmm": [(CUBE, Input((2, 4, N)))],
    "dot": [(X, TALL), (CUBE, TALL)],
    "outer": [(Input((N,)), ROW)],
    **_each(
        "shape rank size is_tensor t identity stop_gradient zeros_like ones_like nonzero argwhere is_floating_point",
        (X,),
    ),
    **_each("tril triu", (X,), (CUBE, -1)),
    **_each("permute transpose", (CUBE, (2, 0, 1))),
    **_each("swapaxes moveaxis", (CUBE, 0, -1)),
    **_each("flip reverse", (X, (1,)), (CUBE, (0, 1))),
    **_each("concat stack", ([X, X],), ((X, X, X), -1)),
    **_each("repeat_interleave repeat_elements", (X, 2, 0), (X, 3, 1)),
    "reshape": [(X, (2, -1))],
    "flatten": [(CUBE,), (CUBE, {"start_dim": 0, "end_dim": 1})],
    "squeeze": [(Input((1, N, 1)),), (Input((1, N, 1)), 2)],
    "expand_dims": [(X, 0), (X, -1)],
    "broadcast_to": [(X, (2, 3, 4))],
    "tile": [(X, (2, 1)), (X, (2, 1, 2))],
    "split": [(X, 3, 1), (X, [1, 3], -1)],
    "chunk": [(X, 2, 1)],
    "unstack": [(X,), (X, 1)],
    "narrow": [(X, 1, 1, 2)],
    "diag": [(Input((N,)),)],
    "slice": [(X, (0, 1), (1, 2))],
    "strided_slice": [(X, (0, 0), (3, 4), (2, 3))],
    "gather": [(X, PLACES, 1), (TALL, INDEX, 0), (X, PLACES, 1, 1)],
    "index_select": [(X, 1, INDEX)],
    "gather_elements": [(X, 1, PLACES)],
    "scatter": [(X, 1, PLACES, Input((N, 2)))],
    "gather_nd": [(X, PAIRS)],
    **_each("tensor_scatter_update tensor_scatter_add", (X, PAIRS, Input((N,)))),
    "scatter_nd": [(PAIRS, Input((N,)), (3, 4))],
    "unsorted_segment_sum": [(X, INDEX, 3)],
    "unique": [(INDEX,)],
    "full_like": [(X, 7)],
    "meshgrid": [(Input((N,)), ROW), (Input((N,)), ROW, {"indexing": "ij"})],
    "one_hot": [(INDEX, 3), (PLACES, 3, 5, -1, 0)],
    "prelu": [(X, ROW)],
    "bias_add": [(X, ROW), (IMAGE, Input((2,)))],
    "dense": [(X, Input((2, 4)), Input((2,)))],
    "pad": [(X, (1, 2)), (CUBE, (2, 1), "reflect")],
    "conv1d": [(Input((N, 2, 5)), Input((N, 2, 2)))],
    "conv2d": [(IMAGE, Input((N, 2, 3, 2)), Input((N,)), 2, "same")],
    "max_pool2d": [(IMAGE, 2)],
    "avg_pool2d": [(IMAGE, 3, 2)],
    "adaptive_avg_pool2d": [(IMAGE, (2, 3))],
    **_each("mse_loss l1_loss", (X, X), (X, ROW, "none")),
    "smooth_l1_loss": [(X, X), (X, X, 2.0, "sum")],
    "binary_cross_entropy": [(CHANCES, Input((N, 4), (1.0, 0.0, 0.25)))],
    "binary_cross_entropy_with_logits": [(X, CHANCES)],
    **_each("cross_entropy nll_loss", (X, INDEX), (X, INDEX, {"reduction": "none", "label_smoothing": 0.25})),
    "kl_div": [(X, CHANCES), (X, Input((N, 4), (0.0, 0.5, 0.25)), "batchmean"), (X, CHANCES, "none")],
    "huber_loss": [(X, CHANCES), (X, ROW, "none", 2.0)],
    "hinge_embedding_loss": [(X, SIGN_ROWS), (X, SIGN_ROWS, {"reduction": "none"})],
    "multilabel_soft_margin_loss": [(X, CHANCES), (X, CHANCES, ROW, "none")],
    "margin_ranking_loss": [(X, CHANCES, SIGN_ROWS, 0.0625)],
    "cosine_embedding_loss": [(X, X, SIGNS), (X, X, SIGNS, 0.25, "none")],
    "iou": [(BOXES, OTHER_BOXES), (BOXES, OTHER_BOXES, "iof")],
    "bounding_box_encode": [(BOXES, OTHER_BOXES), (BOXES, OTHER_BOXES, (0.5, 0.25, 0.0, 1.0), (0.5, 2.0, 0.25, 1.0))],
    "bounding_box_decode": [
        (BOXES, X, (20, 30)),
        (BOXES, X, (9, 8), (0.5, 0.25, 0.0, 1.0), (0.5, 0.25, 1.0, 2.0), 0.25),
    ],
    "check_valid": [(BOXES, Input((3,), (3.0, 2.5, 2.0)))],
    "crop_and_resize": [(Input((3, 4, 5, 2)), CROPS, INDEX, size) for size in ((2, 3), (1, 3))],
    "addmm": [(Input((N, N)), X, TALL, {"beta": 2, "alpha": 3})],
    "baddbmm": [(Input((2, N, N)), CUBE, Input((2, 4, N)), 2, 3)],
    "inner": [(X, CUBE)],
    "tensor_dot": [(X, TALL, 1), (CUBE, TALL, ((1, 2), (1, 0)))],
    "batch_dot": [(X, X), (CUBE, Input((2, 4, N))), (CUBE, Input((2, 4)), (2, 1)), (CUBE, CUBE, 1)],
    "cross": [(TRIPLES, Input((2, 3), (1.0, -2.0, 0.5, 4.0)))],
    **_each("inverse det", (SQUARES,)),
    **_each("addcmul addcdiv", (X, X, CHANCES, Input((1,), (0.5,)))),
    "bucketize": [(TIES, [-1.0, 1.0]), (TIES, [-1.0, 1.0], {"right": True})],
    "cummax": [(X, 1), (X, 0)],
    "diff": [(X,), (X, 1, 0, X)],
    "median": [(X,), (CUBE, 1, True)],
    "intopk": [(TIES, INDEX, 1), (X, INDEX, 2)],
    "tensor_split": [(X, 3, 1), (X, [1, 3], 1)],
    **_each("vstack hstack", ([X, X],), ((ROW, ROW),)),
    "diagonal": [(X,), (CUBE, 1, 1, 2)],
    "diag_embed": [(X,), (ROW, 1)],
    "rot90": [(X, 1, (0, 1)), (CUBE, -1, (2, 1))],
    "reverse_sequence": [(X, Input((N,), (2, 4, 3)), 1), (TALL, Input((N,), (2, 4, 3)), 0, 1)],
    "tensor_scatter_elements": [(X, PLACES, Input((N, 2)), 1), (X, Input((N, 2), (-1, 3, 0)), Input((N, 2)), 1, "add")],
    "index_fill": [(X, 1, Input((2,), (3, 0)), 2.0)],
    "sequence_mask": [(INDEX, 3)],
    "unique_consecutive": [(Input((5,), (1, 1, 2, 1, 1)),), (Input((5,), (1, 1, 2, 1, 1)), True, True)],
    "threshold": [(X, 0.5, -3.0)],
    **_each("glu softmin", (X,), (CUBE, 0)),
    "conv3d": [
        (VOLUME, Input((2, 2, 2, 3, 2)), CHANNELS, 2, "same"),
        (VOLUME, Input((2, 1, 1, 2, 2)), None, 1, "pad", (0, 1, 1), 1, 2),
    ],
    "unfold": [(IMAGE, (2, 3), 1, 1, 2)],
    "fold": [(Input((N, 4, 4)), Input((2,), (3, 3)), 2)],
    "max_pool3d": [(VOLUME, 2), (VOLUME, 2, 2, 1, 1, True, True)],
    "avg_pool1d": [(LINE, 3, 2), (LINE, 3, 2, 1, True, False)],
    "avg_pool3d": [(VOLUME, 2, 2), (VOLUME, 2, 2, (0, 1, 0, 0, 1, 0), False, False), (VOLUME, 2, 2, 0, True)],
    **_each("adaptive_avg_pool1d adaptive_max_pool1d", (LINE, 3)),
    "adaptive_max_pool2d": [(IMAGE, (2, 3)), (IMAGE, (None, 2), True)],
    **_each("adaptive_avg_pool3d adaptive_max_pool3d", (VOLUME, (2, 3, 1))),
    "interpolate": [
        (IMAGE, (3, 6)),
        (IMAGE, (2, 7), None, "bilinear"),
        (IMAGE, 3, None, "bilinear", True),
        (IMAGE, (3, 2), None, "area"),
        (LINE, 4, None, "linear"),
        (LINE, 8, None, "nearest-exact"),
        (VOLUME, None, 0.75, "trilinear"),
        (IMAGE, None, 0.75, "bilinear", None, True),
    ],
    "grid_sample": [(IMAGE, GRID), (IMAGE, GRID, "nearest", "border", True), (IMAGE, GRID, "bilinear", "reflection")],
    "affine_grid": [(Input((1, 2, 3)), (1, 1, 2, 3)), (Input((1, 2, 3)), (1, 1, 2, 3), True)],
    **_each("pixel_shuffle pixel_unshuffle channel_shuffle", (Input((N, 4, 2, 2)), 2)),
    "group_norm": [(Input((N, 4, 3)), 2, ROW, ROW)],
    "batch_norm": [(IMAGE, CHANNELS, Input((2,), (0.5, 2.0)), CHANNELS, CHANNELS)],
    "lrn": [(Input((N, 4, 1, 2)), 1, 2.0, 0.5, 0.75)],
}

#: More calls of element-wise ops: the keyword arguments that go with the floats of their domain.
OPTIONS = {
    "div": [{"rounding_mode": "floor"}, {"rounding_mode": "trunc"}],
    "gelu": [{"approximate": "tanh"}],
    "isclose": [{"rtol": 0.25, "atol": 0.5}],
    "celu": [{"alpha": 2.0}],
    "hardtanh": [{"min_val": -2.0, "max_val": 0.25}],
    "softplus": [{"beta": 2, "threshold": 3}],
    "softshrink": [{"lambd": 1.25}],
    "leaky_relu": [{"alpha": 0.5}],
}

#: The ops that the conformance cases and tests/ut/test_ops.py or test_rare_ops.py check instead, by the reason.
ELSEWHERE = {
    "draws random numbers": """bernoulli dropout dropout1d dropout2d dropout3d choice_with_mask gumbel_softmax
        multinomial normal rand rand_like randint randn randn_like randperm
        shuffle standard_normal uniform""",
    "writes to a Parameter": """assign assign_add assign_sub index_add scatter_add scatter_nd_add scatter_nd_update
        scatter_update""",
    "takes no tensor": """arange eye fill full linspace make_range make_tuple ones partial range scalar_to_tensor
        logspace scalar_cast tuple_len tuple_to_array zeros""",
    "takes or gives a dtype, or does nothing": "cast depend dtype mixed_precision_cast",
    "works on complex numbers, or gives vectors of either sign": "conj imag real svd view_as_real",
    "is not in MindSpore's ops itself": "multi_head_attention_forward",
    "MindSpore has no CPU kernel": """conv_transpose2d einsum embedding layer_norm mv rms_norm roll soft_margin_loss
        flash_attention_score triplet_margin_loss""",
    "its gradient holds only after a log-softmax": "ctc_loss",
}

#: Where cellnet does not give what MindSpore gave: the reason, the ops, and a pattern for the samples' labels.
DIFFERENCES = [
    ("cellnet refuses arithmetic on Bool", "abs trunc floor_divide remainder fmod relu", "bool"),
    ("cellnet refuses integers", "norm clip_by_norm hardsigmoid selu unfold", "int32"),
    ("cellnet refuses integers", "adaptive_avg_pool3d adaptive_max_pool3d", "int32"),
    ("cellnet gives floats, where MindSpore rounds", "leaky_relu hardswish l1_loss", "int32|bool"),
    ("MindSpore drops a NaN", "maximum minimum relu relu6 hardtanh softshrink hardshrink softplus", "not finite"),
    (
        "cellnet treats infinity as torch does",
        "floor_divide remainder fmod hardswish fast_gelu logaddexp",
        "not finite",
    ),
    ("MindSpore divides the gradient by the last call's size", "binary_cross_entropy_with_logits", "size-1"),
    ("MindSpore's gradient is wrong", "selu", "^(?!not finite)"),
    ("the result is always float32", "crop_and_resize", " as "),
    ("large terms of the gradient cancel", "addmm baddbmm", " as B?Float16"),
    ("the limits are the dtype's", "nan_to_num", "not finite float32 as"),
    ("the gradient leaves float16's range on the way", "true_divide div atan2", "domain float32 as Float16"),
    ("the result leaves float16's range", "pow", "broadcast float32 as Float16"),
]


def differs(name, label):
    return any(name in names.split() and re.search(pattern, label) for _, names, pattern in DIFFERENCES)


def samples(name, domain):
    """The samples of an op by their labels, which end in the dtype. `domain` is that of its declaration."""
    if domain:
        return _elementwise(name, domain)
    found = {}
    for number, call in enumerate(CALLS.get(name, ())):
        found[f"call {number} float32"] = _sample(call, 3, np.float32)
        found[f"call {number} size-1 float32"] = _sample(call, 1, np.float32)
        if number == 0:
            found["call 0 int32"] = _sample(call, 3, np.int32)
    return found


def _sample(call, size, dtype):
    random = np.random.RandomState(0)

    def array(input):
        shape = tuple(size if extent == N else extent for extent in input.shape)
        if input.values:
            values = np.resize(input.values, shape)
            return values.astype({"f": np.float32, "i": np.int32, "b": bool}[values.dtype.kind])
        # All differ, so that no result depends on how a tie is broken.
        count = math.prod(shape)
        steps = (random.permutation(count) - count // 3).reshape(shape)
        return (steps if dtype is np.int32 else (steps + 0.5) / (2 if count < 32 else 16)).astype(dtype)

    *args, kwargs = call if isinstance(call[-1], dict) else (*call, {})
    return Sample(_replace(tuple(args), Input, array), kwargs)


def _elementwise(name, domain):
    def within(values):
        return [[v for v in values if low < v < high and (zero or v)] for low, high, zero, _ in domain]

    found = {}
    for kind, values, dtype in (("f", FLOATS, np.float32), ("i", INTEGERS, np.int32), ("b", (0, 1), np.bool_)):
        if all(kind in kinds for *_, kinds in domain) and all(within(values)):
            label = np.dtype(dtype).name
            first, *rest = operands = _mixed(within(values), dtype)
            found[f"domain {label}"] = Sample(operands, {})
            found[f"size-1 {label}"] = Sample(tuple(operand[:1, -1:].copy() for operand in operands), {})
            if rest and kind != "b":
                found[f"broadcast {label}"] = Sample((first[:1, 1::4].copy(), *(x[:, 2:3].copy() for x in rest)), {})
                found[f"number {label}"] = Sample((first[:1], *(values[-3] for _ in rest)), {})
            if kind == "f":
                found[f"no axes {label}"] = Sample(tuple(np.array(operand[0, 1]) for operand in operands), {})
                odd = [[math.nan, 1, *(end for end in (low, high) if math.isinf(end))] for low, high, *_ in domain]
                columns = np.array(list(itertools.product(*odd)), dtype).T
                found[f"not finite {label}"] = Sample(tuple(columns.copy()), {}, differentiable=False)
                for number, kwargs in enumerate(OPTIONS.get(name, ())):
                    found[f"options {number} {label}"] = Sample(operands, kwargs)
    return found


def _mixed(choices, dtype):
    """A matrix for each operand. Of two, each value meets itself and two others."""
    first, *rest = choices
    if not rest:
        return (np.resize(np.array(first, dtype), (2, -(-len(first) // 2))),)
    width = max(map(len, choices))
    rows = [[np.resize(row, width) for row in (values, values[::-1], np.roll(values, 7))] for values in rest]
    return np.array([np.resize(first, width)] * 3, dtype), *(np.array(operand, dtype) for operand in rows)


def _replace(value, kind, function):
    if isinstance(value, kind):
        return function(value)
    return type(value)(_replace(item, kind, function) for item in value) if type(value) in (tuple, list) else value
