"""A program that was written against a release keeps working."""

import json

import pytest

import cellnet
from cellnet import nn
from tests import public_api

RELEASED = json.loads(public_api.RELEASED.read_text())


def test_no_released_name_argument_or_flag_has_gone():
    assert list(public_api.breaks(RELEASED)) == []


def test_new_public_names_are_on_the_list():
    new = [key for key, value in public_api.current().items() if RELEASED.get(key) != value]
    assert new == [], "If these are meant to be public for good, run `python -m tests.public_api`."


def test_a_name_or_an_argument_that_goes_is_noticed(monkeypatch):
    monkeypatch.delattr(nn.Cell, "set_train")
    monkeypatch.setattr(cellnet, "set_seed", lambda value: None)
    broken = list(public_api.breaks(RELEASED))
    assert "cellnet.nn:Cell.set_train is gone" in broken and "cellnet:set_seed took (seed) and takes (value)" in broken


@pytest.mark.parametrize(
    ("now", "accepted"),
    [
        ("x, axis=0, *, keep=False, more=1", True),
        ("x=None, axis=0, keep=False", True),
        ("x, axis=1, *, keep=False", False),
        ("x, more=1, axis=0, *, keep=False", False),
        ("x, *, axis=0, keep=False", False),
        ("x, axis=0, *, keep=False, more", False),
        ("x, axis=0", False),
    ],
)
def test_only_changes_that_keep_every_call_are_accepted(now, accepted):
    assert public_api.accepts(now.split(", "), ["x", "axis=0", "*", "keep=False"]) == accepted
