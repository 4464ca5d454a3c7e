"""What the CPU that Numba compiles for offers."""

import os

from numba.core import codegen, config

_features = config.CPU_FEATURES
FEATURES = set((codegen.get_host_cpu_features() if _features is None else _features).split(","))

_native_bits = 512 if "+avx512f" in FEATURES else 256 if "+avx" in FEATURES else 128

# LLVM splits vectors that the CPU lacks, so any machine can test the layout of any other.
VECTOR_BYTES = int(os.environ.get("FASTNETS_VECTOR_BITS", _native_bits)) // 8
VECTOR_REGISTERS = 32 if VECTOR_BYTES == 64 or "+neon" in FEATURES else 16
CACHE_LINE_BYTES = 64
