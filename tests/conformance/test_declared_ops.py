"""Each declared op gives what MindSpore gave for its samples: in each spelling, dtype and layout, and compiled."""

import inspect
import itertools
import json

import numpy as np
import pytest
import torch

import cellnet
from cellnet import Tensor, compiler, ops
from cellnet.ops._declaration import OPS, parse
from tests.conformance import op_samples, record_ops, recording

RECORDED = recording.load(record_ops.FILE_NAME)
SAMPLES = {name: samples for name, op in OPS.items() if (samples := op_samples.samples(name, op.domain))}
ELEMENTWISE = [name for name in SAMPLES if OPS[name].domain]
RECORD = "Record it: python -m tests.conformance.update --record <python with mindspore>"

OTHER_FLOATS = (cellnet.float64, cellnet.float16, cellnet.bfloat16)
SHAPE_FROM_VALUES = ("argwhere", "fold", "masked_select", "nonzero", "unique", "unique_consecutive")

#: The relative and the absolute tolerance.
TOLERANCES = {"Float64": (1e-4, 1e-5), "Float32": (1e-4, 1e-5), "Float16": (4e-3, 4e-3), "BFloat16": (3e-2, 3e-2)}


def recorded(name, dtype=""):
    """The op's samples on which cellnet must agree with MindSpore, each with its label and what MindSpore gave."""
    assert list(RECORDED.get(name, ())) == list(SAMPLES[name]), RECORD
    return [
        (label, SAMPLES[name][label], result)
        for label, result in RECORDED[name].items()
        if result and label.endswith(dtype) and not op_samples.differs(name, label)
    ]


def inputs(sample, dtype=cellnet.float32):
    return [Tensor(array, dtype if array.dtype.kind == "f" else None) for array in sample.arrays()]


def has_floats(sample):
    return any(array.dtype.kind == "f" for array in sample.arrays())


def evaluate(function, sample, tensors, expected):
    return record_ops.evaluate(cellnet, function, sample, tensors, "input gradients" in expected)


def compare(actual, expected, where, dtype=cellnet.float32):
    recording.assert_same(recording.encode(actual), expected, *TOLERANCES[str(dtype)], where)


def rounded(result, dtype):
    """A recorded result with its float32 tensors in `dtype`."""
    if isinstance(result, list):
        return [rounded(item, dtype) for item in result]
    if isinstance(result, dict) and result.get("dtype") == "Float32":
        return recording.encode(Tensor(np.reshape(result["values"], result["shape"]), dtype))
    return {key: rounded(item, dtype) for key, item in result.items()} if isinstance(result, dict) else result


def transposed(tensor):
    """The same values, with the axes in reverse order in memory and a gap after each element."""
    order = tuple(reversed(range(tensor.ndim)))
    data = tensor.to_torch().permute(order)
    return Tensor.from_torch(torch.stack([data, torch.zeros_like(data)], -1)[..., 0].permute(order))


def spellings(name):
    """The op's other spellings. Each takes the function's arguments, and gives None for those that it lacks."""
    op, found = OPS[name], {}
    own = inspect.signature(op.function)
    for method in op.methods:
        found[f"Tensor.{method}"] = (in_place if method == f"{name}_" else as_method)(method)
    if op.primitive:
        found[op.primitive] = as_primitive(own, *parse(op.primitive)[:2])
    if op.numpy:
        found[f"numpy.{op.numpy}"] = as_numpy(own, *parse(op.numpy)[:2])
    return found


def as_method(name):
    return lambda x, *args, **kwargs: getattr(x, name)(*args, **kwargs)


def in_place(name):
    def call(x, *args, **kwargs):
        result = getattr(x, name[:-1])(*args, **kwargs)
        if (result.shape, result.dtype) != (x.shape, x.dtype):
            return None
        assert getattr(x, name)(*args, **kwargs) is x
        return x

    return call


def as_primitive(own, name, settings):
    def call(*args, **kwargs):
        given = own.bind(*args, **kwargs).arguments
        return getattr(ops, name)(**{key: given.pop(key) for key in settings if key in given})(*given.values())

    return call


def as_numpy(own, name, arguments):
    names = dict(zip(own.parameters, arguments or (["x"] if len(own.parameters) == 1 else ["x1", "x2"]), strict=False))

    def call(*args, **kwargs):
        given = own.bind(*args, **kwargs).arguments
        if given.keys() <= names.keys():
            return getattr(cellnet.numpy, name)(**{names[key]: value for key, value in given.items()})

    return call


def test_every_op_has_samples_or_a_reason():
    listed = [*SAMPLES, *" ".join(op_samples.ELSEWHERE.values()).split()]
    assert sorted(listed) == sorted(OPS), "Give the op a domain in its declaration, or list it in op_samples.py."
    assert {*RECORDED, *op_samples.CALLS, *op_samples.OPTIONS} == set(SAMPLES), RECORD


@pytest.mark.parametrize("name", SAMPLES)
def test_op_gives_mindspores_values_and_gradients_in_any_layout(name):
    assert recorded(name), "MindSpore computed none of the samples."
    for label, sample, expected in recorded(name):
        for layout, tensors in (("", inputs(sample)), (", transposed", list(map(transposed, inputs(sample))))):
            compare(evaluate(OPS[name].function, sample, tensors, expected), expected, f"{name} ({label}{layout})")


@pytest.mark.parametrize("name", [name for name in SAMPLES if spellings(name)])
def test_each_spelling_gives_the_functions_values(name):
    for spelling, function in spellings(name).items():
        compared = 0
        for label, sample, expected in recorded(name):
            if (actual := function(*sample.filled(inputs(sample)), **sample.kwargs)) is not None:
                compare(actual, expected["outputs"], f"{spelling} ({label})")
                compared += 1
        assert compared, f"No sample fits {spelling}."


@pytest.mark.parametrize("name", SAMPLES)
def test_other_float_dtypes_give_the_float32_results_rounded(name):
    for (label, sample, expected), dtype in itertools.product(recorded(name, "float32"), OTHER_FLOATS):
        if has_floats(sample) and not op_samples.differs(name, f"{label} as {dtype}"):
            actual = evaluate(OPS[name].function, sample, inputs(sample, dtype), expected)
            compare(actual, rounded(expected, dtype), f"{name} ({label} as {dtype})", dtype)


def test_samples_tell_any_two_elementwise_ops_apart():
    results = [json.dumps(RECORDED[name]) for name in ELEMENTWISE]
    assert [name for name, result in zip(ELEMENTWISE, results, strict=True) if results.count(result) > 1] == []


def check_in_one_graph(names, gradients, dtype=cellnet.float32, layout=lambda tensor: tensor):
    """Compile the first sample of each op, which for an element-wise one is its whole domain."""
    calls = {}
    for name in names:
        for label, sample, expected in recorded(name, "float32")[:1] or recorded(name)[:1]:
            is_comparable = has_floats(sample) and not op_samples.differs(name, f"{label} as {dtype}")
            if name not in SHAPE_FROM_VALUES and (is_comparable or dtype is cellnet.float32):
                expected = expected if gradients else {"outputs": expected["outputs"]}
                calls[f"{name} ({label})"] = OPS[name].function, sample, rounded(expected, dtype)

    @cellnet.jit
    def graph(tensors):
        pairs = zip(calls.values(), tensors, strict=True)
        return [evaluate(function, sample, own, expected) for (function, sample, expected), own in pairs]

    cellnet.set_context(compile=True)
    results = graph([list(map(layout, inputs(sample, dtype))) for _, sample, _ in calls.values()])
    assert compiler.stats(graph).compiled == 1
    for (where, (_, _, expected)), actual in zip(calls.items(), results, strict=True):
        compare(actual, expected, where, dtype)


def test_elementwise_ops_and_their_gradients_compiled():
    check_in_one_graph(ELEMENTWISE, gradients=True)


def test_other_ops_compiled():
    check_in_one_graph([name for name in SAMPLES if name not in ELEMENTWISE], gradients=False)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(4))
@pytest.mark.parametrize(
    "variant",
    [{}, {"layout": transposed}, {"dtype": cellnet.bfloat16}],
    ids=["float32", "transposed", "bfloat16"],
)
def test_all_gradients_compiled(part, variant):
    check_in_one_graph(list(SAMPLES)[part::4], gradients=True, **variant)
