"""Names of primitives from MindSpore 0.x and 1.x."""

from cellnet.ops.operations import array_ops, math_ops

__all__ = ["DynamicShape", "GatherV2", "Inv", "Pack", "ScalarToArray", "TensorAdd", "Unpack"]

TensorAdd, Inv = math_ops.Add, math_ops.Reciprocal
GatherV2, Pack, Unpack = array_ops.Gather, array_ops.Stack, array_ops.Unstack
DynamicShape, ScalarToArray = array_ops.TensorShape, array_ops.ScalarToTensor
