// Display formats for numbers, times and identifiers.
import { createElement } from "./dom.js";

export const MINUTE = 60_000;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const NO_VALUE = "–";
export const getUtcOffset = () => -new Date().getTimezoneOffset();

export const formatCount = (value) => (value == null ? NO_VALUE : value.toLocaleString("en-US"));
export const formatPlural = (value, noun) => `${formatCount(value)} ${noun}${value === 1 ? "" : "s"}`;
export const formatPercent = (ratio) => `${(ratio * 100).toFixed(ratio && ratio < 0.1 ? 1 : 0)}%`;
export const formatIdentifier = (name) => name.replaceAll("_", " ").replace(/^./, (letter) => letter.toUpperCase());

export function formatDuration(ms) {
  if (ms == null) return NO_VALUE;
  if (ms < 999.5) return `${ms < 10 ? +ms.toFixed(1) : Math.round(ms)} ms`;
  if (ms < MINUTE) return `${+(ms / 1000).toFixed(ms < 10_000 ? 2 : 1)} s`;
  if (ms < HOUR) return `${+(ms / MINUTE).toFixed(1)} min`;
  return ms < 2 * DAY ? `${+(ms / HOUR).toFixed(1)} h` : `${+(ms / DAY).toFixed(1)} d`;
}

export function formatCost(usd) {
  if (usd == null) return NO_VALUE;
  if (usd > 0 && usd < 0.001) return `$${usd.toLocaleString("en-US", { maximumSignificantDigits: 2 })}`;
  return usd.toLocaleString("en-US", {
    style: "currency",
    currency: "USD",
    minimumFractionDigits: usd > 0 && usd < 0.1 ? 4 : 2,
  });
}

export function formatDateTime(time) {
  return time == null ? NO_VALUE : new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
}

function formatRelativeTime(time) {
  const age = Date.now() - new Date(time);
  if (age < -MINUTE || age > 30 * DAY) return new Date(time).toLocaleDateString([], { dateStyle: "medium" });
  if (age < MINUTE) return "just now";
  if (age < HOUR) return `${Math.floor(age / MINUTE)} min ago`;
  return age < 2 * DAY ? `${Math.floor(age / HOUR)} h ago` : `${Math.floor(age / DAY)} d ago`;
}

export function renderRelativeTime(time) {
  return time == null
    ? NO_VALUE
    : createElement("time", { datetime: time, title: formatDateTime(time) }, formatRelativeTime(time));
}

export function formatInterval(start, end) {
  const format = new Intl.DateTimeFormat([], { month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
  return end ? format.formatRange(new Date(start), new Date(end)) : `Since ${format.format(new Date(start))}`;
}

/** Format `time` as the value of a `datetime-local` input. */
export function formatInputTime(time) {
  const date = new Date(time);
  return new Date(date - date.getTimezoneOffset() * MINUTE).toISOString().slice(0, 16);
}

export const joinParts = (...parts) => parts.filter(Boolean).join(" · ");

/** Show the RFC 3339 timestamps in `text` in local time. */
export const localizeTimestamps = (text) =>
  text?.replaceAll(/\d{4}-\d\d-\d\dT[\d:.]+Z/g, (time) => formatDateTime(time));
