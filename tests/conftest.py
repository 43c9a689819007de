import os
import tempfile

import pytest

for name in [name for name in os.environ if name.startswith("VOICE_SERVER_") and "CACHE_DIR" not in name]:
    del os.environ[name]
_DATA = tempfile.TemporaryDirectory()  # for the servers that a whole module shares
os.environ["VOICE_SERVER_DATA_DIR"] = _DATA.name
os.environ |= {"VOICE_SERVER_MEDIA_ADDRESS": "127.0.0.1", "OPENBLAS_NUM_THREADS": "1"}


@pytest.fixture(autouse=True)
def data_dir(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("data")
    monkeypatch.setenv("VOICE_SERVER_DATA_DIR", str(folder))
    return folder


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"Nothing may be skipped in CI: {report.longrepr[2]}"
    return report
