"""Checks that masking takes linear time on repetitive text. `benchmarks.breadth` measures its cost on real spans."""

import time

from collector.support.masking import Masker

REPEATED_UNITS = (
    *("password=", "password:'", "token=a", "token='", "cookie: ", "--token ", "authorization: digest ", "<secret>"),
    *("a", "a@", "a.", "1", "1 ", "+1", "\\", "\\n", "sk-", "eyJ", ".eyJ", "://a:", "curl ", "mysql ", "bearer ", "é"),
    *("user.id=", "user.id:[", "user.id: ", "('user.id',", "user.id=\\", "user.id=['"),
)


def measure_masking_seconds(unit: str, size: int) -> float:
    text = "password @ 1234 .eyJ " + unit * (size // len(unit))
    masker = Masker(personal_data=True, removed_keys=["user.id"])
    start = time.process_time()
    masker.mask_text(text)
    return time.process_time() - start


def main() -> None:
    for unit in REPEATED_UNITS:
        small, large = (measure_masking_seconds(unit, size) for size in (20_000, 80_000))
        print(f"{unit!r}: {large * 1000:.0f} ms for 80 kB, {large / small:.1f} times the cost of 20 kB")


if __name__ == "__main__":
    main()
