"""Tail sampling: decides each trace from the status of its runs, and releases the items of kept traces."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from math import inf

from xxhash import xxh3_64_intdigest

from collector.delivery.sampling_store import SamplingStore, State, TraceRow
from collector.delivery.trace_chunks import (
    NO_TRACE_ID,
    add_sample_rate,
    group_by_trace,
    list_finished_traces_without_runs,
)
from collector.exporter import Batch, Signal
from collector.records import Event, RunClosed, RunWithdrawn
from collector.support.filter_options import SampleOptions

IDLE_SECONDS = 6.0
"""How long a trace without runs must receive nothing before it is decided. SDKs export every 5 seconds."""
RETENTION_SECONDS = 24 * 3600.0
"""The lifetime of a decision after the trace's last item, which is the default `resume_window`."""
_BYTES_PER_DECISION = 256
"""Four times the size of a decision, so that decisions take at most a quarter of the size limit."""
_CHECK_BYTES = 4 * 1024 * 1024
_MAX_CHECKED_TRACE_BYTES = 16 * 1024 * 1024
_EVICTION_TRACE_COUNT = 32
_NO_TRACE_KEY = 0
"""Log records without a trace id are stored as one trace that is always kept."""


def get_trace_key(trace_id: bytes) -> int:
    """A uniform 63-bit hash. A trace is within a share if its key is within that share of the range."""
    return _NO_TRACE_KEY if trace_id == NO_TRACE_ID else xxh3_64_intdigest(trace_id) >> 1


class Sampler:
    """Call each method within a transaction of `store`. `now` is Unix time in seconds."""

    def __init__(self, store: SamplingStore, options: SampleOptions) -> None:
        self.revision_counts: Counter[str] = Counter()
        """Dropped traces that a revision selects, by `outcome` label value."""
        self.early_keep_count = 0
        """Undecided traces that were kept because of the size limit."""
        self._store = store
        self._options = options

    def add_batch(self, pipeline: str, batch: Batch, now: float) -> None:
        """Store the items of `batch`, and apply the decisions that follow from its events."""
        groups = {
            envelope: {get_trace_key(trace_id): items for trace_id, items in group.items()}
            for envelope, group in group_by_trace(batch.signal, batch.payload).items()
        }
        shares = self._select_shares(batch.events)
        keys = set(shares).union(*groups.values())
        shares[_NO_TRACE_KEY] = 1.0
        traces = self._store.load_traces(keys)
        for key in keys:
            trace = traces.get(key) or TraceRow(State.WAITING, 1.0, now, now)
            if key in shares:
                trace = self._decide_trace(key, trace, shares[key])
            traces[key] = trace._replace(time=self._get_check_time(trace, now) if trace.state == State.WAITING else now)
        self._store.save_traces(traces)
        for envelope, group in groups.items():
            self._store.insert_chunks(pipeline, envelope, group, is_spans=batch.signal == "traces")

    def check_due_traces(self, now: float, *, is_final: bool = False) -> None:
        """Decide some of the waiting traces whose check is due. With `is_final`, every deadline counts as passed.

        Call it only when the journal is read to its end, since unread records may contain a decision.
        """
        traces = self._store.load_due_traces(inf if is_final else now, _CHECK_BYTES)
        spans = self._store.read_spans(traces, _MAX_CHECKED_TRACE_BYTES)
        finished_keys = set(map(get_trace_key, list_finished_traces_without_runs(spans)))
        for key, trace in traces.items():
            deadline = trace.first_time + self._options.max_wait
            if key in finished_keys or is_final or deadline <= now:
                share = self._options.other if key in finished_keys else 1.0
                traces[key] = self._decide_trace(key, trace, share)._replace(time=now)
            else:
                traces[key] = trace._replace(time=deadline)
        self._store.save_traces(traces)

    def enforce_size_limit(self, max_bytes: int, now: float) -> None:
        """Delete the items of the oldest dropped traces. If none remain, keep waiting traces, so that they leave."""
        store = self._store
        store.delete_decisions(now - RETENTION_SECONDS, max_bytes // _BYTES_PER_DECISION)
        while store.get_used_bytes() - self._get_kept_bytes() > max_bytes:
            if not store.move_oldest_traces(State.DROPPED, State.EXPIRED, _EVICTION_TRACE_COUNT):
                kept_count = store.move_oldest_traces(State.WAITING, State.KEPT, _EVICTION_TRACE_COUNT)
                self.early_keep_count += kept_count
                if not kept_count:
                    return

    def read_kept_items(
        self, pipeline: str, signal: Signal, excluded_ids: Collection[int], max_bytes: int
    ) -> tuple[Batch, list[int]]:
        """Return a batch to deliver, and the chunk ids to delete after that."""
        chunks = self._store.list_kept_chunks(pipeline, excluded_ids, max_bytes)
        ids_by_rate: defaultdict[float, list[int]] = defaultdict(list)
        for chunk_id, rate, _, _ in chunks:
            ids_by_rate[rate].append(chunk_id)
        payloads = ((self._store.read_payloads(chunk_ids), rate) for rate, chunk_ids in ids_by_rate.items())
        payload = b"".join(add_sample_rate(part, rate) if signal == "traces" else part for part, rate in payloads)
        item_count = sum(count for _, _, count, _ in chunks)
        return Batch(signal, payload, item_count), [*chunk_ids for chunk_ids in ids_by_rate.values()]

    def _select_shares(self, events: Sequence[Event]) -> dict[int, float]:
        """The share that applies to each trace that `events` decide. A successful guess decides nothing."""
        withdrawn, healthy, unhealthy = {}, {}, {}
        for event in events:
            match event:
                case RunClosed(run=run) if run.status != "success":
                    unhealthy[run.trace_id] = 1.0
                case RunClosed(run=run) if not run.guess:
                    healthy[run.trace_id] = self._options.healthy
                case RunWithdrawn(trace_id=trace_id):
                    withdrawn[trace_id] = self._options.other
        shares = withdrawn | healthy | unhealthy
        return {get_trace_key(bytes.fromhex(trace_id)): share for trace_id, share in shares.items()}

    def _decide_trace(self, key: int, trace: TraceRow, share: float) -> TraceRow:
        """A kept trace stays kept, because some of its items may be delivered already."""
        if key >= share * 2**63:
            return trace._replace(state=State.DROPPED) if trace.state == State.WAITING else trace
        match trace.state:
            case State.KEPT:
                return trace._replace(rate=max(trace.rate, share))
            case State.EXPIRED | State.MISSED:
                self.revision_counts["expired"] += trace.state == State.EXPIRED
                return trace._replace(state=State.MISSED)
        self.revision_counts["sent"] += trace.state == State.DROPPED
        return trace._replace(state=State.KEPT, rate=share)

    def _get_check_time(self, trace: TraceRow, now: float) -> float:
        """The delay grows with the trace's age, since each check reads all of its spans."""
        return min(trace.first_time + self._options.max_wait, now + max(IDLE_SECONDS, (now - trace.first_time) / 2))

    def _get_kept_bytes(self) -> int:
        return sum(totals.size for (_, state), totals in self._store.get_totals().items() if state == State.KEPT)
