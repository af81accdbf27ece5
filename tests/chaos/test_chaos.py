"""A short run with every kind of fault. `make chaos` is the long one."""

from random import Random

import pytest

from . import checks
from .clients import Record
from .run import build_tools, run, schedule


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    return build_tools(tmp_path_factory.mktemp("tools"))


@pytest.mark.parametrize(("size", "faults"), [(1, 7), (3, 16)])
def test_nothing_is_lost(tools, size, faults):
    run(tools, 1, size, schedule(size, faults, Random(1)))


def test_the_checker_finds_a_stale_read(tools):
    record = Record()
    record.operations = [
        {"key": "k", "expected": None, "written": "new", "start": 1, "end": None},
        {"key": "k", "expected": checks.FIRST_VALUE, "written": None, "start": 2, "end": 3},
        {"key": "k", "expected": "new", "written": None, "start": 4, "end": 5},
    ]
    checks.check_registers(tools / "checker", record)
    record.operations.append(record.operations[1] | {"start": 6, "end": 7})
    with pytest.raises(AssertionError, match="not linearizable"):
        checks.check_registers(tools / "checker", record)
