// The layout shared by all pages: navigation, the search box, the connection status and the current user.
import { session } from "./api.js";
import { setChildren, createElement, updateChildren } from "./dom.js";
import { showShortcuts } from "./keys.js";
import { listSections } from "./pages/index.js";
import { buildHref, getRoute } from "./router.js";
import { toggleTheme } from "./theme.js";
import { renderIcon, renderIconButton } from "./widgets/icons.js";
import { renderBrand, renderButton } from "./widgets/layout.js";

export const main = createElement("main", { tabindex: "-1" });
const nav = createElement("nav", { "aria-label": "Pages", onclick: () => setMenuOpen(false) });
const connection = createElement("p.connection", { role: "status" });
const pendingRows = createElement(".pending-rows");
const searchInput = createElement("input", {
  type: "search",
  maxlength: 500,
  "aria-label": "Search",
  placeholder: "Trace, conversation or user id, or words",
});
const menuButton = renderIconButton("menu", "Menu", () => setMenuOpen(menuButton.ariaExpanded !== "true"), {
  class: "menu-button",
});

function setMenuOpen(isOpen) {
  menuButton.ariaExpanded = String(isOpen);
}

function submitSearch() {
  searchInput.blur();
  location.hash = buildHref("runs", { q: searchInput.value.trim() });
}

export function showShell(user) {
  const tools = createElement(
    ".tools",
    renderIconButton("theme", "Switch between light and dark", toggleTheme),
    renderIconButton("keyboard", "Keyboard shortcuts", showShortcuts),
    renderIconButton("signOut", "Sign out", () => session.signOut()),
  );
  const userInfo = createElement(
    ".user",
    createElement("span.avatar", [...user.name][0]),
    createElement("span", createElement("b", user.name), createElement("small", user.role)),
  );
  const searchForm = createElement("form.search", { onsubmit: submitSearch }, renderIcon("search"), searchInput);
  setChildren(
    document.body,
    createElement(
      ".shell",
      { onclick: (event) => event.target === event.currentTarget && setMenuOpen(false) },
      createElement("aside.sidebar", renderBrand(), nav, createElement("footer", userInfo, tools)),
      createElement("header.top-bar", menuButton, searchForm, pendingRows, connection),
      main,
    ),
  );
}

export function renderNavigation(currentPath) {
  const renderLink = ({ path, title }) =>
    createElement(
      "a",
      { href: buildHref(path), "aria-current": path === currentPath && "page" },
      renderIcon(path),
      createElement("span", title),
    );
  updateChildren(nav, listSections().map(renderLink));
  setMenuOpen(false);
  searchInput.value = getRoute().params.q ?? "";
}

/** `state` is "live", "paused" or "lost". */
export function showConnectionStatus(state, label, reason) {
  connection.dataset.state = state;
  updateChildren(connection, label, reason && createElement("span.reason", reason));
}

export function showPendingRows(label, onclick) {
  updateChildren(pendingRows, label && renderButton(label, onclick, { primary: true, "data-keys": "." }));
}
