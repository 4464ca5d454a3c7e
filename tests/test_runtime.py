"""Numba's traps: stale, damaged and unwritable caches, forks, Python threads and Ctrl-C."""

import shutil
import signal
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import fastnets
from fastnets import simd
from fastnets.runtime import compiled, keep_together, run_tasks, spread, team_of

FIRST_RESULT = """
    import fastnets, numba.core.event
    with numba.core.event.install_recorder("numba:compile") as compiles:
        value = fastnets.kernel_matrix([[0.0]], [[1.0]])[0, 0]
    print(f"{value:.4f}", "compiled" if compiles.buffer else "cached")
"""


@pytest.fixture
def package(tmp_path):
    """A copy of the package, without its cache."""
    ignore = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(fastnets.__file__).parent, tmp_path / "fastnets", ignore=ignore)


def test_importing_compiles_nothing_and_starts_no_threads(run_python):
    code = """
        import sys, numba, numba.core.event
        with numba.core.event.install_recorder("numba:compile") as compiles:
            import fastnets
            from fastnets import RBFInterpolator, kernel_matrix, kernel_matvec, lowess
            print("sklearn" in sys.modules)
            from fastnets import *
        print(len(compiles.buffer), numba.np.ufunc.parallel._is_initialized)
    """
    assert run_python(code).split() == ["False", "0", "False"]


def test_the_cache_notices_an_edited_instruction_and_heals(package, run_python):
    def first_result():
        return run_python(FIRST_RESULT, package.parent, NUMBA_CACHE_DIR=str(package / "cache"))

    assert [first_result(), first_result()] == ["0.6065 compiled", "0.6065 cached"]
    for suffix in ("nbc", "nbi"):
        for file in (package / "cache").rglob(f"*.{suffix}"):
            file.write_bytes(file.read_bytes()[:50])
        assert first_result() == "0.6065 compiled"
    assert first_result() == "0.6065 cached"
    source = package / "simd" / "lanes.py"
    source.write_text(source.read_text().replace('_arithmetic("fsub"', '_arithmetic("fmul"'))
    assert first_result() != "0.6065 cached"


@pytest.mark.parametrize("loaded_before", ["", "fastnets.kernel_matrix"])
def test_an_upgrade_beside_a_running_process_leaves_no_stale_code(
    package, run_python, loaded_before
):
    def run(code):
        return run_python(code, package.parent, NUMBA_CACHE_DIR=str(package / "cache"))

    source, original = package / "simd" / "lanes.py", (package / "simd" / "lanes.py").read_text()
    upgrade = f"""
    import fastnets, pathlib
    {loaded_before}
    source = pathlib.Path("fastnets/simd/lanes.py")
    source.write_text(source.read_text().replace('_arithmetic("fsub"', '_arithmetic("fmul"'))
    """
    run(upgrade + FIRST_RESULT)
    value, origin = run(FIRST_RESULT).split()
    assert (value != "0.6065", origin) == (True, "compiled")
    source.write_text(original)
    assert run(FIRST_RESULT) == "0.6065 compiled"


def test_disabling_the_compiler_gets_a_clear_error(run_python):
    code = """
        import fastnets
        try:
            fastnets.lowess([0, 1, 2], [0, 1, 2])
        except RuntimeError as error:
            print(error)
    """
    assert "cannot run with NUMBA_DISABLE_JIT" in run_python(code, NUMBA_DISABLE_JIT="1")


def test_works_where_nothing_is_writable(package, run_python):
    # A file in a folder's place stops root too.
    for folder in [package, *filter(Path.is_dir, package.rglob("*"))]:
        (folder / "__pycache__").touch()
    nowhere = str(package / "__pycache__")
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], nowhere)
    assert run_python(FIRST_RESULT, package.parent, **places) == "0.6065 compiled"
    assert not list(package.parent.rglob("*.nbi"))


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("layer", ["default", "omp", "workqueue", "tbb"])
def test_forked_children_and_python_threads_agree(layer, run_python):
    code = """
        import multiprocessing, numba, numpy as np
        from concurrent.futures import ThreadPoolExecutor
        from fastnets import MLPRegressor
        try:
            numba.get_num_threads()
        except ValueError:
            raise SystemExit(print("absent"))
        X = np.random.default_rng(0).random((20_000, 8))
        def fit(_):
            model = MLPRegressor(batch_size=256, max_iter=1, tol=None, random_state=0)
            return model.fit(X, X[:, 0]).predict(X)
        expected = fit(0)
        with multiprocessing.get_context("fork").Pool(2) as pool:
            results = pool.map_async(fit, range(4)).get(600)
        with ThreadPoolExecutor(8) as pool:
            results += pool.map(fit, range(16))
        print(all((result == expected).all() for result in results))
    """
    printed = run_python(code, NUMBA_THREADING_LAYER=layer)
    if printed == "absent":
        pytest.skip(f"Numba finds no {layer}")
    assert printed == "True"


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.parametrize("in_parent", ["import fastnets", ""])
def test_a_child_works_after_its_parent_used_numbas_pool(in_parent, run_python):
    code = f"""
        import multiprocessing, numba, numpy as np
        {in_parent}
        @numba.njit(parallel=True)
        def total(x):
            return x.sum()
        total(np.ones(100))
        def work(_):
            import fastnets
            return fastnets.kernel_matrix(np.ones((3000, 5)), n_jobs=2).sum()
        with multiprocessing.get_context("fork").Pool(1) as pool:
            print(*pool.map_async(work, [0]).get(200))
    """
    assert run_python(code) == "9000000.0"


@compiled
def count(task, thread, counts):
    if counts[task] < 0:
        raise ValueError
    counts[task] += 1


@compiled
def count_often(team, counts, n_rounds):
    for _ in range(n_rounds):
        spread(team, count, len(counts), (counts,))


@compiled
def count_together(team, counts, n_rounds):
    keep_together(team, count_often, (counts, n_rounds))


@pytest.mark.parametrize("n_tasks", [0, 1, 2, 1001])
def test_every_task_runs_once(n_tasks):
    counts = np.zeros(n_tasks, int)
    run_tasks(count, n_tasks, counts, n_jobs=2)
    with team_of(2) as team:
        count_together(team, counts, 5000)
    assert_array_equal(counts, 5001)


def test_a_failing_task_raises_and_frees_its_helpers():
    counts = np.array([0, 0, -1, 0])
    with pytest.raises(RuntimeError, match="parallel task"):
        run_tasks(count, 4, counts, n_jobs=2)
    with pytest.raises(RuntimeError, match="parallel task"), team_of(2) as team:
        count_together(team, counts, 9)


@compiled
def dawdle(task, thread, results):
    for _ in range(100_000):
        results[task] = np.sin(results[task] + 1)


@pytest.mark.skipif(sys.platform == "win32", reason="needs interval timers")
def test_ctrl_c_stops_the_tasks():
    results = np.zeros(100_000)
    run_tasks(dawdle, 4, results, n_jobs=None)
    signal.signal(signal.SIGVTALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.1)
    with pytest.raises(KeyboardInterrupt):
        run_tasks(dawdle, len(results), results, n_jobs=None)
    assert 4 < np.count_nonzero(results) < len(results) / 2


@compiled
def read_past_the_end(x):
    return simd.lane_sum(simd.load(x, len(x) - 1, simd.zeros(x)))


@pytest.mark.kernel
@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="bounds checking is off")
def test_bounds_checking_sees_vector_loads():
    with pytest.raises(IndexError):
        read_past_the_end(np.zeros(99))
