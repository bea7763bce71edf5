import logging

import pytest

from collector.delivery import retry_sender
from collector.delivery.deferred import DeferredStore
from collector.delivery.rejected import RejectedStore
from collector.delivery.retry_sender import (
    MAX_CONSECUTIVE_REJECTIONS,
    MAX_UNEXPECTED_ERRORS,
    SIZE_LIMIT_TTL_SECONDS,
    RetrySender,
)
from collector.exporter import (
    BadData,
    Exporter,
    ExporterContext,
    ExporterOptions,
    PartialSuccess,
    Refused,
    RetryLater,
    RetryOptions,
    TooLarge,
)
from tests.support.exporting import (
    SkippingClock,
    build_finding_event,
    build_span_batch,
)
from tests.support.wire import parse_span_names

SPAN_NAMES = [f"span {index}" for index in range(512)]


class ScriptedExporter(Exporter):
    """Responds with the next entry of `script`, and then with the result of `rule`."""

    takes_events = True

    def __init__(self, directory, *script, rule=lambda batch: None, defers=False, **retry):
        super().__init__(
            ExporterOptions(retry_on_failure=RetryOptions(**retry)),
            ExporterContext("scripted", directory, directory, 0),
        )
        self.script, self.rule = list(script), rule
        self.attempts, self.accepted_batches = [], []
        self.clock = SkippingClock()
        rejected_store = RejectedStore(directory / "rejected", 1 << 30, self.context.registry)
        self.deferred_store = DeferredStore(directory / "deferred", self.options.retry_on_failure, fsync=False)
        deferred_store = self.deferred_store if defers else None
        self.sender = RetrySender(self.context.id, self, rejected_store, self.clock, deferred_store=deferred_store)

    async def export(self, batch):
        self.attempts.append(batch)
        response = self.script.pop(0) if self.script else self.rule(batch)
        if isinstance(response, Exception):
            raise response
        self.accepted_batches.append(batch)
        return response

    def list_delivered_names(self):
        return [name for batch in self.accepted_batches for name in parse_span_names(batch.payload)]

    def list_rejected_names(self):
        paths = sorted(self.context.storage.glob("rejected/*/*.pb"))
        return [*parse_span_names(path.read_bytes()) for path in paths]

    def list_deferred_names(self):
        return [*parse_span_names(file.path.read_bytes()) for file in self.deferred_store.files]

    def get_counter_value(self, name, **labels):
        return (
            self.context.registry.get_sample_value(f"spantriage_{name}_total", {"exporter": "scripted", **labels}) or 0
        )

    def get_dropped_count(self, reason):
        return self.get_counter_value("exporter_dropped_items", signal="traces", reason=reason)


def reject_names(bad_names, error=BadData):
    return lambda batch: error("invalid span") if set(bad_names) & set(parse_span_names(batch.payload)) else None


def limit_size(max_bytes):
    return lambda batch: TooLarge("too large") if len(batch.payload) > max_bytes else None


async def test_a_batch_within_the_size_limit_is_exported_without_parsing(tmp_path, monkeypatch):
    monkeypatch.delattr(retry_sender, "split_request")
    exporter, batch = ScriptedExporter(tmp_path), build_span_batch("a", "b")

    await exporter.sender.deliver_batch(batch)

    assert exporter.accepted_batches[0] is batch
    assert (exporter.sender.sent_count, exporter.get_counter_value("exporter_sent_items", signal="traces")) == (2, 2)


async def test_events_are_exported_once_after_the_chunks_of_a_split_batch(tmp_path):
    exporter = ScriptedExporter(tmp_path)
    exporter.max_request_bytes = 2500

    await exporter.sender.deliver_batch(
        build_span_batch(*[(name, 1000) for name in "abcde"], events=[build_finding_event()])
    )

    assert [(batch.count, len(batch.events)) for batch in exporter.accepted_batches] == [(2, 0), (2, 0), (1, 0), (0, 1)]
    assert exporter.get_counter_value("exporter_sent_items", signal="events") == 1


async def test_events_are_exported_when_their_span_is_rejected(tmp_path):
    exporter = ScriptedExporter(tmp_path, rule=reject_names(["bad"]))

    await exporter.sender.deliver_batch(build_span_batch("bad", events=[build_finding_event()]))

    assert [batch.events for batch in exporter.accepted_batches] == [[build_finding_event()]]


async def test_an_outage_between_chunks_resends_no_delivered_chunk(tmp_path):
    exporter = ScriptedExporter(tmp_path, None, RetryLater("down"), RetryLater("down"))
    exporter.max_request_bytes = 1500

    await exporter.sender.deliver_batch(build_span_batch(*[(name, 1000) for name in "abc"]))

    assert exporter.list_delivered_names() == ["a", "b", "c"]
    assert exporter.get_counter_value("exporter_retries") == 2


async def test_an_inferred_size_limit_applies_until_it_expires(tmp_path):
    exporter, batch = (
        ScriptedExporter(tmp_path, rule=limit_size(20_000)),
        build_span_batch(*[(name, 1000) for name in SPAN_NAMES[:100]]),
    )
    await exporter.sender.deliver_batch(batch)
    rejection_count = len(exporter.attempts) - len(exporter.accepted_batches)

    await exporter.sender.deliver_batch(batch)
    assert exporter.list_delivered_names() == SPAN_NAMES[:100] * 2
    assert len(exporter.attempts) - len(exporter.accepted_batches) == rejection_count <= 5

    exporter.rule = limit_size(1 << 20)
    await exporter.clock.sleep(SIZE_LIMIT_TTL_SECONDS)
    await exporter.sender.deliver_batch(batch)
    assert exporter.accepted_batches[-1] is batch


INVALID_SPAN_CASES = {
    "the first": SPAN_NAMES[:1],
    "the last": SPAN_NAMES[-1:],
    "every tenth": SPAN_NAMES[::10],
    "twenty consecutive": SPAN_NAMES[100:120],
    "a hundred consecutive, then valid ones": SPAN_NAMES[:100],
    "all but the last": SPAN_NAMES[:-1],
}


@pytest.mark.parametrize("case", list(INVALID_SPAN_CASES)[:4])
async def test_bisection_rejects_only_the_invalid_spans(tmp_path, case):
    exporter = ScriptedExporter(tmp_path, rule=reject_names(INVALID_SPAN_CASES[case]))

    await exporter.sender.deliver_batch(build_span_batch(*SPAN_NAMES))

    assert exporter.list_delivered_names() == [name for name in SPAN_NAMES if name not in INVALID_SPAN_CASES[case]]
    assert exporter.list_rejected_names() == INVALID_SPAN_CASES[case]
    assert exporter.sender.dropped_count == exporter.get_dropped_count("bad_data") == len(INVALID_SPAN_CASES[case])


@pytest.mark.parametrize("case", list(INVALID_SPAN_CASES)[4:])
async def test_an_aborted_bisection_rejects_no_valid_span(tmp_path, case):
    exporter = ScriptedExporter(tmp_path, rule=reject_names(INVALID_SPAN_CASES[case]), defers=True)

    await exporter.sender.deliver_batch(build_span_batch(*SPAN_NAMES))

    rejected_names = exporter.list_rejected_names()
    assert set(rejected_names) <= set(INVALID_SPAN_CASES[case])
    assert sorted(exporter.list_delivered_names() + exporter.list_deferred_names() + rejected_names) == sorted(
        SPAN_NAMES
    )


async def test_refusing_everything_is_an_outage_with_a_delay_after_each_request(tmp_path):
    exporter = ScriptedExporter(tmp_path, *[Refused("401")] * 200, defers=True)

    await exporter.sender.deliver_batch(build_span_batch(*SPAN_NAMES))

    assert sorted(exporter.list_delivered_names()) == sorted(SPAN_NAMES)
    assert len(exporter.clock.waits) == 200
    assert exporter.clock.waits[10:] == pytest.approx([5] * 190, rel=0.2)


async def test_refused_spans_are_deferred_once_another_span_of_their_batch_is_accepted(tmp_path):
    exporter = ScriptedExporter(tmp_path, rule=reject_names(SPAN_NAMES[::100], Refused), defers=True)

    await exporter.sender.deliver_batch(build_span_batch(*SPAN_NAMES))

    assert sorted(exporter.list_deferred_names()) == sorted(SPAN_NAMES[::100])
    assert sorted(exporter.list_delivered_names()) == sorted(set(SPAN_NAMES) - set(SPAN_NAMES[::100]))


async def test_a_refused_batch_is_deferred_once_a_later_batch_is_accepted(tmp_path):
    exporter = ScriptedExporter(tmp_path, rule=reject_names("abc", Refused), defers=True)
    later_batches = [build_span_batch("c"), build_span_batch("d"), build_span_batch("unread")]

    async def read_next_batch():
        return later_batches.pop(0)

    await exporter.sender.deliver_batch(build_span_batch("a", "b"), read_next_batch)

    assert (exporter.list_delivered_names(), sorted(exporter.list_deferred_names())) == (["d"], ["a", "b", "c"])


async def test_retry_options_limit_the_retries_of_a_refusal(tmp_path):
    exporter = ScriptedExporter(tmp_path, rule=lambda batch: Refused("401"), defers=True, max_elapsed_time=60)

    await exporter.sender.deliver_batch(build_span_batch("a", "b"))

    assert (exporter.list_rejected_names(), exporter.get_dropped_count("refused")) == (["a", "b"], 2)


TOTAL_REJECTION_CASES = {
    "a refusal without a deferred store": (Refused, "refused", 1),
    "bad data everywhere": (BadData, "bad_data", MAX_CONSECUTIVE_REJECTIONS + 10),
    "too large at any size": (TooLarge, "too_large", MAX_CONSECUTIVE_REJECTIONS + 20),
    "a plugin that always raises": (KeyError, "error", MAX_CONSECUTIVE_REJECTIONS + 10 + MAX_UNEXPECTED_ERRORS),
}


@pytest.mark.parametrize(
    ("error", "reason", "max_attempts"), TOTAL_REJECTION_CASES.values(), ids=TOTAL_REJECTION_CASES.keys()
)
async def test_a_backend_that_rejects_everything_gets_a_bounded_request_count(
    tmp_path, caplog, error, reason, max_attempts
):
    exporter = ScriptedExporter(tmp_path, rule=reject_names(SPAN_NAMES, error))

    await exporter.sender.deliver_batch(build_span_batch(*SPAN_NAMES))

    assert len(exporter.attempts) <= max_attempts
    assert exporter.list_rejected_names() == SPAN_NAMES
    assert exporter.get_dropped_count(reason) == len(SPAN_NAMES)
    assert len(caplog.records) <= 3
    assert "spans not delivered (512)" in caplog.text


async def test_a_plugin_that_raises_on_one_span_delivers_the_rest_and_logs_no_secret(tmp_path, caplog):
    secret = "hunter" + "2"
    exporter = ScriptedExporter(tmp_path, rule=reject_names(["b"], lambda _: ValueError(secret)))

    await exporter.sender.deliver_batch(build_span_batch("a", "b", "c"))

    assert (exporter.list_delivered_names(), exporter.list_rejected_names()) == (["a", "c"], ["b"])
    assert "ValueError" in caplog.text
    assert secret not in caplog.text


@pytest.mark.parametrize("error", [RetryLater("down"), ConnectionRefusedError(), TimeoutError()], ids=repr)
async def test_an_outage_is_retried_with_backoff_and_logged_at_start_and_end(tmp_path, caplog, error):
    caplog.set_level(logging.INFO)
    exporter = ScriptedExporter(tmp_path, *[error] * 40)

    await exporter.sender.deliver_batch(build_span_batch("a"))

    assert exporter.list_delivered_names() == ["a"]
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]
    assert exporter.clock.waits[:3] == pytest.approx([0.5, 0.75, 1.125], rel=0.2)
    assert exporter.clock.waits[10:] == pytest.approx([5] * 30, rel=0.2)
    assert len(set(exporter.clock.waits[10:])) > 1


RETRY_AFTER_CASES = {"20 seconds": (20, 20), "zero": (0, pytest.approx(0.5, rel=0.2)), "above the cap": (1e9, 3600)}


@pytest.mark.parametrize(("retry_after", "expected_delay"), RETRY_AFTER_CASES.values(), ids=RETRY_AFTER_CASES.keys())
async def test_retry_after_sets_the_delay_within_bounds(tmp_path, retry_after, expected_delay):
    exporter = ScriptedExporter(tmp_path, RetryLater("busy", after=retry_after))

    await exporter.sender.deliver_batch(build_span_batch("a"))

    assert exporter.clock.waits == [expected_delay]


@pytest.mark.parametrize(
    ("retry", "expected_range"), [({"enabled": False}, (0, 0)), ({"max_elapsed_time": 60}, (54, 60))]
)
async def test_retry_options_limit_the_total_delay(tmp_path, retry, expected_range):
    exporter = ScriptedExporter(tmp_path, rule=lambda batch: RetryLater("down"), **retry)

    await exporter.sender.deliver_batch(build_span_batch("a", "b"))

    assert expected_range[0] <= sum(exporter.clock.waits) <= expected_range[1]
    assert (exporter.list_rejected_names(), exporter.get_dropped_count("gave_up")) == (["a", "b"], 2)


@pytest.mark.parametrize(("rejected", "dropped"), [(0, 0), (1, 1), (99, 3), (-1, 0)])
async def test_a_partial_success_is_counted_and_never_retried(tmp_path, caplog, rejected, dropped):
    exporter = ScriptedExporter(tmp_path, PartialSuccess(rejected, "too old"))

    await exporter.sender.deliver_batch(build_span_batch("a", "b", "c"))

    assert len(exporter.attempts) == 1
    assert (exporter.sender.sent_count, exporter.get_dropped_count("partial_success")) == (3 - dropped, dropped)
    assert "too old" in caplog.text
