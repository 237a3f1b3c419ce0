"""The levels of mixed precision, and the train step that goes with each."""

import functools
from collections.abc import Iterable
from typing import Any

from cellnet import _checks, nn
from cellnet.common import Type, bfloat16, float16, float32
from cellnet.nn._shared import TorchModule, _BatchNorm, _cast_floats
from cellnet.train.loss_scale_manager import DynamicLossScaleManager, LossScaleManager

__all__ = ["auto_mixed_precision", "build_train_network", "custom_mixed_precision", "get_black_list", "get_white_list"]

_LEVELS = ("O0", "O1", "O2", "O3", "auto")
_RECIPE = ("accumulate_steps", "clip_norm", "ema_decay")
_OPTIONS = ("cast_model_type", "keep_batchnorm_fp32", "loss_scale_manager", *_RECIPE)


def get_white_list() -> list[type]:
    """The Cells that level O1 runs in half precision."""
    convolutions = nn.Conv1d, nn.Conv2d, nn.Conv3d, nn.Conv1dTranspose, nn.Conv2dTranspose, nn.Conv3dTranspose
    return [*convolutions, nn.Dense, nn.LSTMCell, nn.RNNCell, nn.GRUCell]


def get_black_list() -> list[type]:
    """The Cells that level O2 keeps in float32."""
    return [_BatchNorm, nn.BatchNorm3d, nn.LayerNorm]


def auto_mixed_precision(network: nn.Cell, amp_level: str = "O0", dtype: Type = float16) -> nn.Cell:
    """Make `network` compute partly in `dtype`, and return it. Its Parameters and its outputs stay float32.

    Args:
        amp_level: ``'O0'`` changes nothing; ``'O1'`` or ``'auto'`` converts the Cells of `get_white_list`, and runs
            torch modules under ``torch.autocast``; ``'O2'`` converts all but those of `get_black_list`; ``'O3'`` all.
        dtype: float16 or bfloat16.
    """
    _checks.choice("auto_mixed_precision", "amp_level", amp_level, _LEVELS)
    if amp_level == "O0":
        return network
    if amp_level in ("O1", "auto"):
        return custom_mixed_precision(network, white_list=get_white_list(), dtype=dtype)
    return custom_mixed_precision(network, black_list=get_black_list() if amp_level == "O2" else [], dtype=dtype)


def custom_mixed_precision(
    network: nn.Cell,
    *,
    white_list: Iterable[type] | None = None,
    black_list: Iterable[type] | None = None,
    dtype: Type = float16,
) -> nn.Cell:
    """Like `auto_mixed_precision`, for only the Cell classes in `white_list`, or for all but those in `black_list`."""
    owner = "Mixed precision"
    if not isinstance(network, nn.Cell):
        raise TypeError(f"{owner} converts a Cell, but got {network!r}.")
    if (white_list is None) == (black_list is None):
        raise ValueError("custom_mixed_precision takes either white_list or black_list.")
    _checks.choice(owner, "dtype", dtype, (float16, bfloat16))
    listed = tuple(white_list or black_list or ())
    for member in listed:
        if not (isinstance(member, type) and issubclass(member, nn.Cell)):
            raise TypeError(f"{owner}: the list must hold Cell classes, but has {member!r}.")
    policy = (white_list is None, frozenset(listed), dtype)
    if vars(network).setdefault("_amp_policy", policy) != policy:
        raise ValueError(
            f"{network._describe()} has already been converted to another mixed precision. Use level 'O0' with it now."
        )
    inside, outside = (float32, dtype) if white_list is None else (dtype, float32)
    if white_list is None:
        network.to_float(dtype)
    _convert(network, listed, inside, outside)
    _cast_outputs(network, float32)
    return network


def build_train_network(
    network: nn.Cell,
    optimizer: nn.Optimizer,
    loss_fn: Any = None,
    level: str = "O0",
    boost_level: str = "O0",
    **kwargs: Any,
) -> nn.TrainOneStepCell:
    """A train step in training mode, with `network` at a `level` of `auto_mixed_precision` and `loss_fn` in float32.

    Without `loss_fn`, `network` returns the loss. Level O2 has a dynamic loss scale by default, and the others none.

    Keyword Args:
        cast_model_type: float16 or bfloat16 converts the whole network, and float32 undoes level O2 or O3.
        keep_batchnorm_fp32: Whether a network that is converted as a whole keeps the black list in float32.
        loss_scale_manager: A `LossScaleManager`, or None for no scaling.
        accumulate_steps, clip_norm, ema_decay: As for `nn.TrainOneStepCell`.
    """
    owner = "build_train_network"
    _checks.choice(owner, "level", level, _LEVELS)
    _checks.only(owner, "boost_level", boost_level, "O0")
    for name in kwargs:
        _checks.choice(owner, "each further keyword", name, _OPTIONS)
    whole = level in ("O2", "O3")
    dtype = kwargs.get("cast_model_type", float16 if whole else float32)
    _checks.choice(owner, "cast_model_type", dtype, (float16, bfloat16, float32))
    keep = _checks.flag(owner, "keep_batchnorm_fp32", kwargs.get("keep_batchnorm_fp32", level == "O2"))
    manager = kwargs.get("loss_scale_manager", DynamicLossScaleManager() if level == "O2" else None)
    if not isinstance(manager, LossScaleManager | None):
        raise TypeError(f"{owner}: loss_scale_manager must be a LossScaleManager or None, but got {manager!r}.")
    update_cell = None if manager is None else manager.get_update_cell()
    if manager is not None and update_cell is None:
        _check_unscales(optimizer, manager.get_loss_scale())

    if dtype is not float32:
        auto_mixed_precision(network, "O2" if keep else "O3", dtype)
    elif not whole:
        auto_mixed_precision(network, level)
    if loss_fn is not None:
        network = nn.WithLossCell(network, loss_fn)
    recipe = {name: kwargs[name] for name in _RECIPE if name in kwargs}
    if manager is None:
        return nn.TrainOneStepCell(network, optimizer, **recipe).set_train()
    if update_cell is None:
        return nn.TrainOneStepCell(network, optimizer, manager.get_loss_scale(), **recipe).set_train()
    return nn.TrainOneStepWithLossScaleCell(network, optimizer, update_cell, **recipe).set_train()


def _check_unscales(optimizer: nn.Optimizer, scale: float) -> None:
    if scale != 1 and hasattr(optimizer, "param_groups") and getattr(optimizer, "loss_scale", 1) != scale:
        raise ValueError(
            f"With drop_overflow_update=False the optimizer must divide the gradients by the loss scale {scale}, but "
            f"{type(optimizer).__name__} has no loss_scale argument. Use drop_overflow_update=True."
        )


def _convert(cell: nn.Cell, listed: tuple[type, ...], inside: Type, outside: Type) -> None:
    # A layer of mint.nn is treated as its twin in nn.
    if isinstance(cell, listed) or issubclass(getattr(cell, "_cellnet_like", object), listed):
        _cast_outputs(cell.to_float(inside), outside)
    else:
        # A torch module calls its own layers, so only torch's autocast can reach them.
        if isinstance(cell, TorchModule) and outside is float32 and nn.Dense in listed and list(cell.get_parameters()):
            cell._cellnet_autocast = inside._torch
        for child in cell.cells():
            _convert(child, listed, inside, outside)


def _cast_outputs(cell: nn.Cell, dtype: Type) -> None:
    # A wrapping Cell would change the Parameters' paths, and hide the attributes of the one inside.
    vars(cell)["_cellnet_run"] = functools.partial(_run_and_cast, cell, dtype)


def _run_and_cast(cell: nn.Cell, dtype: Type, /, *args: Any, **kwargs: Any) -> Any:
    return _cast_floats(type(cell)._cellnet_run(cell, *args, **kwargs), dtype)
