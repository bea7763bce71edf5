// Line icons on a 16-unit grid.
import { createElement } from "../dom.js";

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const CIRCLE_PATH = "M8 2a6 6 0 1 0 0 12A6 6 0 0 0 8 2";
const AGENT_PATH = "M3 5.5h10V13H3zM8 5.5v-3M6 8.7v1M10 8.7v1";
const PATHS = {
  failures: `${CIRCLE_PATH}M6 6l4 4M10 6l-4 4`,
  runs: "M4.5 2.8v10.4L13 8z",
  spans: "M2 3.5h12M4.5 8h5M8 12.5h6",
  errors: "M3 13.5V9M6.3 13.5V3M9.7 13.5V7M13 13.5v-3",
  findings: "M3.5 14V2.5h9l-2 3.2l2 3.3h-9",
  conversations: "M2 3h12v8H7.5l-3 2.7V11H2z",
  agents: AGENT_PATH,
  mutes: "M2 6h2.5L8 3v10l-3.5-3H2zM10.7 6.3l3.4 3.4M14.1 6.3l-3.4 3.4",
  menu: "M2.5 4h11M2.5 8h11M2.5 12h11",
  user: "M8 2.5a2.7 2.7 0 1 0 0 5.4a2.7 2.7 0 0 0 0-5.4M2.8 13.7c.6-4.6 9.8-4.6 10.4 0",
  search: "M7 2.5a4.5 4.5 0 1 0 0 9a4.5 4.5 0 0 0 0-9M10.4 10.4l3.3 3.3",
  incidents: "M8 2.3l6.2 11H1.8zM8 6.5v3M8 11.4v.1",
  audit: "M3.5 2h9v12h-9zM6 5.5h4M6 8h4M6 10.5h2",
  theme: "M13.5 9.5A6 6 0 1 1 6.5 2.5a5 5 0 0 0 7 7",
  keyboard: "M1.5 4h13v8h-13zM4.5 6.7v.1M8 6.7v.1M11.5 6.7v.1M5.5 9.5h5",
  signOut: "M6.5 2.5H3v11h3.5M7 8h7M11.5 5.5L14 8l-2.5 2.5",
  chevron: "M6 4l4 4-4 4",
  up: "M4 10l4-4 4 4",
  down: "M4 6l4 4 4-4",
  agent: AGENT_PATH,
  model: "M8 2l1.5 4.5L14 8l-4.5 1.5L8 14l-1.5-4.5L2 8l4.5-1.5z",
  tool: "M3 4.5L6.5 8L3 11.5M8.5 12H13",
  step: "M8 5.5a2.5 2.5 0 1 0 0 5a2.5 2.5 0 0 0 0-5",
  chain: "M13 8a5 5 0 1 1-1.5-3.6M12 1.8v3H9",
};

export function renderIcon(name) {
  const svg = document.createElementNS(SVG_NAMESPACE, "svg");
  const path = svg.appendChild(document.createElementNS(SVG_NAMESPACE, "path"));
  path.setAttribute("d", PATHS[name]);
  svg.setAttribute("viewBox", "0 0 16 16");
  svg.setAttribute("aria-hidden", "true");
  svg.classList.add("icon", `icon-${name}`);
  return svg;
}

export function renderIconButton(name, label, onclick, properties = {}) {
  return createElement(
    "button.icon-button",
    { type: "button", title: label, "aria-label": label, onclick, ...properties },
    renderIcon(name),
  );
}
