// The details panel for one span or retry chain. The error section comes first.
import { getJson } from "../../api.js";
import { setChildren, createElement, updateChildren } from "../../dom.js";
import {
  NO_VALUE,
  formatCost,
  formatCount,
  formatDateTime,
  formatDuration,
  formatIdentifier,
  joinParts,
} from "../../format.js";
import { buildHref } from "../../router.js";
import { renderBadge } from "../../widgets/badges.js";
import { renderIcon } from "../../widgets/icons.js";
import { renderButton, renderDefinitionList, renderPlaceholder } from "../../widgets/layout.js";
import { hasFailed } from "./tree.js";

const MAX_FILTER_LENGTH = 120;
const RETRY_DELAY_MS = 3000;
const FETCH_DELAY_MS = 60; // Debounce, since a held arrow key selects many spans in quick succession.

const renderSection = (title, ...content) => createElement("section", createElement("h3", title), content);

export class Panel {
  element = createElement("aside.panel", { "aria-label": "Span details", tabindex: "0", key: "panel" });
  #currentNode = null;
  #loadTimer;

  constructor(onSelect) {
    this.onSelect = onSelect;
  }

  /** Render the span summary immediately, and the attributes and events once they are fetched. */
  showNode(node) {
    const { span } = node;
    this.#currentNode = node;
    this.element.scrollTop = 0;
    if (node.chain) return setChildren(this.element, renderChainDetails(node, this.onSelect));
    setChildren(this.element, renderSpanDetails(span, node));
    this.#scheduleLoad(node, FETCH_DELAY_MS);
  }

  #scheduleLoad(node, delayMs) {
    clearTimeout(this.#loadTimer);
    this.#loadTimer = setTimeout(() => this.#loadDetails(node), delayMs);
  }

  /** A failed request is repeated while the span is selected and the panel is displayed. */
  async #loadDetails(node) {
    const { span } = node;
    if (this.#currentNode !== node || !this.element.isConnected) return;
    const result = await getJson(`runs/${span.trace_id}/spans/${span.span_id}`).catch((error) => error);
    if (this.#currentNode !== node) return;
    if (!(result instanceof Error)) return updateChildren(this.element, renderSpanDetails(result, node));
    const retryButton = renderButton("Retry", () => this.#loadDetails(node));
    updateChildren(this.element, renderSpanDetails(span, node), renderPlaceholder([result.message, " ", retryButton]));
    this.#scheduleLoad(node, RETRY_DELAY_MS);
  }
}

function renderChainDetails({ chain, start, end }, onSelect) {
  const renderAttempt = (node) =>
    createElement(
      "button.attempt",
      { onclick: () => onSelect(node) },
      createElement(
        ".inline",
        createElement("b", `Attempt ${node.attempt}`),
        renderBadge(hasFailed(node) ? "failed" : "ok"),
        formatDuration(node.span.duration_ms),
      ),
      node.span.error?.message && createElement("small", node.span.error.message),
    );
  return [
    createElement(
      "header",
      createElement("h2", renderIcon("chain"), chain.name),
      createElement(".wrap.muted", chain.outcome && renderBadge(chain.outcome), formatDuration((end - start) / 1000)),
    ),
    renderSection(`${chain.attempts.length} attempts`, chain.attempts.slice(0, 200).map(renderAttempt)),
  ];
}

function renderSpanDetails(span, node) {
  const summary = [
    formatIdentifier(span.kind),
    formatDuration(span.duration_ms),
    node.attempt && `attempt ${node.attempt}`,
  ];
  const events = span.events?.filter((event) => event.name !== "exception" || !span.error) ?? [];
  const renderEvent = ({ name, time, attributes }) =>
    createElement(
      "details",
      createElement("summary", name, createElement("small", ` ${formatDateTime(time)}`)),
      renderAttributeList(attributes),
    );
  return [
    createElement(
      "header",
      createElement("h2", renderIcon(span.kind), span.name),
      createElement("p.muted", joinParts(...summary)),
    ),
    span.error && renderErrorSection(span.error),
    span.model && renderModelSection(span.model),
    renderSection(
      "Span",
      renderDefinitionList([
        ["Started", formatDateTime(span.start)],
        ["Service", span.service],
        ["Span id", createElement("span.mono", span.span_id)],
      ]),
    ),
    span.attributes && renderSection("Attributes", renderAttributeList(span.attributes, { searchable: true })),
    events.length > 0 && renderSection("Events", events.map(renderEvent)),
    span.resource && renderSection("Resource", renderAttributeList(span.resource, { searchable: true })),
  ];
}

function renderErrorSection(error) {
  const recoveryBadge = error.recovered == null ? null : renderBadge(error.recovered ? "recovered" : "unrecovered");
  return createElement(
    "section.error",
    { class: !error.class && "unclassified" },
    createElement(".inline", createElement("h3", error.exception_type ?? "Error"), recoveryBadge),
    createElement("p.message", error.message || "No message was stored."),
    error.stacktrace && createElement("pre", { tabindex: "0", "aria-label": "Traceback" }, error.stacktrace),
    renderDefinitionList([
      ["Class", error.class ? formatIdentifier(error.class) : "None: not counted as a failure"],
      ["Cause", error.cause !== "unknown" && error.cause && formatIdentifier(error.cause)],
      ["Code", error.code !== "unknown" && error.code],
      ["Origin", error.origin === false && "A span below this one"],
    ]),
  );
}

function renderModelSection(model) {
  const cached = model.cache_read_tokens ? ` (${formatCount(model.cache_read_tokens)} cached)` : "";
  return renderSection(
    "Model call",
    renderDefinitionList([
      ["Provider", model.provider ?? NO_VALUE],
      ["Requested model", model.requested_model ?? NO_VALUE],
      ["Response model", model.response_model ?? NO_VALUE],
      ["Fallback from", model.fallback_from],
      ["Input tokens", formatCount(model.input_tokens) + cached],
      ["Output tokens", formatCount(model.output_tokens)],
      ["Estimated cost", formatCost(model.cost_usd)],
    ]),
  );
}

function renderAttributeList(attributes, { searchable = false } = {}) {
  const renderEntry = ([key, value]) => {
    const text = typeof value === "string" ? value : JSON.stringify(value);
    const isFilterable = searchable && typeof value !== "object" && text.length <= MAX_FILTER_LENGTH;
    const link = { href: buildHref("spans", { attribute: `${key}=${text}` }), title: "Find spans with this value" };
    return [createElement("dt", isFilterable ? createElement("a", link, key) : key), createElement("dd", text)];
  };
  const entries = Object.entries(attributes);
  return entries.length ? createElement("dl.attributes", entries.map(renderEntry)) : createElement("p.muted", "None.");
}
