import dis

import pytest
from msgspec import Struct

from collector.support.structs import enable_slot_assignment


def test_the_interpreter_specializes_an_assignment():
    @enable_slot_assignment
    class Counter(Struct, gc=False):
        total: int = 0

    def count_up(counter):
        for number in range(100):
            counter.total = number
        return counter

    assert count_up(Counter()) == Counter(99)
    assert "STORE_ATTR_SLOT" in {instruction.opname for instruction in dis.get_instructions(count_up, adaptive=True)}


@pytest.mark.parametrize("config", [{"gc": True}, {"gc": False, "frozen": True}], ids=["tracked", "frozen"])
def test_a_struct_that_needs_its_own_setattr_is_rejected(config):
    class Counter(Struct, **config):
        total: int = 0

    with pytest.raises(TypeError, match="Counter must have gc=False and frozen=False"):
        enable_slot_assignment(Counter)
