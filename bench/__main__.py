"""Compare fastnets with its rivals, and write a table and a chart."""

import argparse
import os
import sys
from pathlib import Path

from bench.comparison.options import OPTIONS


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="Other arguments go to pytest.",
        allow_abbrev=False,
    )
    for flag, settings in OPTIONS.items():
        parser.add_argument(flag, **settings)
    parser.add_argument("-k", metavar="EXPRESSION", help="only these cases, as in pytest")
    options, _ = parser.parse_known_args()

    # These slow NumPy down, and OpenBLAS reads them when it loads.
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)
    import pytest

    root = Path(__file__).parents[1]
    command = [str(root / "bench/comparison"), f"--rootdir={root}", "--tb=short", *sys.argv[1:]]
    if options.smoke:
        return pytest.main([*command, "--benchmark-disable"])
    options.output.mkdir(parents=True, exist_ok=True)
    return pytest.main(
        [*command, "--benchmark-quiet", f"--benchmark-json={options.output / 'results.json'}"]
    )


if __name__ == "__main__":
    sys.exit(main())
