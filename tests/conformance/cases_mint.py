"""mint and experimental.optim. MindSpore has CPU kernels for only some names; tests/ut/test_mint.py takes all."""

import importlib

from tests.conformance import mint_samples as samples
from tests.conformance.harness import options, parameters, set_weights
from tests.conformance.mint_samples import converted, member

FUNCTIONS = """
    abs ceil cos cosh erf erfc exp expm1 fix floor neg negative real reciprocal sigmoid sign sin sinc sinh square tan
    tanh trunc t ravel special.erfc special.expm1 special.round special.sinc arctanh atanh erfinv log log1p rsqrt
    special.log1p sqrt isfinite isinf isnan nansum nan_to_num logical_not maximum minimum isclose allclose eq ge greater
    greater_equal gt le less less_equal lt ne not_equal mul fmod remainder add sub div divide bitwise_and gcd
    logical_and logical_or logical_xor pow float_power clamp clip lerp round where sum prod mean amax amin all any max
    min cummax softmax unsqueeze cumprod diff matmul bmm cross triu cdist broadcast_to reshape flatten
     flip permute tile transpose swapaxes select cat concat dstack hstack chunk split unbind narrow
    gather scatter squeeze meshgrid ones zeros eye masked_select unique_consecutive nn.functional.hardshrink
    nn.functional.hardsigmoid nn.functional.hardswish nn.functional.relu nn.functional.sigmoid nn.functional.silu
    nn.functional.softplus nn.functional.softshrink nn.functional.tanh nn.functional.softmax nn.functional.glu
    nn.functional.prelu nn.functional.linear nn.functional.adaptive_max_pool2d nn.functional.upsample
    nn.functional.pixel_shuffle nn.functional.grid_sample nn.functional.dropout nn.functional.group_norm
    nn.functional.smooth_l1_loss nn.functional.binary_cross_entropy nn.functional.binary_cross_entropy_with_logits
    nn.functional.nll_loss
"""
LAYERS = """
    Hardshrink Hardsigmoid Hardswish Identity PReLU ReLU SiLU Sigmoid Softshrink Tanh Flatten GLU Softmax Dropout
    Dropout2d Linear GroupNorm AdaptiveMaxPool2d PixelShuffle Upsample UpsamplingNearest2d BCELoss
    BCEWithLogitsLoss SmoothL1Loss NLLLoss
"""


def _function(ms, path):
    calls = (converted(call, lambda array: ms.Tensor(array.copy())) for call in samples.FUNCTIONS[path])
    return [member(ms.mint, path)(*args, **kwargs) for args, kwargs in calls]


def _layer(ms, name):
    results = []
    for (args, kwargs), *inputs in converted(samples.LAYERS[name], lambda array: ms.Tensor(array.copy())):
        results.append(set_weights(ms, getattr(ms.mint.nn, name)(*args, **kwargs))(*inputs))
    return results


@options(traced=False)
def functions(ms):
    return {path: _function(ms, path) for path in FUNCTIONS.split()}


@options(traced=False)
def layers(ms):
    return {name: _layer(ms, name) for name in LAYERS.split()}


def _module(ms, path):
    """By a way that does not count its names as covered."""
    return importlib.import_module(f"{ms.__name__}.{path}")


@options(traced=False)
def parameter_names(ms):
    def described(cell):
        return sorted(f"{p.name} {tuple(p.shape)} {p.dtype}" for p in cell.get_parameters())

    found = {}
    for name, calls in samples.LAYERS.items():
        built = [
            getattr(_module(ms, "mint.nn"), name)(*args, **kwargs)
            for (args, kwargs), *_ in calls
            if name[-4:] != "Loss"
        ]
        found[name] = [(described(layer), len(layer.trainable_params())) for layer in built if described(layer)]
    for name in ("Adam", "AdamW", "SGD"):
        optimizer = getattr(_module(ms, "mint.optim"), name)(_weights(ms), 0.1)
        found[name] = described(optimizer), [p.asnumpy() for p in optimizer.get_parameters() if "step" in p.name]
    return {name: value for name, value in found.items() if value}


def _weights(ms):
    return [ms.Parameter(ms.Tensor(array.copy()), name) for array, name in zip(samples.WEIGHTS, "wb", strict=True)]


def _optimizer(name, keywords):
    # MindSpore's Adam ignores this flag.
    keywords = keywords | {"amsgrad": False} if name == "Adam" else keywords

    @options(traced=False)
    def case(ms):
        optimizer = getattr(ms.experimental.optim, name)(samples.groups(_weights(ms), name), lr=0.1, **keywords)
        for n, gradients in enumerate(converted(samples.GRADIENTS, ms.Tensor)):
            optimizer(gradients)
            ms.ops.assign(optimizer.param_groups[0]["lr"], ms.Tensor(0.1 * 0.9 ** (n + 1)))
        # MindSpore keeps these outside its Parameters, or not at all.
        own = ("global_step", "mu_product", "eta")
        return {name: value for name, value in parameters(optimizer) if not name.startswith(own)}

    return case


def _scheduler(build):
    @options(traced=False)
    def case(ms):
        optimizer = ms.experimental.optim.SGD(samples.groups(_weights(ms)), 0.1)
        scheduler, rates = build(ms.experimental.optim.lr_scheduler, optimizer), []
        for metric in samples.METRICS:
            rates += [float(group["lr"].asnumpy()) for group in optimizer.param_groups]
            scheduler.step(*[ms.Tensor(metric)] * hasattr(scheduler, "patience"))
        return rates

    return case


CASES = {
    f"{name} {n}": _optimizer(name, keywords)
    for name, variants in samples.OPTIMIZERS.items()
    for n, keywords in enumerate(variants)
}
CASES |= {name: _scheduler(build) for name, build in samples.SCHEDULERS.items()}
