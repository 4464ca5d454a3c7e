"""Selects the cases and contenders, and reports on them at the end."""

import pytest

from bench.cases import TABLE
from bench.comparison.machine import describe_machine
from bench.comparison.options import OPTIONS

RESULTS = pytest.StashKey[dict]()


def pytest_addoption(parser):
    for flag, settings in OPTIONS.items():
        parser.addoption(flag, **settings)


def pytest_configure(config):
    if config.option.smoke:
        config.option.size, config.option.against = "tiny", ["none"]
    known = {"none"}.union(*(case.others for case in TABLE.values()))
    if unknown := set(config.option.against or ()) - known:
        raise pytest.UsageError(f"--against takes {sorted(known)}, not {sorted(unknown)}")
    # Every iterative model is stopped after a fixed number of epochs.
    config.addinivalue_line("filterwarnings", "ignore::sklearn.exceptions.ConvergenceWarning")


def pytest_generate_tests(metafunc):
    if "contender" in metafunc.fixturenames:
        option = metafunc.config.option
        pairs = [
            (case.name, contender)
            for case in TABLE.values()
            if case.quick or not option.quick
            for contender in ("fastnets", *case.others)
            if option.against is None or contender in ("fastnets", *option.against)
        ]
        metafunc.parametrize(("name", "contender"), pairs, ids=map("/".join, pairs))


def pytest_ignore_collect(collection_path, config):
    if collection_path.name == "test_history.py" and not config.option.smoke:
        return True


def pytest_benchmark_update_json(config, output_json):
    outcomes = config.pluginmanager.get_plugin("terminalreporter").stats
    output_json["machine_info"] |= describe_machine()
    output_json["failed"] = [
        report.head_line.partition("[")[2][:-1] for report in outcomes.get("failed", [])
    ]
    output_json["missing"] = sorted(
        {report.longrepr[2].removeprefix("Skipped: ") for report in outcomes.get("skipped", [])}
    )
    config.stash[RESULTS] = output_json


def pytest_terminal_summary(terminalreporter, config):
    if RESULTS in config.stash:
        from bench.comparison.report import write_report

        terminalreporter.write_line(write_report(config.stash[RESULTS], config.option.output))
        terminalreporter.write_line(f"The table and the chart are in {config.option.output}")
