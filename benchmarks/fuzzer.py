"""A seeded mutation fuzzer. An input joins the corpus if `sys.monitoring` reports that it took a new branch."""

import json
import random
import signal
import sys
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

_TIMEOUT_CPU_SECONDS = 5
_MAX_INPUT_BYTES = 256 * 1024
_BOUNDARY_BYTES = (
    *(b"\0", b"\xff", b"\x80", b"\xff" * 9 + b"\x01", b"\xff\xff\xff\xff\x0f", b"\xef\xbb\xbf", b"\xed\xa0\x80"),
    *(b"\n", b"\r\n", b" ", b'"', b"'", b"\\", b"{", b"}", b"[", b"]", b",", b":", b"-", b"&a ", b"*a", b"!!", b"${"),
    *(b"\\ud800", b"\\u0000", b"null", b"NaN", b"1e999", b"9" * 5000, b"[" * 2000, b'{"a":' * 2000),
)
_BOUNDARY_NUMBERS = (0, 1, -1, 0.5, 2**31, 2**63 - 1, 2**63, 2**64 - 1, -(2**63), 10**400, 1e308, 1e-320)
_BOUNDARY_VALUES = (
    *_BOUNDARY_NUMBERS,
    *map(str, _BOUNDARY_NUMBERS),
    *(None, True, False, float("nan"), float("inf"), [], {}, [None], [[]], [{}], {"": {}}),
    *("", " ", "\0", "\n", "\ud800", "²", "İß😀", "NaN", "-Infinity", "null", "[]", "{}", "[" * 2000, "9" * 5000),
)


class CpuTimeout(BaseException):
    """Not an `Exception`, so that the code under test cannot catch it."""


class Fuzzer:
    def __init__(self, check_input: Callable[[bytes], None], seeds: Sequence[bytes], random_seed: int) -> None:
        self.corpus = list(seeds)
        self.branch_count = 0
        self.faults: dict[str, tuple[bytes, BaseException]] = {}
        """The first input and exception, by exception type and source line."""
        self._check_input = check_input
        self._rng = random.Random(random_seed)

    def run_inputs(self) -> Generator[None]:
        """Run the seeds, and then mutations indefinitely. Yield after each mutation."""
        with self._monitor_branches():
            for data in self.corpus:
                self._run_input(data)
            while True:
                data, initial_count = self._rng.choice(self.corpus), self.branch_count
                for _ in range(self._rng.choice((1, 1, 2, 4, 8))):
                    data = self._mutate_input(data)[:_MAX_INPUT_BYTES]
                if self._run_input(data) and self.branch_count > initial_count:
                    self.corpus.append(data)
                yield

    @contextmanager
    def _monitor_branches(self) -> Iterator[None]:
        def count_branch(code: Any, *_: int) -> object:
            self.branch_count += code.co_filename != __file__
            return monitoring.DISABLE

        def raise_timeout(*_: object) -> None:
            raise CpuTimeout(f"one input took over {_TIMEOUT_CPU_SECONDS} s of CPU")

        monitoring, tool_id, events = sys.monitoring, sys.monitoring.COVERAGE_ID, sys.monitoring.events
        monitoring.use_tool_id(tool_id, __name__)
        for event in (events.PY_START, events.BRANCH_LEFT, events.BRANCH_RIGHT):
            monitoring.register_callback(tool_id, event, count_branch)
        monitoring.set_events(tool_id, events.PY_START | events.BRANCH_LEFT | events.BRANCH_RIGHT)
        monitoring.restart_events()
        previous_handler = signal.signal(signal.SIGVTALRM, raise_timeout)
        try:
            yield
        finally:
            signal.signal(signal.SIGVTALRM, previous_handler)
            monitoring.free_tool_id(tool_id)

    def _run_input(self, data: bytes) -> bool:
        """Return whether the input passed."""
        signal.setitimer(signal.ITIMER_VIRTUAL, _TIMEOUT_CPU_SECONDS)
        try:
            self._check_input(data)
        except (Exception, CpuTimeout) as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            self.faults.setdefault(f"{type(error).__name__} at {frame.filename}:{frame.lineno}", (data, error))
            return False
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        return True

    def _mutate_input(self, data: bytes) -> bytes:
        """Most byte mutations make JSON invalid, so JSON is mostly mutated as a tree."""
        if self._rng.random() < 0.85:
            with suppress(ValueError, RecursionError):
                return json.dumps(self._mutate_tree(json.loads(data))).encode()
        return self._mutate_bytes(data)

    def _mutate_bytes(self, data: bytes) -> bytes:
        rng = self._rng
        start, length = rng.randint(0, len(data)), rng.choice((0, 1, 1, 1, 2, 8, 64))
        donor = rng.choice(self.corpus)
        excerpt = donor[rng.randint(0, len(donor)) :][: rng.choice((1, 4, 16, 256))]
        match rng.randrange(16):
            case 0:
                return data[:start]
            case 1:
                replacement = excerpt * 500
            case 2 | 3:
                replacement = b""
            case 4 | 5 | 6:
                replacement = excerpt
            case 7 | 8 | 9:
                replacement = rng.choice(_BOUNDARY_BYTES)
            case _:
                replacement = rng.randbytes(length)
        return data[:start] + replacement + data[start + length :]

    def _mutate_tree(self, document: Any) -> Any:
        rng, root = self._rng, [document]
        members = _list_members(root)
        container, key = rng.choice(members)
        value = container[key]
        match rng.randrange(8):
            case 0 if container is not root:
                del container[key]
            case 1 if isinstance(container, list) and container is not root:
                container.extend([value] * rng.choice((1, 5)))
            case 2 | 3:
                # A value under the same key is likely to be valid, such as another span's id or attribute.
                container[key] = json.loads(
                    json.dumps(rng.choice([item[key] for item, name in members if name == key]))
                )
            case 4 | 5 if isinstance(value, str):
                container[key] = self._mutate_input(value.encode(errors="replace")).decode(errors="replace")
            case 6 if isinstance(key, str):
                container[rng.choice([name for _, name in members if isinstance(name, str)])] = container.pop(key)
            case _:
                container[key] = rng.choice(_BOUNDARY_VALUES)
        return root[0]


def _list_members(root: list[Any]) -> list[tuple[Any, Any]]:
    """Return each container in `root` with each of its keys or indexes."""
    members: list[tuple[Any, Any]] = [(root, 0)]
    for container, key in members:
        if isinstance(value := container[key], dict | list):
            members += ((value, child) for child in (value if isinstance(value, dict) else range(len(value))))
    return members
