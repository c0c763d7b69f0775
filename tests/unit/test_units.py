"""Runs the cmocka programs of unit/."""

import pytest

from harness import PROGRAMS, ROOT, run


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("tests/unit/*_test.c")))
def test_unit(tmp_path, name):
    assert "PASSED" in run([PROGRAMS / name], tmp_path).stderr
