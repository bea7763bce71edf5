"""Revised and withdrawn runs, labels and evaluators' findings, on both databases."""

from msgspec import structs

from collector.records import RunWithdrawn, StrayError
from exporters.triage.store import assessments, tasks
from tests.exporters.triage.traces import Trace, build_failing_trace, build_finding, build_healthy_trace


def get_totals(triage):
    """Return the failed runs by three reports, the errors, and the model calls."""
    report = triage.get("/errors")
    failed_counts = {
        triage.get("/failures")["totals"]["failed_traces"],
        len(triage.list_items("/runs", status="failed")),
        sum(agent["failed"] for agent in triage.get("/agents")["items"]),
    }
    return *failed_counts, report["total_errors"], sum(model["calls"] for model in report["by_model"])


def build_busy_trace():
    trace = Trace()
    for _ in range(11):
        trace.add_model_call()
    return trace


def test_highest_revision_decides_runs_errors_and_calls_in_any_order(triage):
    trace = build_busy_trace()
    first = trace.build_closed_event()
    trace.add_model_call(error="429")
    second = trace.build_closed_event(revision=2)
    # The failed call turns out to belong to another run, so the latest revision is the smallest.
    third = structs.replace(first, run=structs.replace(first.run, revision=3))

    for event, expected in ((first, (0, 0, 11)), (second, (1, 1, 12)), (first, (1, 1, 12)), (third, (0, 0, 11))):
        triage.store_batches(event)
        assert get_totals(triage) == expected
    triage.store_batches(first, second, third, second)

    assert get_totals(triage) == (0, 0, 11)
    assert [run["revision"] for run in triage.list_items("/runs")] == [3]
    assert [agent["runs"] for agent in triage.get("/agents")["items"]] == [1]


def test_withdrawn_run_is_removed_from_every_count(triage):
    trace = build_busy_trace()
    trace.add_model_call(error="429")
    withdrawal = RunWithdrawn(trace.id, trace.root)

    triage.store_batches(trace, withdrawal)
    assert (get_totals(triage), triage.get("/agents")["items"]) == ((0, 0, 0), [])

    triage.store_batches(trace.build_closed_event(), withdrawal, StrayError(trace.id, "shop", None, trace.errors[0]))
    assert get_totals(triage) == (0, 1, 0)


def test_retraction_deletes_a_stray_error_but_not_a_runs_error(triage):
    trace = build_failing_trace()
    server_error = structs.replace(trace.errors[0], span_id="f" * 16, tool=None)
    strays = [StrayError(trace.id, "shop", "prod", error) for error in (server_error, trace.errors[0])]
    triage.store_batches(*strays)
    assert triage.get("/errors")["total_errors"] == 2

    triage.store_batches(trace, *(structs.replace(stray, retracted=True) for stray in strays))

    assert [(group["tool"], group["count"]) for group in triage.get("/errors")["groups"]] == [("refund", 1)]


def test_suspect_and_declared_failures_are_listed_as_failed(triage):
    suspect, declared = build_healthy_trace(verdict="suspect", status="failed"), build_healthy_trace(status="failed")
    triage.store_batches(suspect, declared, build_healthy_trace())

    assert get_totals(triage)[0] == 2
    assert [run["trace_id"] for run in triage.list_items("/runs", verdict="suspect")] == [suspect.id]


def test_label_decides_the_status_is_audited_and_survives_revisions(triage):
    trace = build_failing_trace()
    triage.store_batches(trace)
    path = f"/runs/{trace.id}/label"

    for _ in range(2):
        (run,) = triage.with_role("operator").put(path, label="succeeded")["runs"]
    assert (run["label"], run["status"], run["verdict"]) == ("succeeded", "success", "unrecovered")
    triage.store_batches(trace.build_closed_event(run_id="e" * 16, replaces=[trace.root], revision=2, verdict="failed"))
    assert [(run["status"], run["revision"]) for run in triage.list_items("/runs", label="succeeded")] == [
        ("success", 2)
    ]
    assert get_totals(triage)[0] == 0

    triage.put(path, label=None)
    assert get_totals(triage)[0] == 1
    entries = triage.list_items("/audit", action="run.label")
    assert [(entry["actor"], entry["target"], entry["before"], entry["after"]) for entry in entries] == [
        ("admin", trace.id, "succeeded", None),
        ("operator", trace.id, None, "succeeded"),
    ]
    assert triage.send_request("PUT", f"/runs/{'0' * 32}/label", {"label": "failed"}).status == 404


def test_evaluator_finding_makes_the_run_suspect_once(triage):
    trace = build_healthy_trace()
    triage.store_batches(trace)
    finding = build_finding("a", trace_id=trace.id, run_id=trace.root, detector="judge").finding

    for _ in range(2):
        with triage.database.begin_write() as connection:
            assessments.save_evaluator_finding(connection, finding, "The refund was not made.")
    triage.store_batches(trace.build_closed_event(revision=2))

    (run,) = triage.list_items("/runs", detector="judge")
    assert (run["verdict"], run["status"], len(run["findings"])) == ("suspect", "failed", 1)
    assert (get_totals(triage)[0], triage.get("/incidents/1")["findings"][0]["reason"]) == (
        1,
        "The refund was not made.",
    )
    assert triage.put(f"/runs/{trace.id}/label", label="succeeded")["runs"][0]["status"] == "success"


def test_task_is_leased_and_a_revision_enqueues_it_again(triage, monkeypatch):
    monkeypatch.setattr(tasks, "INITIAL_DELAY_MS", 0)
    trace = build_healthy_trace()

    def claim_tasks():
        with triage.database.begin_write() as connection:
            return tasks.claim_tasks(connection, "judge", limit=5, lease_ms=3_600_000)

    triage.store_batches(trace, trace, task_names=["judge"])
    outdated = claim_tasks()
    assert ([task.attempts for task in outdated], claim_tasks()) == ([1], [])

    triage.store_batches(trace.build_closed_event(revision=2), task_names=["judge"])
    with triage.database.begin_write() as connection:
        tasks.complete_tasks(connection, outdated)
    current = claim_tasks()
    with triage.database.begin_write() as connection:
        tasks.postpone_tasks(connection, current, delay_ms=0)

    assert [(task.run.event.run.revision, task.attempts) for task in claim_tasks()] == [(2, 2)]
