"""A SIMD value for Numba: `LANES` floats with arithmetic, comparisons, loads and stores.

LLVM seldom vectorises these kernels' loops by itself. Its generic vectors are portable: it maps
them to AVX, NEON or scalar code. A scalar operand stands for itself in every lane.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.core.base import BaseContext
from numba.core.datamodel import DataModelManager
from numba.core.typing import Signature
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

# These features are part of the key of Numba's cache, so cached code always has the right width.
_FEATURES = codegen.get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
LANES: int = 16 if "+avx512f" in _FEATURES else 8

Vector = Any
"""Annotates a vector. Only Numba's type inference can tell one from a scalar."""

# An intrinsic gets its arguments' Numba types, and returns a signature and a function. That
# function emits the code, from their LLVM values.
Type: TypeAlias = types.Type
Value: TypeAlias = ir.Value
Values: TypeAlias = Sequence[Value]
Builder: TypeAlias = ir.IRBuilder
Context: TypeAlias = BaseContext
Lowering: TypeAlias = tuple[Signature, Callable[[Context, Builder, Signature, Values], Value]]

INT32 = ir.IntType(32)


class VectorType(types.Type):
    """Numba's type of a vector of `dtype`."""

    def __init__(self, dtype: Type) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, vector: VectorType) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, LANES))


FLAGS = VectorType(types.boolean)


def constant(kind: ir.VectorType, value: float) -> Value:
    """Return the LLVM vector that has `value` in every lane."""
    return ir.Constant(kind, [value] * LANES)


def call(builder: Builder, name: str, returns: ir.Type, *args: Value) -> Value:
    """Call the LLVM intrinsic `name`. A `{}` in the name stands for the vector type."""
    vector = next(t for t in (returns, *(a.type for a in args)) if isinstance(t, ir.VectorType))
    name = name.format(f"v{LANES}{vector.element.intrinsic_name}")
    signature = ir.FunctionType(returns, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _shuffle(builder: Builder, first: Value, second: Value, lanes: Sequence[int]) -> Value:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(INT32, LANES), lanes))


def _broadcast(builder: Builder, scalar: Value) -> Value:
    empty = ir.Constant(ir.VectorType(scalar.type, LANES), ir.Undefined)
    return _shuffle(builder, builder.insert_element(empty, scalar, INT32(0)), empty, [0] * LANES)


def _as_vector(
    context: Context, builder: Builder, value: Value, kind: Type, vector: VectorType
) -> Value:
    if isinstance(kind, VectorType):
        return value
    return _broadcast(builder, context.cast(builder, value, kind, vector.dtype))


def _vector_among(*kinds: Type) -> Type:
    vectors = {kind for kind in kinds if isinstance(kind, VectorType)}
    return vectors.pop() if len(vectors) == 1 else None


def _binary(
    functions: Sequence[object], emit: Callable[..., Value], *, flags: bool = False
) -> None:
    """Teach Numba Python's `functions` of two operands, at least one of them a vector."""

    def infer(left: Type, right: Type) -> Type:
        vector = _vector_among(left, right)
        return FLAGS if flags and vector else vector

    def lower(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        vector = _vector_among(*signature.args)
        operands = zip(args, signature.args, strict=True)
        return emit(
            builder, *(_as_vector(context, builder, *operand, vector) for operand in operands)
        )

    for function in functions:
        type_callable(function)(lambda context: infer)
        lower_builtin(function, VectorType, VectorType)(lower)
        lower_builtin(function, VectorType, types.Number)(lower)
        lower_builtin(function, types.Number, VectorType)(lower)


def _larger(builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


def _smaller(builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered("<", left, right), left, right)


# "contract" allows fused multiply-adds. Other fast-math flags would break -inf and `exp`.
_FUSE = ["contract"]
_binary([operator.add, operator.iadd], lambda b, x, y: b.fadd(x, y, flags=_FUSE))
_binary([operator.sub, operator.isub], lambda b, x, y: b.fsub(x, y, flags=_FUSE))
_binary([operator.mul, operator.imul], lambda b, x, y: b.fmul(x, y, flags=_FUSE))
_binary([operator.truediv], lambda b, x, y: b.fdiv(x, y))
_binary([operator.and_, operator.iand], lambda b, x, y: b.and_(x, y))
_binary([operator.or_, operator.ior], lambda b, x, y: b.or_(x, y))
_binary([operator.gt], lambda b, x, y: b.fcmp_ordered(">", x, y), flags=True)
_binary([operator.ge], lambda b, x, y: b.fcmp_ordered(">=", x, y), flags=True)
_binary([operator.lt], lambda b, x, y: b.fcmp_ordered("<", x, y), flags=True)


type_callable(operator.invert)(lambda context: lambda flags: FLAGS if flags == FLAGS else None)
lower_builtin(operator.invert, VectorType)(lambda c, builder, s, args: builder.not_(args[0]))


@intrinsic
def maximum(typing: object, left: Type, right: Type) -> Lowering:
    """The larger in each lane; `right` if either is NaN."""
    vector = _vector_among(left, right)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return _larger(builder, args[0], _as_vector(context, builder, args[1], right, vector))

    return vector(left, right), emit


@intrinsic
def magnitude(typing: object, vector: Type) -> Lowering:
    """The absolute value in each lane."""
    return vector(vector), lambda c, b, s, args: call(b, "llvm.fabs.{}", args[0].type, args[0])


@intrinsic
def where(typing: object, flags: Type, left: Type, right: Type) -> Lowering:
    """`left` in the lanes where `flags` is true, and `right` elsewhere."""
    vector = _vector_among(left, right)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        chosen = _as_vector(context, builder, args[1], left, vector)
        other = _as_vector(context, builder, args[2], right, vector)
        return builder.select(args[0], chosen, other)

    return vector(flags, left, right), emit


@intrinsic
def splat(typing: object, value: Type, like: Type) -> Lowering:
    """`value` in every lane, with the element type of the array or vector `like`."""
    vector = VectorType(like.dtype)
    return vector(value, like), lambda c, b, s, args: _as_vector(c, b, args[0], value, vector)


@intrinsic
def widen(typing: object, vector: Type) -> Lowering:
    """The same lanes in float64."""
    wide = ir.VectorType(ir.DoubleType(), LANES)
    return VectorType(types.float64)(vector), lambda c, b, s, args: b.fpext(args[0], wide)


@intrinsic
def widen_for(typing: object, vector: Type, like: Type) -> Lowering:
    """The same lanes in the element type of the array `like`, which is at least as wide."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        wide = context.get_value_type(signature.return_type)
        return args[0] if wide == args[0].type else builder.fpext(args[0], wide)

    return VectorType(like.dtype)(vector, like), emit


def _reduction(combine: Callable[..., Value]) -> Callable[[Vector], Any]:
    def reduce(typing: object, vector: Type) -> Lowering:
        def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
            value, distance = args[0], LANES
            while distance := distance // 2:
                partners = [lane ^ distance for lane in range(LANES)]
                value = combine(builder, value, _shuffle(builder, value, value, partners))
            return builder.extract_element(value, INT32(0))

        return vector.dtype(vector), emit

    return intrinsic(reduce)


lane_sum = _reduction(lambda builder, left, right: builder.fadd(left, right))
lane_max = _reduction(_larger)
lane_min = _reduction(_smaller)


@intrinsic
def first_lane(typing: object, flags: Type) -> Lowering:
    """The number of the first lane that is true, or `LANES` if none is."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        bits = builder.bitcast(args[0], ir.IntType(LANES))
        return builder.zext(builder.cttz(bits, ir.IntType(1)(0)), ir.IntType(64))

    return types.int64(flags), emit


@intrinsic
def any_lane(typing: object, flags: Type) -> Lowering:
    """Whether some lane is true."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        bits = builder.bitcast(args[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(flags), emit


def _address(
    context: Context, builder: Builder, kind: Type, array: Value, index_kind: Type, index: Value
) -> Value:
    """A pointer to the vector at `array[index]`, where indices left off the end are 0."""
    if isinstance(index_kind, types.BaseTuple):
        parts = zip(cgutils.unpack_tuple(builder, index), index_kind, strict=True)
        indices = [context.cast(builder, *part, types.intp) for part in parts]
    else:
        indices = [context.cast(builder, index, index_kind, types.intp)]
    indices += [context.get_constant(types.intp, 0)] * (kind.ndim - len(indices))
    view = context.make_array(kind)(context, builder, array)
    pointer = cgutils.get_item_pointer(context, builder, kind, view, indices)
    return builder.bitcast(pointer, context.get_value_type(VectorType(kind.dtype)).as_pointer())


def _first_lanes(builder: Builder, count: Value) -> Value:
    lanes = ir.Constant(ir.VectorType(INT32, LANES), list(range(LANES)))
    return builder.icmp_signed("<", lanes, _broadcast(builder, builder.trunc(count, INT32)))


@intrinsic
def load(typing: object, array: Type, index: Type) -> Lowering:
    """The `LANES` numbers that start at `array[index]`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.load(_address(context, builder, array, args[0], index, args[1]), align=4)

    return VectorType(array.dtype)(array, index), emit


@intrinsic
def store(typing: object, array: Type, index: Type, vector: Type) -> Lowering:
    """Write `vector` to the `LANES` numbers that start at `array[index]`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        builder.store(args[2], _address(context, builder, array, args[0], index, args[1]), align=4)

    return types.none(array, index, VectorType(array.dtype)), emit


@intrinsic
def load_first(typing: object, array: Type, index: Type, count: Type) -> Lowering:
    """As `load`, but lanes from `count` on are 0, and their memory is not touched."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = _address(context, builder, array, args[0], index, args[1])
        kind = context.get_value_type(signature.return_type)
        lanes, rest = _first_lanes(builder, args[2]), constant(kind, 0.0)
        return call(builder, "llvm.masked.load.{}.p0", kind, address, INT32(4), lanes, rest)

    return VectorType(array.dtype)(array, index, types.intp), emit


@intrinsic
def store_first(typing: object, array: Type, index: Type, count: Type, vector: Type) -> Lowering:
    """As `store`, for the first `count` lanes only."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = _address(context, builder, array, args[0], index, args[1])
        # Masked stores are slow on some processors, so whole vectors avoid them.
        whole = builder.icmp_signed(">=", args[2], args[2].type(LANES))
        with builder.if_else(whole) as (all_lanes, some_lanes):
            with all_lanes:
                builder.store(args[3], address, align=4)
            with some_lanes:
                operands = args[3], address, INT32(4), _first_lanes(builder, args[2])
                call(builder, "llvm.masked.store.{}.p0", ir.VoidType(), *operands)

    return types.none(array, index, types.intp, VectorType(array.dtype)), emit


@intrinsic
def transpose_tile(typing: object, source: Type, target: Type, row: Type, column: Type) -> Lowering:
    """`target[column + j, row + i] = source[row + i, column + j]` for all i and j below `LANES`.

    A row past the end of `source` repeats its last one. A row past that of `target` is dropped.
    """
    pair = types.UniTuple(types.intp, 2)

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        def line(kind: Type, array: Value, down: Value, across: Value, offset: int) -> Value:
            num_rows = builder.extract_value(
                context.make_array(kind)(context, builder, array).shape, 0
            )
            down, last = builder.add(down, down.type(offset)), builder.sub(num_rows, down.type(1))
            down = builder.select(builder.icmp_signed("<", down, last), down, last)
            index = cgutils.pack_array(builder, [down, across])
            return _address(context, builder, kind, array, pair, index)

        rows = [
            builder.load(line(source, args[0], args[2], args[3], i), align=4) for i in range(LANES)
        ]
        bit = LANES
        while bit := bit // 2:  # Swap one bit of the row number with that bit of the lane number.
            low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
            high = [lane + bit for lane in low]
            rows = [
                _shuffle(builder, rows[i & ~bit], rows[i | bit], high if i & bit else low)
                for i in range(LANES)
            ]
        for j, vector in reversed(list(enumerate(rows))):  # So that the true last row wins.
            builder.store(vector, line(target, args[1], args[3], args[2], j), align=4)

    return types.none(source, target, types.intp, types.intp), emit
