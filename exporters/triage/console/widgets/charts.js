// Charts, drawn by Chart.js in the theme's colours.
import { createElement } from "../dom.js";
import { DAY, HOUR, MINUTE, formatDuration, formatIdentifier, formatInterval } from "../format.js";
import { getSeriesColor } from "./badges.js";
import { MARKER_AREA_HEIGHT, showMarkers } from "./chart-markers.js";

const MAX_CHART_DURATION = 400 * DAY;

const afterDrawCallbacks = new WeakMap();
const afterDrawPlugin = { id: "afterDraw", afterDraw: (chart) => afterDrawCallbacks.get(chart.canvas)?.(chart) };
const getCssVariable = (name) => getComputedStyle(document.body).getPropertyValue(name).trim();

/** An existing chart is updated in place, which preserves its tooltip and its hidden series. */
function renderChart(label, { type, data, options }, afterDraw) {
  function onrender(element) {
    const canvas = element.firstElementChild;
    afterDrawCallbacks.set(canvas, afterDraw);
    const chart = Chart.getChart(canvas);
    if (!chart) return new Chart(canvas, { type, data, options, plugins: [afterDrawPlugin] });
    const hidden = chart.data.datasets.filter((_, index) => !chart.isDatasetVisible(index));
    for (const dataset of data.datasets) dataset.hidden = hidden.some((other) => other.label === dataset.label);
    Object.assign(chart, { data, options }).update();
  }
  Chart.defaults.color = getCssVariable("--muted");
  Object.assign(Chart.defaults.font, { family: getCssVariable("--sans"), size: 11 });
  const canvas = createElement("canvas", { role: "img", "aria-label": label });
  return createElement(".chart", { key: label, onrender }, canvas, createElement(".markers"));
}

export function destroyDetachedCharts() {
  for (const chart of Object.values(Chart.instances)) if (!chart.canvas.isConnected) chart.destroy();
}

function buildChartOptions({ x, y, legend = true, tooltip = {}, ...options }) {
  const color = getCssVariable("--muted");
  const labels = { color, usePointStyle: true, pointStyle: "circle", boxHeight: 6, padding: 14 };
  return {
    animation: false,
    maintainAspectRatio: false,
    interaction: { mode: "index", intersect: false },
    scales: {
      x: {
        grid: { display: false },
        border: { color: getCssVariable("--line") },
        ticks: { color, maxRotation: 0, maxTicksLimit: 8, autoSkipPadding: 12 },
        ...x,
      },
      y: {
        beginAtZero: true,
        grid: { color: getCssVariable("--line") },
        border: { display: false },
        ...y,
        ticks: { color, maxTicksLimit: 5, ...(y?.ticks ?? { precision: 0 }) },
      },
    },
    plugins: { legend: { display: legend, position: "bottom", align: "start", labels }, tooltip },
    ...options,
  };
}

/** Use hourly buckets for ranges of up to 8 days, and daily buckets for longer ones. */
export const getBucketWidth = ({ start, end }) => (end - start > 8 * DAY ? DAY : HOUR);

/** Return the `{from, to}` of each local hour or day in the range. */
function listBuckets({ start, end }, width) {
  const truncate = (time) =>
    width === DAY
      ? new Date(time).setHours(0, 0, 0, 0)
      : time - ((time - new Date(time).getTimezoneOffset() * MINUTE) % HOUR);
  const buckets = [];
  for (let from = truncate(Math.max(start, end - MAX_CHART_DURATION)); from < end; from = buckets.at(-1).to) {
    buckets.push({ from, to: truncate(from + 1.5 * width) });
  }
  return buckets;
}

/**
 * `series` is a list of {label, color, values}, with one value per `{from, to}` of `buckets`. Bars are stacked.
 * `onSelectRange(from, to)` receives the clicked bucket.
 */
export function renderTimeSeries({
  label,
  type = "bar",
  range,
  buckets,
  series,
  markers = [],
  formatValue,
  onSelectRange,
}) {
  const buildDataset = ({ label, color, values }) => ({
    label,
    data: buckets.map(({ from, to }, index) => ({ x: (from + to) / 2, y: values[index] })),
    backgroundColor: getCssVariable(color),
    ...(type === "bar"
      ? { categoryPercentage: 1, barPercentage: 0.8, maxBarThickness: 48 }
      : { borderColor: getCssVariable(color), borderWidth: 1.5, pointRadius: buckets.length > 48 ? 1 : 2 }),
  });
  const min = buckets[0]?.from ?? range.start;
  const max = buckets.at(-1)?.to ?? range.end;
  const time = { unit: max - min > 2 * DAY ? "day" : "hour", displayFormats: { hour: "HH:mm" } };
  const formatTitle = ([item]) => item && formatInterval(buckets[item.dataIndex].from, buckets[item.dataIndex].to);
  const options = buildChartOptions({
    x: { type: "time", time, stacked: type === "bar", offset: false, min, max },
    y: { stacked: type === "bar", ticks: formatValue && { callback: (value) => (value ? formatValue(value) : 0) } },
    legend: series.length > 1 || !formatValue,
    layout: { padding: { top: markers.length ? MARKER_AREA_HEIGHT : 0 } },
    tooltip: {
      filter: (item) => type === "line" || item.parsed.y > 0,
      callbacks: {
        title: formatTitle,
        label: (item) => `${item.dataset.label}: ${formatValue?.(item.parsed.y) ?? item.formattedValue}`,
      },
    },
    onClick: (_, [point]) => point && onSelectRange?.(buckets[point.index].from, buckets[point.index].to),
  });
  const config = { type, data: { datasets: series.map(buildDataset) }, options };
  return renderChart(label, config, (chart) => showMarkers(chart, markers));
}

/** `hours` is a list of [time, {series: count}], which are summed into buckets of `width`. */
export function renderCountTimeline({ hours, range, width = getBucketWidth(range), ...options }) {
  const buckets = listBuckets(range, width);
  const valuesByName = new Map();
  for (const [time, counts] of hours) {
    const index = Math.max(
      buckets.findLastIndex(({ from }) => from <= Date.parse(time)),
      0,
    );
    for (const [name, count] of Object.entries(counts)) {
      if (!valuesByName.has(name))
        valuesByName.set(
          name,
          buckets.map(() => 0),
        );
      valuesByName.get(name)[index] += count;
    }
  }
  const series = [...valuesByName]
    .map(([name, values]) => ({ label: formatIdentifier(name), color: getSeriesColor(name), values }))
    .sort((a, b) => a.color.localeCompare(b.color));
  return renderTimeSeries({ range, buckets, series, ...options });
}

/** `series` is a list of {label, values, color}, with one value per day. */
export function renderDailyChart({ label, dates, series, durations = false }) {
  const labels = dates.map((date) =>
    new Date(`${date}T12:00`).toLocaleDateString([], { month: "short", day: "numeric" }),
  );
  const buildDataset = ({ label, values, color }) => ({
    label,
    data: values,
    backgroundColor: getCssVariable(color),
    borderRadius: 2,
  });
  const maxValue = Math.max(...series.flatMap(({ values }) => values));
  const unit = [DAY, HOUR, MINUTE, 1000].find((unitMs) => maxValue >= 2 * unitMs) ?? 1000;
  const ticks = {
    stepSize: Math.ceil(maxValue / unit / 4) * unit,
    callback: (value) => (value ? formatDuration(value) : 0),
  };
  const durationOptions = {
    y: { ticks },
    tooltip: { callbacks: { label: (item) => `${item.dataset.label}: ${formatDuration(item.raw)}` } },
  };
  return renderChart(label, {
    type: "bar",
    data: { labels, datasets: series.map(buildDataset) },
    options: buildChartOptions({ legend: series.length > 1, ...(durations && durationOptions) }),
  });
}
