from contextlib import closing
from itertools import islice

import pytest

from benchmarks.fuzz_parsers import TARGETS
from benchmarks.fuzzer import Fuzzer


def run_fuzzer(check_input, seeds, input_count):
    fuzzer = Fuzzer(check_input, seeds, random_seed=1)
    with closing(fuzzer.run_inputs()) as inputs:
        list(islice(inputs, input_count))
    return fuzzer


@pytest.mark.parametrize(("check_input", "build_seeds"), TARGETS.values(), ids=TARGETS.keys())
def test_target_passes_a_short_run(check_input, build_seeds, tmp_path):
    fuzzer = run_fuzzer(lambda data: check_input(data, tmp_path / "input"), build_seeds()[:3], 10)

    assert fuzzer.faults == {}


def test_input_with_a_new_branch_is_kept_and_a_fault_is_reported_once():
    def check_input(data):
        if b"\0" in data:
            assert b"\xff" not in data

    fuzzer = run_fuzzer(check_input, [b"abc"], 2000)

    [(data, error)] = fuzzer.faults.values()
    assert isinstance(error, AssertionError)
    assert {0x00, 0xFF} <= set(data)
    assert any(b"\0" in data for data in fuzzer.corpus)
