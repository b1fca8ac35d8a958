"""From an array of tags to Python's lists, a few times as fast as `tolist` and slicing."""

from numba import types
from numba.core import cgutils
from numba.core.typing import Signature
from numba.extending import box, intrinsic, models, register_model

from gspen.kernels.runtime import Array, kernel_with_gil
from gspen.kernels.vector import Builder, Context, Lowering, Type, Value, Values


@kernel_with_gil
def tag_lists(paths: Array) -> list[list[int]]:
    """Return the `paths` of `chain.decode` as a list of tags per example."""
    lists = _new_list(len(paths))
    for example, path in enumerate(paths):
        tags = _new_list(path[-1])
        _put(lists, example, tags)
        for step in range(path[-1]):
            _put(tags, step, _new_int(path[step]))
    return lists


class _ObjectType(types.Opaque):
    """Numba's type of a reference to an object, which returning it hands over to Python."""


register_model(_ObjectType)(models.OpaqueModel)
box(_ObjectType)(lambda kind, pointer, boxing: pointer)
_OBJECT = _ObjectType("gspen.object")


def _allocated(context: Context, builder: Builder, pointer: Value) -> Value:
    with cgutils.if_unlikely(builder, cgutils.is_null(builder, pointer)):
        context.call_conv.return_user_exc(builder, MemoryError)
    return pointer


@intrinsic
def _new_list(typing: object, length: Type) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return _allocated(context, builder, context.get_python_api(builder).list_new(*args))

    return _OBJECT(types.intp), emit


@intrinsic
def _new_int(typing: object, value: Type) -> Lowering:
    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        python = context.get_python_api(builder)
        return _allocated(context, builder, python.long_from_longlong(*args))

    return _OBJECT(types.int64), emit


@intrinsic
def _put(typing: object, items: Type, index: Type, item: Type) -> Lowering:
    """Put an item in a new list, which takes over the reference to it."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        context.get_python_api(builder).list_setitem(*args)

    return types.none(items, types.intp, item), emit
