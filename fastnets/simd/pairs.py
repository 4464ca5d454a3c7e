"""Products of short integers, added in pairs: two or four times the rate of float32 on x86."""

from typing import Any

from llvmlite import ir

from fastnets.runtime.target import FEATURES
from fastnets.simd.formula import lanewise
from fastnets.simd.lanes import Lanes
from fastnets.simd.tile import INT32, call_llvm

# With VNNI a 16-bit product and its sum are one instruction, which leaves bytes no lead.
BYTES_ARE_QUICKER = "+avx2" in FEATURES and not {"+avx512vnni", "+avxvnni"} & FEATURES


def _parts(x: Lanes, bits: int) -> Any:
    count = x.value.type.count * 32 // bits
    return x.builder.bitcast(x.value, ir.VectorType(ir.IntType(bits), count))


def _alternate(builder: Any, parts: Any, first: int) -> Any:
    picks = [*range(first, parts.type.count, 2)]
    return builder.shuffle_vector(parts, parts, ir.VectorType(INT32, len(picks))(picks))


@lanewise
def add_pair_products(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """total + a₀·b₀ + a₁·b₁, where the subscripts are the signed halves of an int32 lane."""
    builder, wide = total.builder, ir.VectorType(INT32, 2 * total.value.type.count)
    products = builder.mul(builder.sext(_parts(a, 16), wide), builder.sext(_parts(b, 16), wide))
    return total + total.holding(builder.add(*(_alternate(builder, products, i) for i in (0, 1))))


@lanewise
def add_byte_products(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """The same in each half of an int32 lane, with unsigned bytes in a and signed ones in b.

    A pair of products is clipped to 16 bits, and the total wraps around.
    """
    builder, halves = total.builder, _parts(total, 16)
    wide = ir.VectorType(INT32, halves.type.count)
    even, odd = (
        builder.mul(
            builder.zext(_alternate(builder, _parts(a, 8), i), wide),
            builder.sext(_alternate(builder, _parts(b, 8), i), wide),
        )
        for i in (0, 1)
    )
    pairs = builder.add(even, odd)
    for name, limit in (("llvm.smax.{}", -(2**15)), ("llvm.smin.{}", 2**15 - 1)):
        pairs = call_llvm(builder, name, wide, pairs, wide([limit] * wide.count))
    sums = builder.add(halves, builder.trunc(pairs, halves.type))
    return total.holding(builder.bitcast(sums, total.value.type))
