"""The cores and the memory that a real machine leaves: limits, containers and other work."""

import os
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from fastnets import MLPRegressor
from fastnets.runtime import cores, memory, team_of, thread_count, usable_threads
from fastnets.runtime.resources import blas_threads, fits_in_memory, refuse_oversized

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
with_two_cores = pytest.mark.skipif(thread_count(None) < 2, reason="needs two cores")
GB = 10**9


def blas_limits():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def load(monkeypatch):
    """A machine whose load the test sets."""
    machine = SimpleNamespace(free=thread_count(None))
    monkeypatch.setattr(cores._load, "free_cores", lambda: machine.free)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    with threadpool_limits(machine.free):
        yield machine


def test_thread_count():
    most = thread_count(None)
    assert [thread_count(n) for n in (1, -1, -2, 10**6)] == [1, most, max(most - 1, 1), most]
    with pytest.raises(ValueError, match="n_jobs"):
        thread_count(0)


@on_linux
@with_two_cores
@pytest.mark.parametrize(
    ("environment", "limit"), [({"OMP_NUM_THREADS": "1"}, None), ({}, 1)], ids=["variable", "call"]
)
def test_limits_hold_from_the_first_call(run_python, environment, limit):
    code = f"""
        import fastnets, numpy as np, threadpoolctl
        fastnets.runtime.cores._load.free_cores = lambda: 99
        with threadpoolctl.threadpool_limits({limit}):
            for n_jobs in (None, -1, 2, None):
                with fastnets.runtime.team_of(n_jobs) as team:
                    print(team.size)
    """
    assert run_python(code, **environment).split() == ["1", "1", "2", "1"]


@on_linux
@with_two_cores
def test_a_model_outlives_the_limit_under_which_it_was_fitted(load, rng):
    X = rng.random((50_000, 4))
    with threadpool_limits(1):
        assert usable_threads(None) == 1
        model = MLPRegressor(batch_size=256, max_iter=1, tol=None).fit(X[:999], X[:999, 0])
        expected = model.predict(X)
    assert usable_threads(None) == thread_count(None)
    assert_array_equal(model.predict(X), expected)


@with_two_cores
def test_teams_and_blas_follow_the_load(load):
    everyone = blas_limits()
    load.free = 0
    with team_of(None) as team, blas_threads(None):
        assert (team.size, blas_limits(), usable_threads(2)) == (1, {1}, 2)
        load.free = thread_count(None)
        with blas_threads(None):
            assert blas_limits() == everyone
    assert blas_limits() == everyone


def test_blas_keeps_to_the_strictest_limit(load):
    with blas_threads(1), blas_threads(None):
        assert blas_limits() == {1}
    with blas_threads(None, order=100):
        assert blas_limits() == {1}
    with threadpool_limits(1, "blas"), blas_threads(2):
        assert blas_limits() == {1}


@on_linux
@pytest.mark.parametrize(
    ("own", "idle", "allowed", "n_callers", "free"),
    [
        (1, [0, 1, 1, 0.9], range(4), 1, 4),
        (3.5, [0, 0, 0, 0], range(4), 1, 3),
        (1, [0, 0, 0, 1], range(4), 1, 2),
        (1, [0, 0, 1, 1], range(2), 1, 1),
        (4, [0, 0, 0, 0], range(4), 2, 3),
    ],
)
def test_free_cores_are_those_idle_or_ours(monkeypatch, own, idle, allowed, n_callers, free):
    readings = [cores._Reading(-9, 0, [5] * 4), cores._Reading(-8, own, [5 + t for t in idle])]
    monkeypatch.setattr(cores._Reading, "take", lambda: readings.pop(0))
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(allowed))
    watcher = cores._Load()
    watcher._callers.update(threading.get_ident() + i for i in range(n_callers))
    assert watcher.free_cores() == free


@pytest.mark.skipif(os.cpu_count() > 16, reason="would start too many processes")
def test_busy_cores_are_noticed():
    spin = [sys.executable, "-c", "print(flush=True)\nfor _ in range(10**9): pass"]
    rivals = [subprocess.Popen(spin, stdout=subprocess.PIPE) for _ in range(2 * os.cpu_count())]
    try:
        for rival in rivals:
            rival.stdout.readline()
        for _ in range(2):
            time.sleep(0.2)
            n_threads = usable_threads(None)
        assert n_threads == 1
    finally:
        for rival in rivals:
            rival.kill()
            rival.communicate()


def test_oversized_work_is_refused():
    with pytest.raises(MemoryError, match=r"This needs 1,000,000\.0 GB.*Do less"):
        refuse_oversized(10**15, "This", "Do less.")


def version_1(limit):
    statistics = f"inactive_file 1\ntotal_inactive_file {GB}\ntotal_active_file {GB}\n"
    files = {"limit_in_bytes": limit or 2**63 - 4096, "usage_in_bytes": 3 * GB, "stat": statistics}
    return {f"memory.{name}": text for name, text in files.items()}


def version_2(limit):
    statistics = f"anon {GB}\ninactive_file {GB}\nactive_file {GB}\n"
    return {"memory.max": limit or "max", "memory.current": 3 * GB, "memory.stat": statistics}


@on_linux
@pytest.mark.parametrize(
    ("membership", "root", "files"),
    [("0::/a/b", ".", version_2), ("5:cpu,cpuacct:/c\n4:memory:/a/b\n0::/", "memory", version_1)],
)
@pytest.mark.parametrize(
    ("limits", "free"),
    [
        ({"a/b": 4 * GB, "a": 8 * GB}, 3 * GB),
        ({"a/b": None, "a": 5 * GB}, 4 * GB),
        ({".": 6 * GB}, 5 * GB),
        ({"a/b": None}, 50 * GB),
        ({}, 50 * GB),
    ],
)
def test_control_groups_limit_memory(monkeypatch, tmp_path, membership, root, files, limits, free):
    (tmp_path / "cgroup").write_text(membership)
    for group, limit in limits.items():
        (tmp_path / root / group).mkdir(parents=True, exist_ok=True)
        for name, text in files(limit).items():
            (tmp_path / root / group / name).write_text(f"{text}")
    monkeypatch.setattr(memory, "_MEMBERSHIPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    monkeypatch.setattr(memory.psutil, "virtual_memory", lambda: SimpleNamespace(available=50 * GB))
    assert memory.free_memory() == free
    assert (fits_in_memory(free // 2), fits_in_memory(free)) == (True, False)


@on_linux
@pytest.mark.parametrize(("kind", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_under_ulimit_a_solve_is_refused_or_takes_linear_memory(run_python, kind, used):
    code = f"""
        import resource, numpy as np, psutil, fastnets as fn
        X = np.random.default_rng(0).random((13_000, 4))
        y, model = X.sum(axis=1), fn.RegularizationNetwork(sigma=1, alpha=1, n_jobs=2)
        model.fit(X[:999], y[:999])
        limit = psutil.Process().memory_info().{used} + 10**9
        resource.setrlimit(resource.{kind}, (limit, limit))
        print(model.fit(X, y).solver_, model.score(X, y) > 0.99)
        try:
            fn.RBFInterpolator(X, y)
        except MemoryError as error:
            print(error)
    """
    assert run_python(code).startswith("cg True\nSolving for 13,000 sites needs 1.4 GB")
