// Renders the current page and refreshes it by polling, without moving what the user is reading.
//
// A page is {title, load(view), render(data, view)}. `view.state` persists while the path is unchanged, so that expanded
// rows and draft notes survive a refresh.
import { createElement, updateChildren } from "./dom.js";
import { getRoute } from "./router.js";
import { main, showConnectionStatus, showPendingRows } from "./shell.js";
import { StableLists } from "./stable-rows.js";
import { enterHistoryEntry } from "./view-history.js";
import { destroyDetachedCharts } from "./widgets/charts.js";
import { renderEmptyState } from "./widgets/layout.js";

const REFRESH_INTERVAL_MS = 3000;
const INTERVAL_TO_LOAD_TIME_RATIO = 10; // A page that loads slowly polls less often.
const MAX_REFRESH_INTERVAL_MS = 30_000;
const STALLED_LOAD_MS = 5000;

let currentView, renderedView, refreshTimer, stallTimer;
let latestRequestId = 0;

export function showPage(page) {
  const { path, id, params } = getRoute();
  if (renderedView && renderedView === currentView) {
    renderedView.position = { top: main.scrollTop, focusKey: document.activeElement.dataset.key };
  }
  const state = currentView?.path === path ? currentView.state : {};
  currentView = enterHistoryEntry(() => ({ page, path, id, state, lists: new StableLists() }));
  currentView.params = params;
  document.title = `${page.title} · spantriage`;
  showPendingRows(null);
  main.ariaBusy = currentView.data ? null : "true";
  if (currentView.data) renderPage();
  refreshPage();
}

export function renderPage() {
  const view = currentView;
  if (!view?.data && !view?.error) return;
  const previousView = renderedView;
  renderedView = view;
  if (previousView?.path !== view.path) main.replaceChildren();
  updateChildren(main, view.data ? view.page.render(view.data, view) : renderLoadError(view.error));
  destroyDetachedCharts();
  showPendingRows(view.lists.describePendingRows(), acceptPendingRows);
  if (previousView !== view) restorePosition(view, previousView);
}

function restorePosition({ path, params, position }, previousView) {
  const isSamePage = previousView?.path === path && previousView.params.cursor === params.cursor;
  if (isSamePage && !position) return;
  main.scrollTop = position?.top ?? 0;
  const selector = position?.focusKey ? `[data-key="${CSS.escape(position.focusKey)}"]` : "[data-autofocus]";
  // The user may have started to type in the search box while the page was loading.
  if (!document.activeElement.matches(".search input")) {
    (main.querySelector(selector) ?? main).focus({ preventScroll: true });
  }
}

/** See `StableLists.reconcile`. `name` is unique within the page. */
export const stabilizeRows = (name, rows, options) => currentView.lists.reconcile(name, rows, options);

function acceptPendingRows() {
  const previousRows = new Set(main.querySelectorAll("[data-key]"));
  currentView.lists.reset();
  renderPage();
  const newRows = [...main.querySelectorAll(":is(tr, li)[data-key]")].filter((row) => !previousRows.has(row));
  newRows[0]?.scrollIntoView({ block: "nearest" });
  for (const row of newRows) row.animate({ backgroundColor: "var(--highlight)", offset: 0 }, 2000);
}

/** Load and render the page. With `resetRows`, rows are added and removed at once. */
export async function refreshPage({ resetRows = false } = {}) {
  const [view, requestId, startTime] = [currentView, ++latestRequestId, performance.now()];
  [refreshTimer, stallTimer].forEach(clearTimeout);
  view.mustResetRows ||= resetRows;
  if (document.hidden && view.data) return showConnectionStatus("paused", "Paused");
  stallTimer = setTimeout(
    showConnectionStatus,
    STALLED_LOAD_MS,
    "lost",
    "Not updating",
    "The sidecar is slow to respond.",
  );
  const result = await view.page.load(view).then(
    (data) => ({ data, error: null }),
    (error) => ({ error }),
  );
  if (requestId !== latestRequestId) return;
  clearTimeout(stallTimer);
  const interval = Math.max(REFRESH_INTERVAL_MS, INTERVAL_TO_LOAD_TIME_RATIO * (performance.now() - startTime));
  refreshTimer = setTimeout(refreshPage, Math.min(interval, MAX_REFRESH_INTERVAL_MS));
  Object.assign(view, result);
  if (view.mustResetRows && !view.error) {
    view.lists.reset();
    view.mustResetRows = false;
  }
  main.ariaBusy = null;
  showConnectionStatus(...describeConnection(view));
  renderPage();
}

function describeConnection({ page, params, data, error }) {
  if (error) return ["lost", "Not updating", data && error.message];
  if (params.cursor) return ["paused", "Older page"];
  return page.shortcut && Date.parse(params.to) < Date.now() ? ["paused", "Past range"] : ["live", "Live"];
}

function renderLoadError(error) {
  const isNotFound = error.status === 404;
  const hint = isNotFound ? "It may not have arrived yet, or its retention period has expired." : error.message;
  const backLink = createElement("a.button", { href: "#/failures" }, "Go to Failures");
  return createElement(
    "section.card",
    renderEmptyState(isNotFound ? error.message : "This page cannot be shown", hint, backLink),
  );
}
