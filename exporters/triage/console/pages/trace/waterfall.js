// A virtualized waterfall: only visible rows are in the DOM, so scrolling cost is independent of the span count.
import { createElement, updateChildren } from "../../dom.js";
import { HOUR, MINUTE, formatDuration, formatIdentifier } from "../../format.js";
import { renderBadge } from "../../widgets/badges.js";
import { renderIcon } from "../../widgets/icons.js";
import { hasFailed, listVisibleNodes } from "./tree.js";

const ROW_HEIGHT = 30;
const OVERSCAN_ROWS = 8;
const MAX_INDENT_DEPTH = 14;
const MAX_SEGMENTS = 200;
const MAX_TICKS = 5;

/** Return the smallest round interval, in microseconds, that is at least `micros`. */
function getTickInterval(micros) {
  const unit = [HOUR, MINUTE].map((ms) => ms * 1000).find((item) => micros > item * 0.8) ?? 1;
  const power = unit * 10 ** Math.floor(Math.log10(micros / unit));
  return [1, 2, 5, 10].map((factor) => factor * power).find((step) => step >= micros);
}

export class Waterfall {
  #toggledIds = new Set(); // Nodes not in their default state (chains collapsed, other nodes expanded).
  #rows = [];
  #scrollTop = 0;

  constructor(onSelect) {
    this.onSelect = onSelect;
    this.axis = createElement(".axis");
    this.sheet = createElement(".sheet");
    this.scroller = createElement(
      ".scroller",
      {
        role: "tree",
        tabindex: "0",
        key: "waterfall",
        "aria-label": "Spans",
        "data-autofocus": true,
        onscroll: () => {
          this.#scrollTop = this.scroller.scrollTop;
          this.#renderRows();
        },
        onkeydown: (event) => this.#handleKeyDown(event),
      },
      this.sheet,
    );
    this.element = createElement(
      ".waterfall",
      createElement(".ruler", createElement("span", "Span"), this.axis, createElement("span")),
      this.scroller,
    );
    new ResizeObserver(() => this.#renderRows()).observe(this.scroller);
  }

  /** The element must be attached to the document, so that it has a height. */
  showTree(tree) {
    this.tree = tree;
    this.selected = tree.nodes.get(this.selected?.id);
    const step = getTickInterval(tree.length / MAX_TICKS);
    // A label needs half a step of room before the axis ends.
    const ticks = Array.from({ length: Math.round(tree.length / step) }, (_, index) => index * step);
    updateChildren(
      this.axis,
      ticks.map((micros) => createElement("span", micros ? formatDuration(micros / 1000) : "0")),
    );
    this.element.style.setProperty("--step", `${(100 * step) / tree.length}%`);
    this.#updateLayout();
    // Detaching an element resets its scroll position.
    if (!this.scroller.scrollTop) this.scroller.scrollTop = this.#scrollTop;
  }

  selectNode(node) {
    if (!node) return;
    this.selected = node;
    for (let ancestor = node.parent; ancestor; ancestor = ancestor.parent) this.#setOpen(ancestor, true);
    this.#updateLayout();
    const top = this.#rows.indexOf(node) * ROW_HEIGHT;
    const { scrollTop, clientHeight } = this.scroller;
    if (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)
      this.scroller.scrollTop = top - clientHeight / 2;
    this.#scrollTop = this.scroller.scrollTop;
    this.#renderRows();
    this.onSelect(node);
  }

  /** Select the next or the previous node that matches `predicate`, wrapping around at either end. */
  selectAdjacentNode(predicate, direction) {
    const candidates = this.tree.ordered.filter(predicate);
    const from = this.selected?.index ?? -1;
    const searchOrder = direction > 0 ? candidates : candidates.toReversed();
    this.selectNode(searchOrder.find((node) => (node.index - from) * direction > 0) ?? searchOrder[0]);
  }

  #isOpen = (node) => this.#toggledIds.has(node.id) === Boolean(node.chain);

  #setOpen(node, open) {
    if (open === Boolean(node.chain)) this.#toggledIds.add(node.id);
    else this.#toggledIds.delete(node.id);
  }

  #updateLayout() {
    this.#rows = listVisibleNodes(this.tree.roots, this.#isOpen);
    this.sheet.style.height = `${this.#rows.length * ROW_HEIGHT}px`;
    this.#renderRows();
  }

  #renderRows() {
    const first = Math.max(Math.floor(this.#scrollTop / ROW_HEIGHT) - OVERSCAN_ROWS, 0);
    const visibleRows = this.#rows.slice(
      first,
      first + Math.ceil(this.scroller.clientHeight / ROW_HEIGHT) + 2 * OVERSCAN_ROWS,
    );
    updateChildren(
      this.sheet,
      visibleRows.map((node, offset) => this.#renderRow(node, first + offset)),
    );
    if (this.selected) this.scroller.setAttribute("aria-activedescendant", `span-${this.selected.id}`);
  }

  #renderRow(node, rowIndex) {
    const { span, chain } = node;
    const expandable = node.children.length > 0;
    const onclick = (event) => {
      if (expandable && (chain || event.target.closest(".twist"))) this.#setOpen(node, !this.#isOpen(node));
      this.selectNode(node);
    };
    const properties = {
      id: `span-${node.id}`,
      key: node.id,
      role: "treeitem",
      class: [hasFailed(node) && "failed", node.onFailedPath && "on-failed-path"].filter(Boolean).join(" "),
      style: { top: `${rowIndex * ROW_HEIGHT}px`, "--depth": Math.min(node.depth, MAX_INDENT_DEPTH) },
      "aria-level": node.depth + 1,
      "aria-selected": String(node === this.selected),
      "aria-expanded": expandable && String(this.#isOpen(node)),
      onclick,
    };
    const name = chain ? `${chain.name} · ${chain.attempts.length} attempts` : span.name;
    const label = createElement(
      ".label",
      createElement("span.twist", expandable && renderIcon("chevron")),
      renderIcon(chain ? "chain" : span.kind),
      node.attempt && createElement("small", `#${node.attempt}`),
      createElement("span.clip", { title: name }, name),
      chain?.outcome && renderBadge(chain.outcome),
      hasFailed(node) &&
        span.error.origin !== false &&
        renderBadge("error", formatIdentifier(span.error.class).toLowerCase()),
      !hasFailed(node) && node.evidenceOf && renderBadge("warning", formatIdentifier(node.evidenceOf).toLowerCase()),
    );
    const segments = chain ? chain.attempts.slice(-MAX_SEGMENTS) : [node];
    const track = createElement(
      ".track",
      chain && this.#renderBar(node, "link"),
      segments.map((item) => this.#renderBar(item)),
    );
    return createElement(
      ".span-row",
      properties,
      label,
      track,
      createElement("span.length", formatDuration((node.end - node.start) / 1000)),
    );
  }

  #renderBar(node, kind = hasFailed(node) ? "failed" : node.span.kind) {
    const toPercentage = (micros) => `${Math.min(Math.max(micros / this.tree.length, 0), 1) * 100}%`;
    const style = { left: toPercentage(node.start - this.tree.start), width: toPercentage(node.end - node.start) };
    return createElement("span.bar", { class: kind, style });
  }

  #handleKeyDown(event) {
    const node = this.selected;
    if (!node || event.metaKey || event.ctrlKey || event.altKey) return;
    const getRowAtOffset = (offset) =>
      this.#rows[Math.max(Math.min(this.#rows.indexOf(node) + offset, this.#rows.length - 1), 0)];
    const open = node.children.length > 0 && this.#isOpen(node);
    const toggleNode = () => (this.#setOpen(node, !open), node);
    const rowsPerPage = Math.floor(this.scroller.clientHeight / ROW_HEIGHT);
    const getTarget = {
      ArrowDown: () => getRowAtOffset(1),
      ArrowUp: () => getRowAtOffset(-1),
      j: () => getRowAtOffset(1),
      k: () => getRowAtOffset(-1),
      PageDown: () => getRowAtOffset(rowsPerPage),
      PageUp: () => getRowAtOffset(-rowsPerPage),
      Home: () => getRowAtOffset(-Infinity),
      End: () => getRowAtOffset(Infinity),
      ArrowRight: () => (open ? getRowAtOffset(1) : toggleNode()),
      ArrowLeft: () => (open ? toggleNode() : node.parent),
      Enter: toggleNode,
    }[event.key];
    if (!getTarget) return;
    event.preventDefault();
    this.selectNode(getTarget());
  }
}
