"""Runs the cmocka programs of unit/."""

import pytest

from harness import PROGRAMS, ROOT, run

NAMES = sorted(path.stem for path in ROOT.glob("tests/unit/*_test.c"))


@pytest.mark.parametrize("name", [*NAMES, "extended_store_test"])
def test_unit(tmp_path, name):
    assert "PASSED" in run([PROGRAMS / name], tmp_path).stderr
