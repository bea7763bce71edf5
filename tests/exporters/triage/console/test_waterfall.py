"""The Trace page in a real browser."""

import re

from playwright.sync_api import expect

from tests.exporters.triage.console.navigation import refresh_page
from tests.exporters.triage.traces import Trace


def test_retry_chain_is_one_row_and_failed_path_is_highlighted(open_console, sqlite_triage):
    trace = Trace()
    trace.add_model_call()
    trace.add_retry_chain("fetch", "timed out")
    trace.add_tool_call("refund", error="declined", parent=trace.add_span("plan"))
    trace.add_finding(trace.add_tool_call("search"))
    sqlite_triage.store_batches(trace)
    page = open_console(sqlite_triage, f"trace/{trace.id}")
    rows, selected = page.get_by_role("treeitem"), page.get_by_role("treeitem", selected=True)

    expect(rows).to_contain_text(["invoke_agent", "chat", "fetch · 3 attempts", "plan", "refund", "stuck loop"])
    expect(rows).to_have_count(6)
    expect(page.locator(".on-failed-path")).to_contain_text(["invoke_agent", "fetch", "plan", "refund"])
    expect(page.locator(".on-failed-path")).to_have_count(4)
    expect(selected).to_contain_text("refund")

    rows.nth(2).click()
    expect(rows).to_have_count(9)
    page.keyboard.press("ArrowLeft")
    expect(rows).to_have_count(6)

    for keys, row in [("]e", "#1"), ("]e", "#2"), ("]e", "refund"), ("[e", "#2"), ("]l", "chat gpt-4o")]:
        page.keyboard.type(keys)
        expect(selected).to_contain_text(row)
    facts = page.get_by_label("Span details").locator("section").first.locator("dd")
    expect(facts).to_have_text(["openai", "gpt-4o", "gpt-4o-2024-08-06", "1,200", "80", "$0.0038"])
    page.reload()
    expect(selected).to_contain_text("chat gpt-4o")


def test_only_visible_rows_of_10_000_spans_are_rendered(open_console, sqlite_triage):
    trace = Trace()
    for number in range(1, 10_000):
        trace.add_tool_call(f"tool_{number}", error="declined" if number == 7000 else None)
    sqlite_triage.store_batches(trace)
    page = open_console(sqlite_triage, f"trace/{trace.id}")
    selected = page.get_by_role("treeitem", selected=True)

    expect(selected).to_contain_text("tool_7000")
    expect(selected).to_be_in_viewport()
    page.keyboard.press("End")
    expect(selected).to_contain_text("tool_9999")
    expect(selected).to_be_in_viewport()
    assert page.get_by_role("treeitem").count() < 60


def test_cyclic_orphaned_and_deeply_nested_spans_are_rendered(open_console, sqlite_triage):
    trace = Trace()
    first = trace.add_span("first of a cycle")
    trace.spans[1].parent_span_id = bytes.fromhex(trace.add_span("second of a cycle", parent=first))
    parent = trace.add_span("orphan", parent="f" * 16)
    trace.spans[-1].start_time_unix_nano = 0
    for depth in range(5000):
        parent = trace.add_span(f"depth {depth}", parent=parent)
    sqlite_triage.store_batches(trace)
    page = open_console(sqlite_triage, f"trace/{trace.id}?span={parent}")

    expect(page.get_by_role("treeitem", selected=True)).to_have_attribute("aria-level", "5001")
    expect(page.get_by_role("treeitem").filter(has_text=re.compile("of a cycle"))).to_have_count(2)


def test_refresh_of_open_trace_preserves_selection_and_focus(open_console, sqlite_triage):
    trace = Trace()
    trace.add_model_call()
    sqlite_triage.store_batches(trace)
    page = open_console(sqlite_triage, f"trace/{trace.id}")
    page.get_by_role("treeitem").nth(1).click()

    trace.add_tool_call("refund", error="declined")
    sqlite_triage.store_batches(trace)
    refresh_page(page)

    expect(page.get_by_role("treeitem")).to_have_count(3)
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("chat")
    expect(page.get_by_role("tree")).to_be_focused()


def test_an_unsupported_language_is_not_listed_as_uncaptured(open_console, sqlite_triage):
    trace = Trace(blind=["tokens", "language"])
    sqlite_triage.store_batches(trace)

    page = open_console(sqlite_triage, f"trace/{trace.id}")

    expect(page.locator(".summaries .muted")).to_have_text(
        ["Not captured: tokens", "The answer's language is not supported"]
    )
