import pytest

from collector.support.digests import compute_stable_digest

EQUAL_CASES = {
    "a date with a time": ('{"at": "2027-01-04T10:00:00.120Z"}', '{"at": "2027-02-05T11:30:09.004Z"}'),
    "a time of day": ("checked at 10:00:01, busy", "checked at 23:59:59, busy"),
    "Unix time": ("as of 1799999999123", "as of 1800000044001"),
    "a UUID": ("job 0af76519-16cd-43dd-8448-eb211c80319c", "job 11111111-2222-4333-8444-55555555555A"),
    "a prefixed id": ("failed (req_8f3kq2)", "failed (req_0zzab7)"),
    "a request id": ("X-Request-Id: abc", "X-Request-Id: xyz"),
    "one in quoted JSON": (r"{\"traceId\": \"abc\"}", r"{\"traceId\": \"xyz\"}"),
    "a long generated id": ('{"id": "chatcmpl-9aa2bb3cc4"}', '{"id": "chatcmpl-1xx2yy3zz4"}'),
    "a timestamp": ("ts=12 pending", "ts=13 pending"),
    "a duration": ('{"latency_ms": 12, "took": 0.5}', '{"latency_ms": 480, "took": 1.25}'),
}
UNEQUAL_CASES = {
    "a date alone": ("due 2027-01-04", "due 2027-01-05"),
    "progress": ("10% done", "45% done"),
    "an order's id": ('{"order_id": "A-1001"}', '{"order_id": "A-1002"}'),
    "a short id": ('{"id": "7"}', '{"id": "8"}'),
    "a word that ends in ts": ("results: 3", "results: 4"),
    "a word after a prefix": ("call_back", "call_home"),
    "a long number": ("account 21799999999", "account 21799999998"),
    "what follows a timestamp": ("ts=12 pending", "ts=13 done"),
}


@pytest.mark.parametrize(("first", "second"), EQUAL_CASES.values(), ids=EQUAL_CASES)
def test_volatile_values_are_ignored(first, second):
    assert compute_stable_digest(first) == compute_stable_digest(second)


@pytest.mark.parametrize(("first", "second"), UNEQUAL_CASES.values(), ids=UNEQUAL_CASES)
def test_other_differences_change_the_digest(first, second):
    assert compute_stable_digest(first) != compute_stable_digest(second)
