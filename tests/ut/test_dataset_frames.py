"""DataFrames as datasets, with stand-ins for what pandas and Polars have in common."""

import numpy as np
import pytest

from cellnet.dataset import GeneratorDataset, NumpySlicesDataset
from cellnet.dataset._feed import feed

CELLS = {
    "age": np.float32([20, 30]),
    "member": np.array([True, False]),
    3: np.array([0, 1]),
    "city": np.array(["Oslo", "Rome"], object),
    "street": np.array(["High Street", np.nan], object),
    "day": np.array(["2020-01-01", "2020-01-02"], "datetime64[ns]"),
}


class Series:
    shape = (2,)

    def __init__(self, name):
        self.name = name

    def __len__(self):
        return 2

    def __array__(self, dtype=None, copy=None):
        return CELLS[self.name]

    def to_frame(self):
        return Frame(self.name)


class Frame(Series):
    def __init__(self, *columns):
        self.columns, self.shape = columns, (2, len(columns))

    def __getitem__(self, name):
        return Series(name)

    def __array__(self, dtype=None, copy=None):
        return np.array([CELLS[name].tolist() for name in self.columns], object).T


@pytest.mark.parametrize(
    ("data", "names", "expected"),
    [
        (Frame("age", "city", 3), None, {"age": 20, "city": "Oslo", "3": 0}),
        (Frame("age", "city", 3), ["3", "age"], {"3": 0, "age": 20}),
        (Frame("age", "city"), ["x", "y"], {"x": 20, "y": "Oslo"}),
        (Frame("age", "member"), "x", {"x": [20, 1]}),
        ((Frame("age", "member"), Series("city")), ["x", "y"], {"x": [20, 1], "y": "Oslo"}),
    ],
)
def test_a_frame_gives_its_columns_or_one_matrix(data, names, expected):
    row = next(NumpySlicesDataset(data, names, shuffle=False).create_dict_iterator(1, output_numpy=True))
    assert [(name, cell.tolist()) for name, cell in row.items()] == list(expected.items())


@pytest.mark.parametrize(
    ("action", "words"),
    [
        (lambda: NumpySlicesDataset(Frame("age", "street")), "'street' .* has float and str"),
        (lambda: NumpySlicesDataset(Frame("age", "day")), "'day' .* has datetime64"),
        (lambda: NumpySlicesDataset(Frame("age", "city"), "x"), r"\['city'\] are not numbers"),
        (lambda: NumpySlicesDataset(Frame("age", "city"), ["city", "y"]), "Name some of those"),
        (lambda: GeneratorDataset(Frame("age"), "age"), "NumpySlicesDataset"),
        (lambda: feed(Frame("age")), "NumpySlicesDataset"),
    ],
)
def test_what_would_be_misread_is_refused(action, words):
    with pytest.raises((TypeError, ValueError), match=words):
        action()
