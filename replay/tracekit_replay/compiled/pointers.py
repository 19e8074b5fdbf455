"""Named tuples that compiled code passes as one pointer.

Numba passes a tuple as all of its parts, and each array has seven. For a state of thirty arrays that makes most of the
code of every call, and most of the time that it takes to compile.
"""

import operator
from typing import Any

from numba import types
from numba.core import cgutils, imputils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import infer_getattr, intrinsic, lower_builtin, lower_getattr_generic, models, register_model


class _Unwrapped(types.Array):  # type: ignore[misc]
    """An array whose integer indices count only from its start."""

    def __init__(self, usual: Any) -> None:
        self.usual = usual
        super().__init__(usual.dtype, usual.ndim, usual.layout, not usual.mutable, f"unwrapped {usual}", usual.aligned)

    @property
    def key(self) -> Any:
        return self.name


def _with_unsigned_index(operation: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        array, index, *rest = signature.args
        usual = context.get_function(operation, signature.return_type(array.usual, types.uint64, *rest))
        return usual(builder, [args[0], context.cast(builder, args[1], index, types.int64), *args[2:]])

    return generate


register_model(_Unwrapped)(models.ArrayModel)
lower_builtin(operator.getitem, _Unwrapped, types.Integer)(_with_unsigned_index(operator.getitem))
lower_builtin(operator.setitem, _Unwrapped, types.Integer, types.Any)(_with_unsigned_index(operator.setitem))


class _Reference(types.Type):  # type: ignore[misc]
    def __init__(self, target: Any, wraps: bool) -> None:
        self.target, self.wraps = target, wraps
        super().__init__(f"Reference({target}, {wraps})")

    @property
    def mangling_args(self) -> tuple[str, tuple[()]]:
        return self.target.instance_class.__name__, ()

    def member(self, name: str) -> Any:
        member = self.target[self.target.fields.index(name)]
        if isinstance(member, types.Array) and not self.wraps:
            return _Unwrapped(member)
        return _Reference(member, self.wraps) if isinstance(member, types.BaseNamedTuple) else member


@register_model(_Reference)
class _Model(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, reference: _Reference) -> None:
        super().__init__(manager, reference, manager.lookup(reference.target).get_value_type().as_pointer())


@infer_getattr
class _Members(AttributeTemplate):  # type: ignore[misc]
    key = _Reference

    def generic_resolve(self, reference: _Reference, name: str) -> Any:
        return reference.member(name) if name in reference.target.fields else None


@lower_getattr_generic(_Reference)  # type: ignore[untyped-decorator]
def _get_member(context: Any, builder: Any, reference: _Reference, pointer: Any, name: str) -> Any:
    member = reference.member(name)
    place = cgutils.gep_inbounds(builder, pointer, 0, reference.target.fields.index(name))
    if isinstance(member, _Reference):
        return place
    return imputils.impl_ret_borrowed(context, builder, member, builder.load(place))


@intrinsic  # type: ignore[untyped-decorator]
def by_reference(_typing: Any, value: Any) -> Any:
    """It has the same members. `value` must be an argument of the calling function, which it cannot outlive."""
    return _Reference(value, True)(value), lambda _context, builder, _, args: cgutils.alloca_once_value(
        builder, args[0]
    )


@intrinsic  # type: ignore[untyped-decorator]
def unwrapped(_typing: Any, reference: Any) -> Any:
    """The same reference, but a negative index into one of its arrays is out of bounds. It does not count from the end.

    Allowing for one takes four instructions at each access, and the GPU engine makes dozens for a line.
    """
    return _Reference(reference.target, False)(reference), lambda _context, _builder, _signature, args: args[0]
