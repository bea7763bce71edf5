import { getJson } from "../../api.js";
import { createElement, renderMountPoint } from "../../dom.js";
import { formatPlural, joinParts, renderRelativeTime } from "../../format.js";
import { buildConversationHref, replaceParams, setFilters } from "../../router.js";
import { renderSegmentedControl } from "../../widgets/filters.js";
import { renderIconButton } from "../../widgets/icons.js";
import { renderBackLink, renderButton, renderEmptyState, renderPageHeader } from "../../widgets/layout.js";
import { copyToClipboard } from "../../widgets/toast.js";
import { Panel } from "./panel.js";
import { renderLabelControl, renderSummaries } from "./summary.js";
import { hasText, renderTranscripts } from "./transcript.js";
import { buildTree, hasFailed } from "./tree.js";
import { Waterfall } from "./waterfall.js";

const isModelCall = (node) => node.span?.kind === "model";

/** Without a `waterfall` the transcript is displayed, and a step opens the spans at the first or last match. */
function renderStepper(waterfall, tree, predicate, noun, letter) {
  const matches = tree.ordered.filter(predicate);
  const selectMatch = (direction) =>
    waterfall
      ? waterfall.selectAdjacentNode(predicate, direction)
      : setFilters({ tab: "spans", span: matches.at(direction > 0 ? 0 : -1).id });
  const renderStepButton = (name, word, bracket, direction) => {
    const keys = bracket + letter;
    const extra = { "data-keys": keys, key: keys, disabled: !matches.length };
    return renderIconButton(name, `${word} ${noun} (${keys})`, () => selectMatch(direction), extra);
  };
  return createElement(
    "span.stepper",
    formatPlural(matches.length, noun),
    renderStepButton("up", "Previous", "[", -1),
    renderStepButton("down", "Next", "]", 1),
  );
}

/** Prefer an unrecovered error origin, then any error origin, then a finding's evidence span, then the first root. */
function findInitialNode({ ordered, roots }) {
  const origins = ordered.filter((node) => hasFailed(node) && node.span.error.origin !== false);
  const node =
    origins.find((candidate) => !candidate.span.error.recovered) ??
    origins[0] ??
    ordered.find((candidate) => candidate.evidenceOf);
  return node?.parent?.chain ? node.parent : (node ?? roots[0]);
}

function renderExplorer(tree, { state, params }) {
  state.panel ??= new Panel((node) => state.waterfall.selectNode(node));
  state.waterfall ??= new Waterfall((node) => {
    replaceParams({ tab: "spans", span: node.id });
    state.panel.showNode(node);
  });
  const { panel, waterfall } = state;
  function showTree() {
    waterfall.showTree(tree);
    if (state.params === params && waterfall.selected) return;
    state.params = params;
    waterfall.selectNode(tree.nodes.get(params.span) ?? findInitialNode(tree));
  }
  return createElement(
    "section.card.explorer",
    renderMountPoint(waterfall.element, showTree),
    renderMountPoint(panel.element),
  );
}

function renderContent(trace, view) {
  if (!trace.spans.length) {
    const hint = "Spans are kept for a shorter time than runs and findings.";
    return [
      renderLabelControl(trace),
      createElement("section.card", renderEmptyState("Its spans are no longer stored", hint)),
    ];
  }
  const { params, state } = view;
  // Decided once, so that text which arrives later does not switch the tab.
  view.defaultTab ??= params.span || !hasText(trace.transcripts) ? "spans" : "transcript";
  const tab = params.tab ?? view.defaultTab;
  const tree = buildTree(trace);
  const content = tab === "spans" ? renderExplorer(tree, view) : renderTranscripts(trace, state);
  const waterfall = tab === "spans" && state.waterfall;
  const tabs = { transcript: "Transcript", spans: formatPlural(trace.span_count, "span") };
  const toolbar = createElement(
    ".actions",
    renderSegmentedControl("tab", "View", tabs, null, { current: tab }),
    renderStepper(waterfall, tree, hasFailed, "failed span", "e"),
    renderStepper(waterfall, tree, isModelCall, "model call", "l"),
    createElement(".push", renderLabelControl(trace)),
  );
  return [toolbar, content];
}

async function loadSpans(path) {
  const fetchPage = (cursor) => getJson(path, { attributes: false, limit: 20_000, cursor });
  const trace = await fetchPage();
  for (let { next } = trace; next;) {
    const extra = await fetchPage(next);
    [trace.spans, next] = [trace.spans.concat(extra.spans), extra.next];
  }
  return trace;
}

export default {
  title: "Trace",
  section: "runs",
  async load({ id }) {
    const path = `runs/${encodeURIComponent(id)}`;
    const [trace, { transcripts }] = await Promise.all([loadSpans(path), getJson(`${path}/transcript`)]);
    return { ...trace, transcripts };
  },

  render(trace, view) {
    const [run] = trace.runs;
    const first = run ?? trace.spans[0];
    const source = joinParts(run?.agent, first?.service, run?.service_version, run?.environment);
    return [
      renderBackLink("runs", "Runs"),
      renderPageHeader(
        first?.name ?? "Trace",
        [source, first && [" · ", renderRelativeTime(first.start)]],
        createElement("code.muted", trace.trace_id),
        renderButton("Copy id", () => copyToClipboard(trace.trace_id, "Trace id copied"), { key: "copy" }),
        run?.conversation_id &&
          createElement(
            "a.button",
            { href: buildConversationHref(run.conversation_id), key: "conversation" },
            "Conversation",
          ),
      ),
      renderSummaries(trace),
      renderContent(trace, view),
    ];
  },
};
