"""The arguments with which mint's functions and layers are compared with MindSpore's and with torch's."""

import functools

import numpy as np

_random = np.random.RandomState(0)


def _normal(*shape):
    return _random.standard_normal(shape).astype(np.float32)


def call(*args, **kwargs):
    return args, kwargs


def converted(value, convert):
    """`value` with `convert` applied to its arrays."""
    if isinstance(value, dict):
        return {key: converted(item, convert) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(converted(item, convert) for item in value)
    return convert(value) if isinstance(value, np.ndarray) else value


def member(root, path):
    return functools.reduce(getattr, path.split("."), root)


X, Y, V, W, SQUARE = _normal(2, 3), _normal(2, 3), _normal(3), _normal(3), _normal(3, 3)
P, Q = (_random.uniform(0.1, 0.9, (2, 3)).astype(np.float32) for _ in range(2))
LINES, IMAGE, VOLUME = _normal(2, 2, 4), _normal(1, 2, 4, 3), _normal(1, 2, 3, 2, 3)
INTS, OTHER_INTS = np.array([[3, 1, 1], [0, 6, 2]], np.int32), np.array([[2, 4, 1], [5, 4, 3]], np.int32)
INDEX, LABELS, SIGNS = np.array([[2, 0], [1, 2]]), np.array([2, 0]), np.array([1.0, -1.0], np.float32)
MASK, ODD = X > 0.5, np.array([np.nan, np.inf, -np.inf, 1], np.float32)
POOLED = _normal(1, 1, 1, 2), np.array([[[[1, 6]]]])

#: Several names to a line, each with the same calls.
_FUNCTIONS = {
    """abs arcsinh arctan asinh atan ceil clone cos cosh erf erfc exp exp2 expm1 fix floor frac neg negative real
    reciprocal sigmoid sign sin sinc sinh square tan tanh trunc t ravel special.erfc special.exp2 special.expm1
    special.round special.sinc""": [call(2 * X)],
    "acos arccos arcsin arctanh asin atanh erfinv log log10 log1p log2 rsqrt special.log1p": [call(P)],
    "imag": [call(X + 1j * Y)],
    "polar": [call(P, X)],
    "acosh arccosh": [call(P + 1)],
    "sqrt": [call(P), call(INTS)],
    "isfinite isinf isnan isneginf nansum": [call(ODD)],
    "nan_to_num": [call(ODD), call(ODD, 1.0, neginf=-2.0)],
    "logical_not bitwise_not": [call(MASK)],
    "arctan2 atan2 logaddexp logaddexp2 maximum minimum isclose allclose equal": [call(X, Y), call(X, X)],
    "eq ge greater greater_equal gt le less less_equal lt ne not_equal": [call(INTS, OTHER_INTS), call(INTS, 1)],
    "mul floor_divide fmod remainder": [call(INTS, OTHER_INTS), call(INTS, 2.5)],
    "add sub": [call(X, Y), call(X, V, alpha=2), call(INTS, 1.5), call(2, X)],
    "div divide": [call(X, Y), call(INTS, 2), call(-INTS, OTHER_INTS, rounding_mode="trunc")],
    "bitwise_and bitwise_or bitwise_xor gcd": [call(INTS, OTHER_INTS)],
    "logical_and logical_or logical_xor": [call(MASK, Y > 0)],
    "pow float_power xlogy": [call(P, Q), call(P, 2), call(2, P)],
    "clamp clip": [call(X, 0.5), call(X, max=Y), call(INTS, 1, 3)],
    "lerp": [call(X, Y, 0.3), call(X, Y, P)],
    "round": [call(3 * X)],
    "addcdiv addcmul": [call(X, Y, P, value=2)],
    "where": [call(MASK, X, Y), call(MASK, 1.0, X)],
    "sum prod": [call(X), call(X, 1, True), call(INTS, dim=0)],
    "mean amax amin": [call(X), call(LINES, (0, 2), True)],
    "all any": [call(MASK), call(MASK, 0, True), call(INTS, dim=1)],
    "argmax argmin median": [call(X), call(X, 1, keepdim=True)],
    "max min": [call(X), call(X, 1), call(X, dim=0, keepdim=True), call(X, Y), call(X, other=Y)],
    "std var std_mean var_mean": [call(X), call(X, 1, correction=0, keepdim=True)],
    "norm": [call(X), call(X, 1, 1, True)],
    "logsumexp cummax cummin softmax special.log_softmax unsqueeze": [call(X, 1), call(X, dim=0)],
    "cumsum cumprod": [call(X, 1), call(INTS, 0)],
    "count_nonzero": [call(INTS), call(INTS, 1)],
    "diff": [call(X), call(X, 2, 0, Y, append=P)],
    "argsort sort": [call(X), call(INTS, dim=1, descending=True, stable=True)],
    "topk": [call(X, 2), call(X, 1, 0, False)],
    "kthvalue": [call(X, 2), call(X, 1, 0, True)],
    "histc": [call(X, 3), call(X, 4, -1, 2)],
    "searchsorted": [call(np.sort(V), X), call(V, X, sorter=V.argsort(), right=True, out_int32=True)],
    "trace inverse linalg.inv linalg.qr": [call(SQUARE)],
    "linalg.norm linalg.matrix_norm linalg.vector_norm": [call(X), call(X, 1, keepdim=True)],
    "matmul mm": [call(X, SQUARE)],
    "bmm": [call(LINES, _normal(2, 4, 1))],
    "einsum": [call("ij,kj->ik", X, Y)],
    "dot vdot outer cross": [call(V, W)],
    "mv": [call(X, V)],
    "addmm": [call(V, X, SQUARE, beta=2, alpha=3)],
    "addmv": [call(SIGNS, X, V, beta=2)],
    "addbmm baddbmm": [call(V, LINES, _normal(2, 4, 3), alpha=2)],
    "diag tril triu": [call(X), call(X, 1)],
    "cdist": [call(X, Y), call(X, Y, 1.0)],
    "triangular_solve": [call(X.T, SQUARE), call(X.T, SQUARE, False, True)],
    "conv_tbc": [call(LINES, _normal(2, 4, 3), V, 1)],
    "broadcast_to": [call(X, (2, -1, 3))],
    "reshape": [call(X, (3, -1))],
    "flatten": [call(LINES), call(IMAGE, 1, 2)],
    "flip permute": [call(X, (1, 0))],
    "tile": [call(X, (2,)), call(V, (2, 1))],
    "transpose swapaxes select": [call(LINES, 2, 1)],
    "roll": [call(X, 1), call(X, (1, 2), (0, 1))],
    "cat concat stack": [call([X, Y]), call((X, Y), -1)],
    "dstack hstack": [call([X, Y])],
    "chunk": [call(X, 2, 1)],
    "split": [call(X, 1), call(X, [1, 2], 1)],
    "unbind": [call(X), call(X, 1)],
    "narrow": [call(X, 1, 1, 2)],
    "take": [call(X, INDEX)],
    "index_select": [call(X, 1, LABELS)],
    "gather": [call(X, 1, INDEX)],
    "scatter": [call(X, 1, INDEX, Y[:, :2]), call(X, 1, INDEX, 2.0)],
    "scatter_add": [call(X, 1, INDEX, Y[:, :2])],
    "index_add": [call(X, 1, LABELS, Y[:, :2], alpha=2)],
    "squeeze": [call(IMAGE, 0), call(IMAGE, 1), call(X[None, :1], (0, 1))],
    "meshgrid": [call(V, SIGNS), call(V, SIGNS, indexing="xy")],
    "repeat_interleave": [call(X, 2), call(X, 2, 1), call(X, LABELS, 0, output_size=2)],
    "ones zeros": [call((2, 1))],
    "ones_like zeros_like": [call(INTS)],
    "full": [call((2,), 1), call((2,), 1.5), call((), True)],
    "full_like": [call(X, 2)],
    "eye": [call(2), call(2, 3)],
    "arange": [call(3), call(1, 2, 0.25), call(5, 0, -2)],
    "linspace": [call(0, 1, 3)],
    "nonzero": [call(MASK), call(MASK, as_tuple=True)],
    "masked_select": [call(X, MASK)],
    "bincount": [call(INTS[0]), call(INTS[0], V, 5)],
    "unique unique_consecutive": [call(INTS), call(INTS, return_inverse=True, return_counts=True)],
}
_FUNCTIONAL = {
    """elu elu_ gelu hardshrink hardsigmoid hardswish hardtanh hardtanh_ leaky_relu logsigmoid mish normalize relu relu6
    relu_ selu sigmoid silu softplus softshrink tanh""": [call(4 * X)],
    "softmax log_softmax": [call(X), call(LINES), call(LINES, -1)],
    "threshold threshold_": [call(X, 0.5, 2.0)],
    "glu": [call(LINES), call(LINES, 1)],
    "prelu": [call(X, V)],
    "linear": [call(X, Y), call(X, SQUARE, V)],
    "conv1d": [call(LINES, _normal(3, 2, 2), V, 2, 1)],
    "conv2d": [call(IMAGE, _normal(2, 1, 3, 3), padding="same", groups=2), call(IMAGE, _normal(3, 2, 2, 2), V, 2, 1)],
    "conv3d": [call(VOLUME, _normal(3, 2, 2, 1, 2), V, dilation=2)],
    "conv_transpose2d": [call(IMAGE, _normal(2, 1, 2, 2), None, 2, 1, 1)],
    "avg_pool1d": [call(LINES, 2), call(LINES, 3, 2, 1, True, False)],
    "avg_pool2d": [call(IMAGE, 2), call(IMAGE, 3, 2, 1, True, False, 2)],
    "avg_pool3d adaptive_avg_pool3d": [call(VOLUME, 2)],
    "max_pool2d": [call(IMAGE, 2), call(IMAGE, 2, 2, 0, 1, True, True)],
    "max_unpool2d": [call(*POOLED, 2), call(*POOLED, 2, output_size=(2, 5))],
    "adaptive_avg_pool1d": [call(LINES, 3)],
    "adaptive_avg_pool2d": [call(IMAGE, (3, 2)), call(IMAGE, 1)],
    "adaptive_max_pool1d": [call(LINES, 3), call(LINES, 2, True)],
    "adaptive_max_pool2d": [call(IMAGE, 2), call(IMAGE, (3, 1), True)],
    "unfold": [call(IMAGE, 2, 1, 1, 3)],
    "fold": [call(_normal(1, 4, 2), (2, 3), 2)],
    "interpolate": [call(IMAGE, scale_factor=2.0), call(IMAGE, (3, 4), mode="bilinear"), call(LINES, 3, mode="linear")],
    "upsample": [call(IMAGE, (3, 4))],
    "pixel_shuffle": [call(_normal(1, 4, 1, 2), 2)],
    "pad": [call(X, (1, 0)), call(X, (1, -1, 0, 1), value=2.0), call(LINES, (1, 2), "reflect")],
    "grid_sample": [call(IMAGE, np.tanh(_normal(1, 2, 2, 2)))],
    "dropout dropout2d": [call(IMAGE, 0.5, False), call(IMAGE, 0.0), call(IMAGE, 1.0)],
    "embedding": [call(INDEX, SQUARE), call(INDEX, SQUARE, 0, 0.5, 1.0, True)],
    "one_hot": [call(INDEX, 4)],
    "layer_norm": [call(X, (3,)), call(X, (3,), V, W, 0.1)],
    "group_norm": [call(IMAGE, 1), call(IMAGE, 2, SIGNS, SIGNS, 0.1)],
    "batch_norm": [call(X, V, P[0]), call(X, V, P[0], W, V, True, 0.2, 0.1)],
    "l1_loss mse_loss smooth_l1_loss": [call(X, Y), call(X, Y, reduction="none")],
    "binary_cross_entropy": [call(P, Q), call(P, Q, reduction="sum")],
    "binary_cross_entropy_with_logits": [call(X, Q), call(X, Q, reduction="none")],
    "nll_loss": [call(X, LABELS), call(X, LABELS, ignore_index=0, reduction="none")],
    "cross_entropy": [call(X, LABELS), call(X, P), call(X, LABELS, ignore_index=0, label_smoothing=0.1)],
    "soft_margin_loss": [call(X, np.sign(Y))],
    "cosine_embedding_loss": [call(X, Y, SIGNS, -0.5)],
    "kl_div": [call(X, P), call(X, Y, reduction="batchmean", log_target=True)],
}
#: By their paths in mint.
FUNCTIONS = {name: calls for names, calls in _FUNCTIONS.items() for name in names.split()}
FUNCTIONS |= {f"nn.functional.{name}": calls for names, calls in _FUNCTIONAL.items() for name in names.split()}

_LAYERS = {
    """ELU GELU Hardshrink Hardsigmoid Hardswish Hardtanh Identity LogSigmoid Mish PReLU ReLU ReLU6 SELU SiLU Sigmoid
    Softshrink Tanh Flatten GLU Softmax LogSoftmax""": [(call(), 4 * LINES)],
    "Threshold": [(call(0.5, 2.0), X)],
    "Dropout Dropout2d": [(call(0.0), IMAGE)],
    "Linear": [(call(3, 2), X), (call(3, 2, bias=False), X)],
    "Conv1d": [(call(2, 2, 3, padding=1, padding_mode="circular"), LINES)],
    "Conv2d": [(call(2, 2, 2, 2, 1, groups=2), IMAGE), (call(2, 1, (2, 3), 1, "same", padding_mode="reflect"), IMAGE)],
    "Conv3d": [(call(2, 1, 2, bias=False), VOLUME)],
    "ConvTranspose2d": [(call(2, 1, 2, 2, 1, 1), IMAGE), (call(2, 2, 2, 2, 1, groups=2), IMAGE, (7, 4))],
    "Embedding": [(call(3, 2, -1), INDEX), (call(3, 2, max_norm=0.1), INDEX)],
    "LayerNorm": [(call(3), X), (call((2, 3), bias=False), X), (call(3, elementwise_affine=False), X)],
    "GroupNorm": [(call(1, 2), IMAGE)],
    "BatchNorm1d": [(call(2), LINES), (call(3, 0.1, None, False), X), (call(3, track_running_stats=False), X)],
    "BatchNorm2d SyncBatchNorm": [(call(2, momentum=0.3), IMAGE)],
    "BatchNorm3d": [(call(2), VOLUME)],
    "AvgPool1d AdaptiveAvgPool1d AdaptiveMaxPool1d ZeroPad1d ReflectionPad1d ReplicationPad1d": [(call(2), LINES)],
    "AvgPool2d AdaptiveAvgPool2d AdaptiveMaxPool2d Unfold": [(call(2), IMAGE)],
    "ZeroPad2d ReflectionPad2d ReplicationPad2d": [(call((1, 0, 0, 2)), IMAGE)],
    "AvgPool3d AdaptiveAvgPool3d ZeroPad3d ReflectionPad3d ReplicationPad3d": [(call(1), VOLUME)],
    "ConstantPad1d ConstantPad2d ConstantPad3d": [(call(1, 2.0), LINES[:1, :1])],
    "MaxPool2d": [(call(2), IMAGE), (call(2, 2, 0, 1, True, True), IMAGE)],
    "MaxUnpool2d": [(call(2), *POOLED), (call(2), *POOLED, (2, 5))],
    "Fold": [(call((2, 3), 2), _normal(1, 4, 2))],
    "PixelShuffle": [(call(2), _normal(1, 4, 1, 2))],
    "Upsample UpsamplingBilinear2d UpsamplingNearest2d": [(call((3, 4)), IMAGE)],
    "BCELoss BCEWithLogitsLoss KLDivLoss L1Loss MSELoss SmoothL1Loss": [(call(), P, Q), (call(reduction="sum"), P, Q)],
    "CrossEntropyLoss NLLLoss": [(call(), X, LABELS), (call(P[0], reduction="sum"), X, LABELS)],
    "SoftMarginLoss": [(call(), X, np.sign(Y))],
    "CosineEmbeddingLoss": [(call(-0.5), X, Y, SIGNS)],
}
#: For each layer, the arguments that build it and then its inputs.
LAYERS = {name: samples for names, samples in _LAYERS.items() for name in names.split()}

#: The keywords of each optimizer. A large `eps` shows where it is added.
OPTIMIZERS = {
    "SGD": [{}, {"momentum": 0.9, "dampening": 0.5, "maximize": True}, {"momentum": 0.9, "nesterov": True}],
    "Adam": [{"eps": 0.1}, {"amsgrad": True, "betas": (0.8, 0.3), "eps": 0.1, "maximize": True}],
    "AdamW": [{}, {"amsgrad": True, "betas": (0.8, 0.3), "eps": 0.1, "maximize": True}],
    "Adamax": [{}, {"betas": (0.8, 0.3), "eps": 0.1, "maximize": True}],
    "NAdam": [{}, {"eps": 0.1, "momentum_decay": 0.5}],
    "RAdam": [{}, {"betas": (0.8, 0.9), "eps": 0.1}],
    "Adadelta": [{}, {"rho": 0.5, "eps": 0.1, "maximize": True}],
    "Adagrad": [{}, {"lr_decay": 0.2, "initial_accumulator_value": 0.5, "eps": 0.1, "maximize": True}],
    "RMSprop": [{}, {"alpha": 0.8, "eps": 0.1, "momentum": 0.5, "centered": True, "maximize": True}],
    "Rprop": [{}, {"etas": (0.4, 1.5), "step_sizes": (0.05, 0.2), "maximize": True}],
    "ASGD": [{}, {"lambd": 0.1, "alpha": 0.5, "t0": 2.0, "maximize": True}],
}
#: Each builds a scheduler from the module ``lr_scheduler`` and an optimizer with two groups.
SCHEDULERS = {
    "StepLR": lambda m, o: m.StepLR(o, 3, 0.5),
    "MultiStepLR": lambda m, o: m.MultiStepLR(o, [2, 5, 5]),
    "ExponentialLR": lambda m, o: m.ExponentialLR(o, 0.9),
    "ConstantLR": lambda m, o: m.ConstantLR(o),
    "LinearLR": lambda m, o: m.LinearLR(o, 0.1, 0.8, 4),
    "PolynomialLR": lambda m, o: m.PolynomialLR(o, 6, 2.0),
    "CosineAnnealingLR": lambda m, o: m.CosineAnnealingLR(o, 4, 0.01),
    "CosineAnnealingWarmRestarts": lambda m, o: m.CosineAnnealingWarmRestarts(o, 3, eta_min=0.01),
    "CosineAnnealingWarmRestarts that grow": lambda m, o: m.CosineAnnealingWarmRestarts(o, 1, 3),
    "LambdaLR": lambda m, o: m.LambdaLR(o, [lambda n: 0.9**n, lambda n: n / 3 if n < 3 else 1.0]),
    "MultiplicativeLR": lambda m, o: m.MultiplicativeLR(o, lambda n: 0.9),
    "CyclicLR": lambda m, o: m.CyclicLR(o, 0.01, [0.1, 0.2], 2, 3),
    "CyclicLR that halves": lambda m, o: m.CyclicLR(o, 0.01, 0.1, 2, mode="triangular2"),
    "CyclicLR that decays": lambda m, o: m.CyclicLR(o, 0.01, 0.1, 2, mode="exp_range", gamma=0.9),
    "CyclicLR with a function": lambda m, o: m.CyclicLR(o, 0.01, 0.1, 2, scale_fn=lambda n: 1 / n),
    "SequentialLR": lambda m, o: m.SequentialLR(o, [m.LinearLR(o), m.StepLR(o, 2), m.CosineAnnealingLR(o, 4)], [3, 7]),
    "ReduceLROnPlateau": lambda m, o: m.ReduceLROnPlateau(o, patience=1, cooldown=1, min_lr=[0.005, 0.0]),
    "ReduceLROnPlateau upwards": lambda m, o: m.ReduceLROnPlateau(o, "max", 0.5, 0, 0.5, "abs"),
}
METRICS = [3.0, 2.0, 2.0, 2.5, 3.2, 4.0, 1.0, 1.0, 1.0, 1.0, 1.0, 1.0]
GRADIENTS = [(_normal(2, 2), _normal(2)) for _ in range(7)]
WEIGHTS = _normal(2, 2), _normal(2)


def groups(weights, name="SGD"):
    return [
        {"params": weights[:1]},
        {"params": weights[1:], "lr": 0.05} | ({} if name == "Rprop" else {"weight_decay": 0.1}),
    ]
