// The page and its filters are stored in the URL fragment, so that views can be shared and the back button works.
import { buildQueryString } from "./api.js";

/** The parameters that select the time range. Links preserve them. */
const RANGE_PARAMS = ["range", "from", "to"];

export function getRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/s);
  const search = new URLSearchParams(query);
  const params = { ...Object.fromEntries(search), attribute: search.getAll("attribute") };
  const [section, encodedId] = path.split("/");
  // Unlike decodeURIComponent, URLSearchParams accepts a malformed escape.
  return { path, section, id: new URLSearchParams(`id=${encodedId ?? ""}`).get("id"), params };
}

export function buildHref(path, params = {}) {
  return `#/${path}${buildQueryString({ ...pickRangeParams(getRoute().params), ...params })}`;
}

/** Build a link to the current page with `changes` applied and the cursor reset. */
export function buildFilterHref(changes) {
  const { path, params } = getRoute();
  return buildHref(path, { ...params, cursor: null, ...changes });
}

export function setFilters(changes) {
  location.hash = buildFilterHref(changes);
}

/** Update the URL parameters without a history entry or a reload. */
export function replaceParams(changes) {
  history.replaceState(history.state, "", buildFilterHref(changes));
}

export function pickParams(params, ...keys) {
  return Object.fromEntries(keys.map((key) => [key, params[key]]));
}

export const pickRangeParams = (params, ...keys) => pickParams(params, ...RANGE_PARAMS, ...keys);

/** With `spanId` the trace opens on that span, and otherwise on its transcript. */
export const buildTraceHref = (traceId, spanId) => buildHref(`trace/${encodeURIComponent(traceId)}`, { span: spanId });

export const buildConversationHref = (id) => buildHref(`conversations/${encodeURIComponent(id)}`);
