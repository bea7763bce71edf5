import { getJson } from "../api.js";
import { createElement } from "../dom.js";
import { NO_VALUE, formatCost, formatCount, renderRelativeTime } from "../format.js";
import { buildConversationHref, pickRangeParams } from "../router.js";
import { renderVerdictBadge } from "../widgets/badges.js";
import { renderFilterBar, renderFilterChips, renderNoResults, renderSelectFilter } from "../widgets/filters.js";
import { renderPageHeader, renderTwoLines } from "../widgets/layout.js";
import { renderRangePicker } from "../widgets/range-picker.js";
import { renderRowLink, renderTable } from "../widgets/table.js";

const FILTERS = ["agent", "status", "environment", "user_id"];

const COLUMNS = [
  { title: "Last turn", class: "verdict", renderCell: renderVerdictBadge },
  {
    title: "Conversation",
    class: "widest",
    renderCell: ({ id, agent, request }) =>
      renderRowLink(buildConversationHref(id), renderTwoLines(id, request ?? agent)),
  },
  { title: "Agent", class: "name", renderCell: ({ agent }) => renderTwoLines(agent) },
  { title: "User", class: "name muted", renderCell: ({ user_id: userId }) => renderTwoLines(userId ?? NO_VALUE) },
  { title: "Turns", class: "number", renderCell: ({ turns }) => formatCount(turns) },
  {
    title: "Failed",
    class: "number",
    renderCell: ({ failed_turns: count }) => createElement(count ? "b.problem" : "span.muted", formatCount(count)),
  },
  { title: "Cost", class: "number", renderCell: ({ cost_usd: cost }) => formatCost(cost) },
  { title: "Active", class: "number muted", renderCell: ({ last_start: time }) => renderRelativeTime(time) },
];

export default {
  title: "Conversations",
  section: "conversations",
  shortcut: "c",
  load: ({ params }) =>
    Promise.all([
      getJson("conversations", pickRangeParams(params, "cursor", ...FILTERS)),
      getJson("facets", pickRangeParams(params)),
    ]),

  render([{ items, next }, facets]) {
    const hint = [
      "Runs that share a ",
      createElement("code", "gen_ai.conversation.id"),
      " or a session id appear here.",
    ];
    const empty = renderNoResults("conversations", FILTERS, hint);
    return [
      renderPageHeader("Conversations", "Runs that share a conversation id, by their last turn.", renderRangePicker()),
      renderFilterBar(
        renderSelectFilter("status", "Last turn", ["success", "warning", "failed"]),
        renderSelectFilter("agent", "Agent", facets.agents),
        renderSelectFilter("environment", "Environment", facets.environments),
        renderFilterChips({ user_id: "User" }),
      ),
      createElement(
        "section.card",
        renderTable("conversations", COLUMNS, items, { noun: "conversation", next, empty }),
      ),
    ];
  },
};
