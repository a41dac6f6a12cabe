import os
from pathlib import Path

import pytest

DATA_DIRECTORY = Path(os.environ.get("STOREFRONT_DATA") or Path(__file__).parents[3] / "shared/data")


@pytest.fixture(scope="session")
def data_directory():
    """The benchmark suites, which are not in the repository. See docs/benchmarks.md."""
    if not DATA_DIRECTORY.is_dir():
        pytest.skip(f"{DATA_DIRECTORY} does not exist. Set STOREFRONT_DATA.")
    return DATA_DIRECTORY


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """Turn a skip into a failure when the data exists, so that the gate cannot be bypassed in silence."""
    report = yield
    if report.skipped and DATA_DIRECTORY.is_dir():
        report.outcome = "failed"
        report.longrepr = f"{item.nodeid} was skipped although {DATA_DIRECTORY} exists: {report.longrepr}"
    return report
