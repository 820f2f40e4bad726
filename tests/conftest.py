import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).resolve().parent.parent

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def missing():
    """Call with the reason when a tool or a file is absent: a skip, but a failure in CI."""
    return pytest.fail if os.environ.get("CI") else pytest.skip


@pytest.fixture(scope="session")
def shared_data():
    """Public models, captures and tables, which are not ours to ship."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("../shared/data, with the public captures, models and tables, is absent")
    return folder


@pytest.fixture(scope="session", autouse=True)
def _own_cache(tmp_path_factory):
    """Tests share one cache of compiled models, and leave the user's alone."""
    os.environ.setdefault("DSE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def dse(tmp_path):
    """Runs the command as a user would, in the test's own folder."""

    def run(*arguments, timeout=600):
        done = subprocess.run(
            [sys.executable, "-m", "dse", *map(str, arguments)],
            cwd=tmp_path,
            capture_output=True,
            encoding="utf-8",
            timeout=timeout,
        )
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return run
