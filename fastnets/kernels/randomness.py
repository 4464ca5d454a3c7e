"""Counter-based random numbers: each hashes a key and a position, so threads cannot matter."""

import numpy as np

from fastnets.runtime import Array, compiled, inlined
from fastnets.simd import (
    Lanes,
    Tile,
    astype,
    keep_rolled,
    lane_numbers,
    lanewise,
    load,
    store,
    width,
    zeros,
)

# The standard deviation of a sum of four random bytes.
_BYTE_SUM_DEVIATION = (4 * (256**2 - 1) / 12) ** 0.5


@inlined
def mix(key: int, value: int) -> int:
    """A new key, with the constants of SplitMix64."""
    bits = np.uint64(key) + np.uint64(value + 1) * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.int64(bits ^ (bits >> np.uint64(31)))  # type: ignore[return-value]


@inlined
def below(key: int, limit: int) -> int:
    """A key as an integer in [0, limit), for a limit under 2³¹."""
    return ((key & 0xFFFFFFFF) * limit) >> 32


@lanewise
def _scramble(position: Lanes, low_key: Lanes, high_key: Lanes) -> Lanes:
    bits = position + low_key
    bits = ((bits ^ (bits >> 16)) * 0x21F0AAAD) ^ high_key
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    return bits ^ (bits >> 15)


@lanewise
def _top_bits(bits: Lanes) -> Lanes:
    return bits >> 8


@lanewise
def _byte_sum(bits: Lanes) -> Lanes:
    pairs = (bits & 0x00FF00FF) + ((bits >> 8) & 0x00FF00FF)
    return (pairs & 0xFFFF) + (pairs >> 16) - 510


@inlined
def _random_bits(key: int, position: int, like: Tile) -> Tile:
    return _scramble(astype(lane_numbers(like), np.int32) + position, key, key >> 32)


@inlined
def uniform(key: int, position: int, like: Tile) -> Tile:
    """Numbers in [0, 1), for a row of consecutive positions."""
    return astype(_top_bits(_random_bits(key, position, like)), like) * 2.0**-24


@inlined
def noise(key: int, position: int, like: Tile) -> Tile:
    """Bell-shaped numbers with mean 0 and variance 1, for a row of consecutive positions."""
    return astype(_byte_sum(_random_bits(key, position, like)), like) * (1 / _BYTE_SUM_DEVIATION)


@compiled
def add_noise(values: Array, deviation: float, key: int, out: Array) -> None:
    like = zeros(values)
    for at in range(0, values.size, width(like)):
        noisy = load(values, at, like, values.size - at) + noise(key, at, like) * deviation
        store(out, at, noisy, values.size - at)
        keep_rolled()
