"""The pytest-benchmark adapter: one test for each case and contender."""

import time

import numpy as np
import pytest

from bench.case import library
from bench.cases import TABLE
from bench.datasets import MISSING

SECONDS_OF_ROUNDS = 1.0
SECONDS_FOR_ONE_ROUND = 3.0  # A call this long is timed only once.
SECONDS_TO_SETTLE = 0.2  # The last contender's threads spin for a while.

our_answers = {}


def test_case(benchmark, pytestconfig, name, contender):
    case, size = TABLE[name], pytestconfig.option.size
    n = case.rows(size, contender)
    try:
        job = case.job(size, contender)
    except MISSING as missing:
        if (getattr(missing, "name", None) or "").startswith("fastnets"):
            raise
        pytest.skip(getattr(missing, "name", None) or missing.filename)

    rounds = 1
    if benchmark.enabled:
        case.job("tiny", contender).run()  # Imports and compilation, so that they cost no rounds.
        if contender == "fastnets" or not case.once:
            rounds = warm_up(job)
        time.sleep(SECONDS_TO_SETTLE)
    answer = np.asarray(job.answer(benchmark.pedantic(job.run, rounds=rounds)))
    benchmark.extra_info.update(
        rows=n,
        scale=(case.rows(size) / n) ** case.growth,
        error=job.error(answer),
        flops=job.flops,
        dtype=np.result_type(job.dtype, np.float32).name,
        agrees=False,
    )

    assert np.isfinite(answer).all()
    if contender == "fastnets":
        our_answers.clear()
        our_answers[name, n] = answer
    else:
        check_agreement(case, job, our_answer(case, n), answer)
    benchmark.extra_info["agrees"] = True


def warm_up(job):
    """Run the job, and return the number of rounds that it deserves."""
    start = time.perf_counter()
    job.run()
    seconds = time.perf_counter() - start
    return 1 if seconds > SECONDS_FOR_ONE_ROUND else max(3, int(SECONDS_OF_ROUNDS / seconds))


def our_answer(case, n):
    if (case.name, n) not in our_answers:
        job = case.work(library("fastnets"), n)
        our_answers[case.name, n] = np.asarray(job.answer(job.run()))
    return our_answers[case.name, n]


def check_agreement(case, job, ours, theirs):
    if case.tolerance is None:
        assert job.error(ours) <= case.slack * job.error(theirs), "our test error is higher"
    else:
        margin = case.tolerance * np.abs(theirs).max()
        np.testing.assert_allclose(ours.ravel(), theirs.ravel(), rtol=0, atol=margin)
