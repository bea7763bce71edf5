// Change markers over a time axis: a dashed line and a label for each.
import { createElement, updateChildren } from "../dom.js";
import { formatDateTime } from "../format.js";

const LABEL_ROW_COUNT = 2;
const LABEL_HEIGHT = 18;
export const MARKER_AREA_HEIGHT = LABEL_ROW_COUNT * LABEL_HEIGHT + 4;

/** Each label takes the first row in which it fits. If it fits in none, it is shown on hover. */
export function showMarkers({ canvas, chartArea, scales }, markers) {
  const visibleMarkers = markers
    .map((marker) => ({ ...marker, x: scales.x.getPixelForValue(Date.parse(marker.time)) }))
    .filter(({ x }) => x >= chartArea.left && x <= chartArea.right);
  const renderMarker = ({ id, kind, title, time }) =>
    createElement(
      ".marker",
      { key: id, title: `${title} (${kind}, ${formatDateTime(time)})` },
      createElement("span.clip", title),
    );
  const container = canvas.nextElementSibling;
  updateChildren(container, visibleMarkers.map(renderMarker));
  const labelWidths = [...container.children].map((element) => element.firstChild.offsetWidth);
  // Labels extend to the left of their line, since the newest markers are near the right edge.
  const rowLimits = Array(LABEL_ROW_COUNT).fill(Infinity);
  for (const [index, { x }] of [...visibleMarkers.entries()].reverse()) {
    const element = container.children[index];
    const left = Math.max(x - labelWidths[index], 0);
    const row = rowLimits.findIndex((limit) => left + labelWidths[index] <= limit);
    if (row >= 0) rowLimits[row] = left;
    const top = chartArea.top - (row >= 0 ? MARKER_AREA_HEIGHT - row * LABEL_HEIGHT : 0);
    element.classList.toggle("crowded", row < 0);
    Object.assign(element.style, { left: `${x}px`, top: `${top}px`, height: `${chartArea.bottom - top}px` });
    element.firstChild.style.left = `${left - x}px`;
  }
}
