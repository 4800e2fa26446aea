"""A pytest plugin for `make test-windows`: a test that turns out to need TensorFlow is skipped."""

import importlib.util
import sys

import pytest

from narw_tf import runtime

REASON = "needs TensorFlow"


class SkippingFinder:
    def find_spec(self, name, path=None, target=None):
        # Only training uses safetensors, which Wine 8 cannot load.
        if name in ("keras", "tensorflow", "safetensors"):
            pytest.skip(REASON, allow_module_level=True)


def pytest_configure():
    if importlib.util.find_spec("tensorflow") is None:
        sys.meta_path.insert(0, SkippingFinder())
        runtime.require_tensorflow = lambda: pytest.skip(REASON)
