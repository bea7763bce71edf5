"""The console's pages in a real browser."""

import re
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import quote

from playwright.sync_api import expect

from tests.exporters.triage.console.navigation import get_button, get_card, open_path
from tests.exporters.triage.traces import (
    DAY,
    HOUR,
    Trace,
    build_failing_trace,
    build_finding,
    build_healthy_trace,
    build_stray_error,
    format_time_ago,
)

SECTIONS = ["failures", "errors", "findings", "incidents", "agents", "conversations", "runs", "spans", "mutes", "audit"]
MARKUP = "<img src=x onerror=alert(1)><b>&amp;</b>"


def get_rows(page, card=None):
    scope = get_card(page, card) if card else page
    return scope.locator("tbody tr:has(.row-link)")


def click_button(scope, name):
    get_button(scope, name).click()


def test_operator_goes_from_error_group_to_resolved_incident(open_console, sqlite_triage):
    sqlite_triage.store_batches(
        build_healthy_trace(),
        build_failing_trace(),
        build_failing_trace(),
        build_failing_trace("news", error="feed is gone"),
    )
    page = open_console(sqlite_triage.with_role(None))

    page.get_by_label("Token").fill("wrong")
    click_button(page, "Sign in")
    expect(page.get_by_role("alert")).to_contain_text("not valid")
    expect(page.get_by_role("navigation")).to_have_count(0)
    page.get_by_label("Token").fill("operator-token")
    click_button(page, "Sign in")

    page.get_by_role("link", name="Errors", exact=True).click()
    get_rows(page, "2 groups").filter(has_text="card declined").click()
    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("execute_tool refund")
    first_section = page.get_by_label("Span details").locator("section").first
    expect(first_section.get_by_role("heading")).to_have_text("ValueError")
    expect(first_section.get_by_label("Traceback")).to_contain_text('File "tools.py"')

    page.get_by_role("link", name="refund failed once").click()
    expect(page.get_by_role("link", name="Jump to span")).to_be_visible()
    page.get_by_role("link", name="Incident 1").click()
    click_button(page, "Acknowledge")
    expect(page.get_by_text("acknowledged it")).to_be_visible()
    page.get_by_label("Add a note").fill("Asking the bank")
    click_button(page, "Add note")
    expect(page.locator("blockquote")).to_have_text("Asking the bank")
    expect(page.get_by_label("Add a note")).to_be_empty()
    click_button(page.locator(".page-header"), "Resolve")
    page.get_by_role("dialog").get_by_role("textbox").fill("The bank is back")
    click_button(page.get_by_role("dialog"), "Resolve")
    expect(page.locator(".page-header").get_by_role("button", name="Reopen")).to_be_visible()

    incident = sqlite_triage.get("/incidents/1")
    assert [(event["actor"], event["action"], event["note"]) for event in incident["events"][:3]] == [
        ("operator", "incident.resolve", "The bank is back"),
        ("operator", "incident.note", "Asking the bank"),
        ("operator", "incident.acknowledge", None),
    ]
    assert [finding["status"] for finding in incident["findings"]] == ["resolved"] * 2


def test_markup_is_rendered_as_text_on_every_page(open_console, sqlite_triage):
    names = dict.fromkeys(["environment", "failure_reason", "conversation_id", "user_id", "service_version"], MARKUP)
    trace = Trace(MARKUP, slow=True, **names)
    trace.add_exchange(MARKUP, MARKUP)
    trace.add_model_call(MARKUP, error=MARKUP)
    trace.add_retry_chain(MARKUP, MARKUP)
    failed = trace.add_tool_call(MARKUP, {MARKUP: MARKUP}, error=MARKUP)
    finding = trace.add_finding(
        title=MARKUP, tool=MARKUP, detector=MARKUP, evidence={"span_ids": [failed], "x": MARKUP}
    )
    sqlite_triage.store_batches(trace)
    sqlite_triage.post("/incidents/1/notes", note=MARKUP)
    sqlite_triage.patch("/incidents/1", owner=MARKUP)
    sqlite_triage.post("/changes", kind="deploy", title=MARKUP)
    sqlite_triage.post("/mutes", agent=MARKUP, reason=MARKUP)
    page = open_console(sqlite_triage)

    paths = [*SECTIONS, "failures?show=retries", "failures?show=slow_requests", "findings?group=tool", "incidents/1"]
    paths += [f"conversations/{quote(MARKUP, safe='')}", f"runs?q={quote(MARKUP)}", f"trace/{trace.id}"]
    for path in [*paths, f"findings/{finding}", f"trace/{trace.id}?span={failed}"]:
        open_path(page, path)
        expect(page.locator("main")).to_contain_text(MARKUP)
        if "?span=" in path:
            expect(page.locator(".attributes dd", has_text=MARKUP)).to_have_count(2)
        expect(page.locator("main img")).to_have_count(0)


def test_sign_in_link_removes_token_from_url_and_sign_out_clears_it(open_console, sqlite_triage):
    page = open_console(sqlite_triage)
    assert "token" not in page.url

    click_button(page, "Sign out")

    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()
    assert page.evaluate("localStorage.length") == 0


def test_cross_origin_reads_and_writes_are_rejected(open_console, sqlite_triage, tmp_path):
    sqlite_triage.store_batches(build_failing_trace())
    page = open_console(sqlite_triage).context.new_page()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as other_site:
        Thread(target=other_site.serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{other_site.server_port}/")
        other_site.shutdown()

    read = "(url) => fetch(url, {credentials: 'include'}).then(() => 'read', () => 'blocked')"
    assert page.evaluate(read, f"{sqlite_triage.url}/runs") == "blocked"
    page.set_content(
        f'<form method="post" action="{sqlite_triage.url}/incidents/1/resolve"><button>Send</button></form>'
    )
    with page.expect_response("**/resolve") as sent:
        click_button(page, "Send")

    assert (sent.value.status, sqlite_triage.get("/incidents/1")["status"]) == (401, "open")


def test_empty_pages_show_a_hint_and_refresh_automatically(open_console, sqlite_triage):
    page = open_console(sqlite_triage)
    for path in SECTIONS:
        open_path(page, path)
        expect(page.locator(".empty p")).not_to_be_empty()
    open_path(page, "runs")
    expect(page.locator(".empty")).to_contain_text("OTEL_EXPORTER_OTLP_ENDPOINT")

    guessed = Trace(guess=True)
    guessed.add_retry_chain("fetch", "timed out")
    sqlite_triage.store_batches(guessed)

    expect(get_rows(page)).to_contain_text(["recovered?"])


def test_viewer_role_has_no_write_controls(open_console, sqlite_triage):
    sqlite_triage.store_batches(build_failing_trace())
    page = open_console(sqlite_triage.with_role("viewer"), "incidents/1")

    expect(page.get_by_role("heading", level=1)).to_contain_text("faulty_tool in support")
    expect(page.get_by_role("button", name=re.compile("Acknowledge|Resolve|Dismiss|Assign|Add note"))).to_have_count(0)
    expect(page.get_by_role("link", name="Audit log")).to_have_count(0)


def test_errors_filters_are_stored_in_the_url(open_console, sqlite_triage):
    limited = build_stray_error("slow down", error_class="rate_limit", agent="news")
    sqlite_triage.store_batches(
        build_stray_error("chronic", age=10 * DAY), build_stray_error("chronic"), build_stray_error("fresh"), limited
    )
    sqlite_triage.post("/changes", kind="deploy", title="v2", time=format_time_ago(HOUR))
    page = open_console(sqlite_triage, "errors")
    expect(get_rows(page)).to_have_count(3)
    expect(page.locator(".heatmap td.hot")).to_have_text("1")
    series = page.evaluate("Object.values(Chart.instances)[0].data.datasets.map((item) => item.label)")
    assert series == ["Tool error", "Rate limit"]

    expect(page.locator(".marker")).to_have_text("v2")
    click_button(page, "Hide changes")
    expect(page.get_by_role("button", name="Show changes")).to_be_visible()
    expect(page.locator(".marker")).to_have_count(0)

    page.get_by_label("Only new").check()
    expect(get_rows(page)).to_have_count(2)
    page.get_by_label("Agent", exact=True).select_option("support")
    expect(get_rows(page)).to_have_count(1)
    page.reload()
    expect(get_rows(page)).to_have_text([re.compile("fresh")])
    page.go_back()
    expect(get_rows(page)).to_have_count(2)


def test_findings_filter_group_expand_and_dismiss(open_console, sqlite_triage):
    trace = build_failing_trace()
    sqlite_triage.store_batches(trace, build_finding("a"), build_finding("b", tool="lookup"))
    page = open_console(sqlite_triage, "findings")
    finding_rows = get_rows(page, "Findings")

    page.get_by_role("group", name="Group by").get_by_role("link", name="Detector").click()
    expect(page.locator("tr.heading b")).to_have_text(["Stuck loop", "Faulty tool"])
    page.locator(".tile", has_text="Stuck loop").click()
    expect(finding_rows).to_have_count(2)
    get_rows(page, "Tool impact").filter(has_text="lookup").click()
    expect(finding_rows).to_have_count(1)
    click_button(finding_rows, "Dismiss")
    expect(finding_rows).to_contain_class("removed")
    click_button(page, "Show updates")
    page.get_by_role("link", name="Clear filters").click()
    finding_rows.filter(has_text="refund failed once").get_by_role("button", expanded=False).click()
    page.get_by_role("link", name="Jump to span").click()

    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("execute_tool refund")
    assert sqlite_triage.get("/findings/b")["status"] == "dismissed"


def test_incidents_views_columns_and_bulk_actions(open_console, sqlite_triage):
    sqlite_triage.store_batches(build_finding(), build_finding(agent="news", severity="low"))
    page = open_console(sqlite_triage, "incidents")
    dialog, bulk = page.get_by_role("dialog"), page.get_by_role("toolbar")

    click_button(page, "New incident")
    dialog.get_by_label("Title").fill("Checkout is down")
    dialog.get_by_label("Severity").select_option("critical")
    dialog.get_by_label("First note").fill("Seen by a customer")
    click_button(dialog, "Open incident")
    expect(page.locator("blockquote")).to_have_text("Seen by a customer")

    page.keyboard.type("gi")
    page.get_by_role("link", name="Unowned critical").click()
    expect(get_rows(page)).to_have_count(2)
    page.get_by_label("Select all").check()
    click_button(bulk, "Assign")
    click_button(dialog, "Assign")
    expect(get_rows(page)).to_contain_class(["removed"] * 2)
    click_button(page, "Show updates")
    expect(get_rows(page)).to_have_count(0)
    page.get_by_role("link", name="Mine").click()
    expect(get_rows(page)).to_have_count(2)
    page.get_by_label("Select all").check()
    click_button(bulk, "Acknowledge")
    expect(get_rows(page)).to_contain_text(["Acknowledged"] * 2)
    click_button(get_rows(page).first, "Unassign")
    click_button(page, "Show updates")
    expect(get_rows(page)).to_have_count(1)

    click_button(page, "Columns")
    dialog.get_by_label("Detector").check()
    click_button(dialog, "Apply")
    expect(page.get_by_role("columnheader", name="Detector")).to_be_visible()
    click_button(page, "Copy link")
    expect(page.locator(".toast")).to_contain_text("copied")
    assert re.search(r"#/incidents\?view=mine&columns=.*detector", page.evaluate("navigator.clipboard.readText()"))
    assert [(item["status"], item["owner"]) for item in sqlite_triage.list_items("/incidents")] == [
        ("acknowledged", None),
        ("open", None),
        ("acknowledged", "admin"),
    ]


def test_spans_are_searched_and_opened_by_keyboard(open_console, sqlite_triage):
    sqlite_triage.store_batches(build_failing_trace(), build_healthy_trace())
    page = open_console(sqlite_triage, "spans")
    expect(get_rows(page)).to_have_count(6)

    page.get_by_label("Attribute").fill("gen_ai.tool.name = refund")
    page.keyboard.press("Enter")
    expect(get_rows(page)).to_have_count(1)
    page.keyboard.press("Tab")
    page.keyboard.press("j")
    page.keyboard.press("Enter")

    expect(page.get_by_role("treeitem", selected=True)).to_contain_text("execute_tool refund")


def test_click_outside_the_open_menu_closes_it_and_does_not_reach_the_page(open_console, sqlite_triage):
    sqlite_triage.store_batches(build_failing_trace())
    page = open_console(sqlite_triage, "runs")
    page.set_viewport_size({"width": 390, "height": 800})
    row = page.locator(".stacked tbody tr").bounding_box()
    click_button(page, "Menu")
    expect(page.get_by_role("navigation")).to_be_visible()

    page.mouse.click(300, row["y"] + row["height"] / 2)

    expect(page.get_by_role("navigation")).to_be_hidden()
    assert page.url.endswith("#/runs")


def test_theme_follows_system_preference_until_overridden(open_console, sqlite_triage):
    page = open_console(sqlite_triage, color_scheme="dark")
    expect(page.locator("html")).to_have_css("color-scheme", "dark")

    click_button(page, "Switch between light and dark")
    page.reload()

    expect(page.get_by_role("navigation")).to_be_visible()
    expect(page.locator("html")).to_have_css("color-scheme", "light")
