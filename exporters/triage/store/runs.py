"""Reads run records."""

from collections.abc import Sequence
from typing import Annotated, Literal

from msgspec import Meta, Struct, json, structs
from sqlalchemy import ColumnElement, Connection, select

from collector import records
from collector.evaluation.findings import add_evaluator_findings
from collector.records import FindingRecord, RunClosed, Status
from exporters.triage.store.list_parameter import match_trace_ids
from exporters.triage.store.queries import AnyRow
from exporters.triage.store.schema import run_texts, runs

Label = Literal["failed", "succeeded"]
Excerpt = Annotated[str | None, Meta(description="The first 200 characters. Null until the run is indexed.")]

_STATUS_BY_LABEL: dict[Label, Status] = {"failed": "failed", "succeeded": "success"}
_decode_event = json.Decoder(RunClosed).decode
_decode_findings = json.Decoder(list[FindingRecord]).decode

SELECT_STORED = select(*runs.c["id", "event", "received", "label", "evaluator_findings"])
SELECT_RECORDS = SELECT_STORED.add_columns(run_texts.c.request, run_texts.c.answer).outerjoin_from(runs, run_texts)
_SELECT_BY_TRACES = SELECT_STORED.where(match_trace_ids(runs.c.trace_id))


class RunRecord(records.RunRecord, kw_only=True):
    """A run as the API returns it. Evaluators' findings and the label are applied."""

    label: Label | None = None
    request: Excerpt = None
    answer: Excerpt = None


class StoredRun(Struct):
    event: RunClosed
    received: int
    label: Label | None = None
    evaluator_findings: list[FindingRecord] = []
    row_id: int | None = None

    def build_record(self) -> records.RunRecord:
        """Return the engine's record with the evaluators' findings, and then the label, applied."""
        run = add_evaluator_findings(self.event.run, self.evaluator_findings)
        return structs.replace(run, status=_STATUS_BY_LABEL[self.label]) if self.label else run


def list_newest_runs(
    connection: Connection, *conditions: ColumnElement[bool], offset: int, limit: int
) -> list[RunRecord]:
    statement = SELECT_RECORDS.where(*conditions).order_by(runs.c.time.desc(), runs.c.id.desc())
    return [build_run_record(row) for row in connection.execute(statement.offset(offset).limit(limit))]


def list_trace_runs(connection: Connection, trace_id: str) -> list[RunRecord]:
    rows = connection.execute(SELECT_RECORDS.where(runs.c.trace_id == trace_id))
    return sorted(map(build_run_record, rows), key=lambda run: run.start)


def load_stored_runs(connection: Connection, trace_ids: Sequence[str]) -> list[StoredRun]:
    rows = connection.execute(_SELECT_BY_TRACES, {"trace_ids": trace_ids})
    return [decode_stored_run(row) for row in rows]


def decode_stored_run(row: AnyRow) -> StoredRun:
    """`row` starts with the columns of `SELECT_STORED`."""
    row_id, event, received, label, findings = row[:5]
    return StoredRun(_decode_event(event), received, label, _decode_findings(findings) if findings else [], row_id)


def build_run_record(row: AnyRow) -> RunRecord:
    """`row` has the columns of `SELECT_RECORDS`."""
    fields = structs.asdict(decode_stored_run(row).build_record())
    return RunRecord(**fields, label=row.label, request=row.request, answer=row.answer)
