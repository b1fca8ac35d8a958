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
from numba.core.imputils import impl_ret_borrowed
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
    order = ir.Constant(ir.VectorType(INT32, len(lanes)), list(lanes))
    return builder.shuffle_vector(first, second, order)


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
def cast_for(typing: object, vector: Type, like: Type) -> Lowering:
    """The same lanes in the element type of the array `like`."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        cast = builder.fpext if vector.dtype.bitwidth < like.dtype.bitwidth else builder.fptrunc
        return cast(args[0], context.get_value_type(signature.return_type))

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
def lane_bits(typing: object, flags: Type) -> Lowering:
    """The number whose bit i says that lane i is true."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        return builder.zext(builder.bitcast(args[0], ir.IntType(LANES)), ir.IntType(64))

    return types.uint64(flags), emit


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


@intrinsic
def with_width(typing: object, array: Type, width: Type) -> Lowering:
    """The same array, whose last axis must be `width` long.

    If that is a constant, LLVM then multiplies by no stride, and unrolls the loops along a row.
    """

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        view = context.make_array(array)(context, builder, args[0])
        view.shape = builder.insert_value(view.shape, args[1], array.ndim - 1)
        value = view._getvalue()  # noqa: SLF001 (Numba's guide to extensions uses it)
        return impl_ret_borrowed(context, builder, array, value)

    return array(array, types.intp), emit


@intrinsic
def first_lanes(typing: object, count: Type) -> Lowering:
    """Flags that are true in the first `count` lanes."""
    return FLAGS(types.intp), lambda c, builder, s, args: _first_lanes(builder, args[0])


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
        value = args[2]
        if LANES == 8 and isinstance(array.dtype, types.Float):
            # Or LLVM makes a masked store of `where(flags, new, old)`. See `_store_some`.
            value = call(builder, "llvm.arithmetic.fence.{}", value.type, value)
        builder.store(value, _address(context, builder, array, args[0], index, args[1]), align=4)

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


def _store_some(builder: Builder, vector: Value, address: Value, count: Value) -> None:
    if LANES == 16:
        operands = vector, address, INT32(4), _first_lanes(builder, count)
        call(builder, "llvm.masked.store.{}.p0", ir.VoidType(), *operands)
        return
    # Before AVX-512 a masked store is slow, or is not there. Store a piece for each bit of `count`.
    count = builder.select(builder.icmp_signed(">", count, count.type(0)), count, count.type(0))
    target = builder.bitcast(address, vector.type.element.as_pointer())
    for size in (4, 2, 1):
        bit = builder.and_(count, count.type(size))
        is_set = builder.icmp_signed("!=", bit, count.type(0))
        with builder.if_then(is_set):
            piece = _shuffle(builder, vector, vector, range(size))
            builder.store(piece, builder.bitcast(target, piece.type.as_pointer()), align=4)
        rest = _shuffle(builder, vector, vector, [(lane + size) % LANES for lane in range(LANES)])
        vector, target = builder.select(is_set, rest, vector), builder.gep(target, [bit])


@intrinsic
def store_first(typing: object, array: Type, index: Type, count: Type, vector: Type) -> Lowering:
    """As `store`, for the first `count` lanes only."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        address = _address(context, builder, array, args[0], index, args[1])
        whole = builder.icmp_signed(">=", args[2], args[2].type(LANES))
        with builder.if_else(whole) as (all_lanes, some_lanes):
            with all_lanes:
                builder.store(args[3], address, align=4)
            with some_lanes:
                _store_some(builder, args[3], address, args[2])

    return types.none(array, index, types.intp, VectorType(array.dtype)), emit


@intrinsic
def transpose_tile(typing: object, source: Type, target: Type, row: Type, column: Type) -> Lowering:
    """`target[column + j, row + i] = source[row + i, column + j]` for all i and j below `LANES`.

    A row past the end of `source` repeats its last one. A row past that of `target` is dropped.
    Return the sum of the rows that were read.
    """

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        read = _lines(context, builder, source, args[0], args[2], args[3])
        rows = [builder.load(line, align=4) for line in read]
        written = _lines(context, builder, target, args[1], args[3], args[2])
        pairs = list(zip(_transposed(builder, rows), written, strict=True))
        for vector, line in reversed(pairs):  # So that the true last row wins.
            builder.store(vector, line, align=4)
        while len(rows) > 1:
            rows = list(map(builder.fadd, rows[::2], rows[1::2]))
        return rows[0]

    return VectorType(source.dtype)(source, target, types.intp, types.intp), emit


def _lines(
    context: Context, builder: Builder, kind: Type, matrix: Value, row: Value, column: Value
) -> Values:
    """Pointers to the vectors at `column` of `LANES` rows from `row` on, stopping at the last."""
    num_rows = builder.extract_value(context.make_array(kind)(context, builder, matrix).shape, 0)
    last = builder.sub(num_rows, row.type(1))
    rows = [builder.add(row, row.type(offset)) for offset in range(LANES)]

    def line(down: Value) -> Value:
        index = cgutils.pack_array(builder, [down, column])
        return _address(context, builder, kind, matrix, types.UniTuple(types.intp, 2), index)

    lines = [cgutils.alloca_once_value(builder, line(down)) for down in rows]
    with cgutils.if_unlikely(builder, builder.icmp_signed(">", rows[-1], last)):
        for down, slot in zip(rows, lines, strict=True):
            builder.store(
                line(builder.select(builder.icmp_signed("<", down, last), down, last)), slot
            )
    return [builder.load(slot) for slot in lines]


def _transposed(builder: Builder, rows: Values) -> Values:
    """Transpose `LANES` vectors, by shuffles that are one instruction each."""
    bit = LANES
    while bit := bit // 2:
        if bit >= 4:  # Swap this bit of the row's number with that of the lane's.
            low = [LANES + lane - bit if lane & bit else lane for lane in range(LANES)]
        else:  # Interleaving twice transposes each square of four.
            low = [(lane & ~3) + (lane >> 1 & 1) + LANES * (lane & 1) for lane in range(LANES)]
        high = [lane + max(bit, 2) for lane in low]
        rows = [
            _shuffle(builder, rows[i & ~bit], rows[i | bit], high if i & bit else low)
            for i in range(LANES)
        ]
    return rows
