"""What the report says about the machine."""

import re
import tomllib
from importlib.metadata import distributions
from pathlib import Path
from timeit import repeat

import numpy as np
from joblib import cpu_count


def peak_flops(dtype: str) -> float:
    """The best rate of BLAS on a large product: what the machine reaches in practice."""
    n = 2304
    A, B, C = np.ones((3, n, n), dtype)
    return 2 * n**3 / min(repeat(lambda: np.matmul(A, B, out=C), number=1, repeat=4))


def versions() -> dict[str, str]:
    """Those installed of fastnets' dependencies and rivals."""
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"] + project["optional-dependencies"]["rivals"]
    names = {re.split(r"[^\w-]", requirement)[0] for requirement in wanted}
    found = {d.name: d.version for d in distributions() if d.name in names}
    return {project["name"]: project["version"]} | dict(sorted(found.items()))


def describe_machine() -> dict:
    peak = {dtype: peak_flops(dtype) for dtype in ("float32", "float64")}
    return {"cores": cpu_count(), "peak": peak, "versions": versions()}
