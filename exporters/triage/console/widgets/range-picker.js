// The time range: a trailing preset, or any interval.
import { createElement } from "../dom.js";
import { DAY, HOUR, formatInputTime, formatInterval } from "../format.js";
import { getRoute, setFilters } from "../router.js";
import { openDialog, renderTextField } from "./dialog.js";
import { renderSegmentedControl } from "./filters.js";
import { renderButton } from "./layout.js";

const RANGE_DURATIONS = { "1h": HOUR, "24h": DAY, "7d": 7 * DAY, "30d": 30 * DAY, "90d": 90 * DAY };
const DEFAULT_RANGE = "7d";

/** Return the selected range as `{start, end}`, in milliseconds since the epoch. */
export function getTimeRange({ range = DEFAULT_RANGE, from, to }) {
  const end = to ? Date.parse(to) : Date.now();
  return { start: from ? Date.parse(from) : end - RANGE_DURATIONS[range], end };
}

export const buildIntervalParams = (start, end) => ({
  range: null,
  from: new Date(start).toISOString(),
  to: end && new Date(end).toISOString(),
});

export const selectInterval = (start, end) => setFilters(buildIntervalParams(start, end));

export function renderRangePicker() {
  const { params } = getRoute();
  const isCustom = Boolean(params.from || params.to);
  const choices = Object.fromEntries(Object.keys(RANGE_DURATIONS).map((range) => [range, range]));
  const { start } = getTimeRange(params);
  return createElement(
    ".range-picker",
    renderSegmentedControl("range", "Time range", choices, isCustom ? "" : DEFAULT_RANGE, {
      extraParams: { from: null, to: null },
    }),
    renderButton(isCustom ? formatInterval(start, params.to) : "Dates", () => openIntervalDialog(start, params.to), {
      key: "dates",
      class: isCustom && "set",
    }),
  );
}

function openIntervalDialog(start, end) {
  openDialog({
    title: "Choose dates",
    content: [
      renderTextField("from", "From", { type: "datetime-local", required: true, value: formatInputTime(start) }),
      renderTextField("to", "To (now, if empty)", { type: "datetime-local", value: end && formatInputTime(end) }),
    ],
    submitLabel: "Apply",
    onSubmit({ from, to }) {
      if (to <= from) throw new Error("From must be earlier than To.");
      selectInterval(from, to);
    },
  });
}
