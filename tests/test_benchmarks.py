from importlib import import_module

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize("script", sorted(ROOT.glob("benchmarks/*.py")), ids=lambda path: path.stem)
def test_a_benchmark_still_imports_and_says_what_it_does(script):
    assert import_module(f"benchmarks.{script.stem}").__doc__
