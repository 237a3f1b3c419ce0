"""Recordings: what the cases of one file gave under MindSpore, as JSON with one line for each case."""

import json

import numpy as np

from tests.conformance.harness import DIRECTORY

FORMAT = 1


def encode(value):
    """A case's result as JSON values. Tuples and lists are alike, and a tensor is a dict with the key ``values``."""
    if hasattr(value, "asnumpy"):
        dtype = str(value.dtype)
        return _encode_array((value.float() if dtype == "BFloat16" else value).asnumpy(), dtype)
    if isinstance(value, np.ndarray | np.generic):
        return _encode_array(np.asarray(value), f"numpy.{value.dtype.name}")
    if isinstance(value, tuple | list):
        return [encode(item) for item in value]
    if isinstance(value, dict):
        return {str(key): encode(item) for key, item in value.items()}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if type(value).__module__.startswith(("cellnet.common.dtype", "mindspore._c_expression.typing")):
        return str(value)
    raise TypeError(f"A case returns tensors, arrays, dtypes, numbers and strings, but this one returned {value!r}.")


def _encode_array(array, dtype):
    # str gives the fewest digits that identify a float32.
    values = [float(str(item)) for item in array.flat] if array.dtype.kind == "f" else array.ravel().tolist()
    return {"dtype": dtype, "shape": list(array.shape), "values": values}


def assert_same(actual, expected, rtol, atol, where="result"):
    """Compare two encoded results: floats within the tolerances, and all else exactly."""
    assert type(actual) is type(expected), f"{where} is {actual!r}, but MindSpore gives {expected!r}"
    if isinstance(expected, dict):
        assert sorted(actual) == sorted(expected), f"{where} has {list(actual)}, but MindSpore gives {list(expected)}"
        for key, item in expected.items():
            assert_same(actual[key], item, rtol, atol, f"{where}[{key!r}]")
    elif isinstance(expected, list) and not (expected and all(type(item) is float for item in actual + expected)):
        assert len(actual) == len(expected), f"{where} is {actual!r}, but MindSpore gives {expected!r}"
        for n, (mine, theirs) in enumerate(zip(actual, expected, strict=True)):
            assert_same(mine, theirs, rtol, atol, f"{where}[{n}]")
    elif isinstance(expected, float | list):
        assert np.shape(actual) == np.shape(expected), f"{where} is {actual!r}, but MindSpore gives {expected!r}"
        np.testing.assert_allclose(actual, expected, rtol, atol, err_msg=f"{where} differs from MindSpore's")
    else:
        assert actual == expected, f"{where} is {actual!r}, but MindSpore gives {expected!r}"


def load(file_name):
    """For each recorded case, its ``result`` and the framework's names that it ``uses``."""
    path = _path(file_name)
    if not path.exists():
        return {}
    recording = json.loads(path.read_text())
    if recording["format"] != FORMAT:
        raise ValueError(f"{path} has format {recording['format']}, but this code reads {FORMAT}. Record it again.")
    return recording["cases"]


def save(file_name, cases, version):
    lines = ",\n".join(f"{json.dumps(name)}:{json.dumps(case, separators=(',', ':'))}" for name, case in cases.items())
    _path(file_name).write_text(f'{{"format":{FORMAT},"mindspore":"{version}","cases":{{\n{lines}\n}}}}\n')


def _path(file_name):
    return DIRECTORY / "recordings" / f"{file_name}.json"
