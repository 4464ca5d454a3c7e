"""Products of 16-bit integers, two to a 32-bit lane: twice the rate of float32 on x86."""

from llvmlite import ir

from fastnets.simd.formula import lanewise
from fastnets.simd.lanes import Lanes


@lanewise
def add_pair_products(total: Lanes, a: Lanes, b: Lanes) -> Lanes:
    """total + a₀·b₀ + a₁·b₁, where the subscripts are the signed halves of an int32 lane."""
    builder, lanes = total.builder, total.value.type.count
    halves, widened = (ir.VectorType(ir.IntType(bits), 2 * lanes) for bits in (16, 32))
    products = builder.mul(
        *(builder.sext(builder.bitcast(x.value, halves), widened) for x in (a, b))
    )
    even, odd = (
        builder.shuffle_vector(products, products, total.value.type([*range(first, 2 * lanes, 2)]))
        for first in (0, 1)
    )
    return total + total.holding(builder.add(even, odd))
