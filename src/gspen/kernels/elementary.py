"""`exp` and `log` of vectors.

In float32 they are polynomials with a relative error near 2e-7, ten times as fast as the C library.
In float64 they are the C library's.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.typing import Signature
from numba.extending import intrinsic

from gspen.kernels.runtime import Array
from gspen.kernels.vector import (
    INT32,
    LANES,
    Builder,
    Context,
    Lowering,
    Type,
    Value,
    Values,
    call,
    constant,
)

_INTEGERS = ir.VectorType(INT32, LANES)
_MANTISSA_BITS = 23


def _fit(function: Callable[[Array], Array], degree: int, low: float, high: float) -> list[float]:
    """The coefficients, lowest first, of a nearly minimax polynomial."""
    series = np.polynomial.Chebyshev.interpolate(function, degree, domain=[low, high])
    return [float(c) for c in series.convert(kind=np.polynomial.Polynomial).coef.real]


# Fixing the constant terms keeps exp(0) = 1 and log(1) = 0 exact.
_POWER_OF_TWO = [1.0, *_fit(lambda x: np.expm1(x * math.log(2)) / x, 4, -0.5, 0.5 + 1e-9)]
_LOG_OF_ONE_PLUS = [0.0, *_fit(lambda x: np.log1p(x) / x, 8, 0.5**0.5 - 1, 2**0.5 - 1)]


def _polynomial(builder: Builder, coefficients: Sequence[float], x: Value) -> Value:
    total = constant(x.type, coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = call(builder, "llvm.fmuladd.{}", x.type, total, x, constant(x.type, coefficient))
    return total


def _exp32(builder: Builder, x: Value) -> Value:
    # Adding 1.5 * 2^23 rounds to a whole number, which then sits in the lowest bits.
    rounder, log2e = constant(x.type, 1.5 * 2**_MANTISSA_BITS), constant(x.type, 1 / math.log(2))
    shifted = call(builder, "llvm.fmuladd.{}", x.type, x, log2e, rounder)
    fraction = call(builder, "llvm.fmuladd.{}", x.type, x, log2e, builder.fsub(rounder, shifted))
    exponent = builder.shl(builder.bitcast(shifted, _INTEGERS), constant(_INTEGERS, _MANTISSA_BITS))
    mantissa = builder.bitcast(_polynomial(builder, _POWER_OF_TWO, fraction), _INTEGERS)
    return builder.bitcast(builder.add(mantissa, exponent), x.type)


def _log32(builder: Builder, x: Value) -> Value:
    # Write x as mantissa * 2^exponent, with the mantissa between sqrt(1/2) and sqrt(2).
    bits, shift = builder.bitcast(x, _INTEGERS), constant(_INTEGERS, _MANTISSA_BITS)
    root_half = constant(_INTEGERS, int(np.float32(0.5**0.5).view(np.int32)))
    exponent = builder.ashr(builder.sub(bits, root_half), shift)
    mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), x.type)
    rest = _polynomial(builder, _LOG_OF_ONE_PLUS, builder.fsub(mantissa, constant(x.type, 1.0)))
    doublings = builder.sitofp(exponent, x.type)
    return call(builder, "llvm.fmuladd.{}", x.type, doublings, constant(x.type, math.log(2)), rest)


@intrinsic
def exp(typing: object, vector: Type) -> Lowering:
    """e^x for x below 88. It is 0 where it would be subnormal, and also for NaN.

    Kernels rely on the latter: a forbidden score less a forbidden maximum is NaN, and weighs 0.
    """
    single = vector.dtype == types.float32

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        (x,) = args
        power = _exp32(builder, x) if single else call(builder, "llvm.exp.{}", x.type, x)
        normal = builder.fcmp_ordered(">", x, constant(x.type, -86.0 if single else -708.0))
        return builder.select(normal, power, constant(x.type, 0.0))

    return vector(vector), emit


@intrinsic
def log(typing: object, vector: Type) -> Lowering:
    """The natural logarithm of positive, finite, normal numbers."""

    def emit(context: Context, builder: Builder, signature: Signature, args: Values) -> Value:
        if vector.dtype == types.float32:
            return _log32(builder, args[0])
        return call(builder, "llvm.log.{}", args[0].type, args[0])

    return vector(vector), emit
