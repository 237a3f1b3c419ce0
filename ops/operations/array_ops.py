"""Shapes, types and state."""

from cellnet.ops import function as F
from cellnet.ops.primitive import Primitive

__all__ = ["Assign", "Cast", "Depend", "Flatten", "Reshape", "Shape", "Transpose"]


class Reshape(Primitive):
    """`reshape` as a class."""

    __call__ = staticmethod(F.reshape)


class Flatten(Primitive):
    """`flatten` as a class."""

    __call__ = staticmethod(F.flatten)


class Transpose(Primitive):
    """`transpose` as a class."""

    __call__ = staticmethod(F.transpose)


class Shape(Primitive):
    """`shape` as a class."""

    __call__ = staticmethod(F.shape)


class Cast(Primitive):
    """`cast` as a class."""

    __call__ = staticmethod(F.cast)


class Assign(Primitive):
    """`assign` as a class."""

    __call__ = staticmethod(F.assign)


class Depend(Primitive):
    """`depend` as a class."""

    __call__ = staticmethod(F.depend)
