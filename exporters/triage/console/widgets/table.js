// Tables with clickable rows that keep their position, and pagination links.
import { createElement } from "../dom.js";
import { stabilizeRows } from "../live.js";
import { getRoute, buildFilterHref } from "../router.js";
import { main } from "../shell.js";

const MIN_COLUMN_WIDTH = 104;
const MAX_UNSTACKED_COLUMNS = 4;

/**
 * Render the list `name` through `stabilizeRows`, or `empty` if it has no rows. `noun` names its new rows in the count.
 * `next` is the next page's cursor. For the other options, see `renderRows`.
 */
export function renderTable(name, columns, latestRows, { getKey = getRowId, noun, next, empty, ...options } = {}) {
  const list = stabilizeRows(name, latestRows, { getKey, noun, next });
  return [
    list.rows.length ? renderRows(columns, list, { getKey, ...options }) : empty,
    next !== undefined && renderPager(list.next, options.nextLabel),
  ];
}

export const getRowId = (row) => row.id;

/**
 * A column is {title, renderCell(row), class}. A click anywhere in a row follows its `renderRowLink` link.
 * `before` and `after` can insert a full-width row next to a row, such as a group heading or an expanded detail.
 * If the columns do not fit, each row's cells wrap.
 */
export function renderRows(allColumns, { rows, removedKeys }, { getKey = getRowId, before, after } = {}) {
  const columns = allColumns.filter(Boolean);
  const head = createElement(
    "tr",
    columns.map((column) => createElement("th", { scope: "col", class: column.class }, column.title)),
  );
  const renderFullWidthRow = (content, kind, key) =>
    content &&
    createElement(`tr.${kind}`, { key: `${kind} ${key}` }, createElement("td", { colspan: columns.length }, content));
  const renderCell = (column, row) =>
    createElement(
      "td",
      { class: column.class, "data-title": typeof column.title === "string" && column.title },
      column.renderCell(row),
    );
  const body = rows.map((row, index) => {
    const key = getKey(row);
    const removal = removedKeys.has(key) && { class: "removed", title: "No longer in this list" };
    return [
      renderFullWidthRow(before?.(row, index, rows), "heading", key),
      createElement(
        "tr",
        { key, onclick: followRowLink, ...removal },
        columns.map((column) => renderCell(column, row)),
      ),
      renderFullWidthRow(after?.(row), "detail", key),
    ];
  });
  const isStacked = columns.length > Math.max(MAX_UNSTACKED_COLUMNS, main.offsetWidth / MIN_COLUMN_WIDTH);
  return createElement(
    ".table-frame",
    { class: isStacked && "stacked" },
    createElement("table", createElement("thead", head), createElement("tbody", body)),
  );
}

export const renderRowLink = (href, content) => createElement("a.row-link", { href, key: href }, content);

function followRowLink(event) {
  if (event.target.closest("a, button, input, label") || !getSelection().isCollapsed) return;
  const link = event.currentTarget.querySelector(".row-link");
  link?.focus({ preventScroll: true });
  link?.click();
}

export function renderPager(next, nextLabel = "Older") {
  const currentCursor = getRoute().params.cursor;
  if (!next && !currentCursor) return null;
  return createElement(
    "footer.pager",
    currentCursor && createElement("a.button", { href: buildFilterHref({}) }, "First page"),
    next && createElement("a.button", { href: buildFilterHref({ cursor: next }), key: "next-page" }, nextLabel),
  );
}
