"""The GPU cost model prices every operation that a GPU can meet, and refuses any other."""

import dataclasses

import pytest

from fusefft.algorithms import bluestein, elementwise, fourstep, rader, real, trig, windows
from fusefft.model.operations import Operation
from fusefft.planning.gpu.instructions import RULES, instruction_counts

BASES = {elementwise.ComplexMap, fourstep.Digits, real._Mirrored}
FOR_CPUS = {real.Complete}


def test_every_operation_of_the_algorithms_has_a_rule():
    defined = {
        value
        for module in (bluestein, elementwise, fourstep, rader, real, trig, windows)
        for value in vars(module).values()
        if isinstance(value, type)
        and issubclass(value, Operation)
        and value.__module__ == module.__name__
    }
    assert defined - set(RULES) == BASES | FOR_CPUS


def test_an_unknown_operation_is_refused_even_if_its_base_is_known():
    @dataclasses.dataclass(frozen=True)
    class Novel(elementwise.Swap):
        pass

    nested = fourstep.Unmerged((Novel(),), fourstep.Merge("x", "xa", "xb", 4))
    for operation in (Novel(), nested):
        with pytest.raises(NotImplementedError, match="no rule for Novel"):
            instruction_counts([elementwise.Scale(), operation], 4)
