import itertools
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

import opwright as ow
from opwright.compiler import pipeline
from opwright.compiler.verify import verify

try:
    from hypothesis import HealthCheck, settings
except ImportError:  # the GPU tests run without it
    pass
else:
    settings.register_profile(
        "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    settings.load_profile("seeded")

_names = itertools.count()
pipeline.observer = lambda name, procedure: verify(procedure)


def pytest_configure(config):
    """One private cache for the run, which xdist's workers inherit. OPWRIGHT_TEST_CACHE keeps one between runs."""
    if not hasattr(config, "workerinput"):
        os.environ.setdefault("OPWRIGHT_PCH", "0")  # precompiling torch's header takes a minute, and has its own tests
        kept = os.environ.get("OPWRIGHT_TEST_CACHE")
        os.environ["OPWRIGHT_CACHE"] = kept or tempfile.mkdtemp(prefix="opwright-tests-")
        if not kept:
            config.add_cleanup(lambda cache=os.environ["OPWRIGHT_CACHE"]: shutil.rmtree(cache, ignore_errors=True))


@pytest.fixture(autouse=True)
def _seeded():
    if "torch" in sys.modules:
        sys.modules["torch"].manual_seed(0)


@pytest.fixture
def make_library():
    return lambda **options: ow.Library(f"test{next(_names)}", **options)


@pytest.fixture
def lib(make_library):
    return make_library()


@pytest.fixture(scope="session")
def root():
    return Path(__file__).parent.parent
