import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import { formatCost, formatDateTime, formatPlural, joinParts, renderRelativeTime } from "../format.js";
import { stabilizeRows } from "../live.js";
import { buildHref, buildTraceHref } from "../router.js";
import { renderBadge, renderRunDuration, renderVerdictBadge } from "../widgets/badges.js";
import { renderBackLink, renderPageHeader } from "../widgets/layout.js";
import { renderPager } from "../widgets/table.js";
import { describeProblem, getRunKey, renderFallbackBadge } from "./run-columns.js";

const PREVIEW_LENGTH = 200; // The API truncates a run's request and answer to this many code points.

const formatPreview = (text) => ([...text].length < PREVIEW_LENGTH ? text : `${text}…`);

function renderTurn(run, number) {
  const href = buildTraceHref(run.trace_id);
  const problem = describeProblem(run);
  return createElement(
    "li.turn",
    { key: getRunKey(run) },
    createElement(
      "header.wrap",
      createElement("a.row-link", { href, key: href }, `Turn ${number}`),
      renderVerdictBadge(run),
      renderFallbackBadge(run),
      run.status === "failed" &&
        (run.later_success
          ? renderBadge("succeeded", "a later turn succeeded")
          : renderBadge("none", "no later success")),
      createElement(
        "span.muted.push",
        run.agent,
        " · ",
        renderRunDuration(run),
        ` · ${formatCost(run.cost_usd)} · `,
        renderRelativeTime(run.start),
      ),
    ),
    run.request && createElement("p.bubble.request", formatPreview(run.request)),
    problem && createElement(run.status === "failed" ? "p.problem" : "p.muted", joinParts(...problem)),
    run.answer && createElement("p.bubble", formatPreview(run.answer)),
  );
}

export default {
  title: "Conversation",
  section: "conversations",
  load: ({ id, params }) => getJson(`conversations/${encodeURIComponent(id)}`, { cursor: params.cursor }),

  render(conversation, { params }) {
    const { user_id: userId, failed_turns: failedCount } = conversation;
    const { rows, next } = stabilizeRows("turns", conversation.runs, {
      getKey: getRunKey,
      noun: "turn",
      next: conversation.next,
    });
    const summary = joinParts(
      formatPlural(conversation.turns, "turn"),
      failedCount && `${failedCount} failed`,
      conversation.cost_usd != null && formatCost(conversation.cost_usd),
      `started ${formatDateTime(conversation.start)}`,
    );
    const userLink =
      userId && createElement("a", { href: buildHref("conversations", { user_id: userId }) }, `User ${userId}`);
    const firstNumber = Number(params.cursor ?? 0) + 1;
    return [
      renderBackLink("conversations", "Conversations"),
      renderPageHeader(conversation.id, summary, userLink),
      createElement(
        "section.card",
        createElement(
          "ol.turns",
          rows.map((run, index) => renderTurn(run, firstNumber + index)),
        ),
        renderPager(next, "Later turns"),
      ),
    ];
  },
};
