// Keyboard shortcuts. A page adds one by giving a button the attribute `data-keys`.
import { createElement, isTextInput } from "./dom.js";
import { listSections } from "./pages/index.js";
import { buildHref } from "./router.js";
import { openDialog } from "./widgets/dialog.js";

const PREFIX_KEYS = ["g", "[", "]"];

export function registerShortcuts() {
  let prefix = "";
  addEventListener("keydown", (event) => {
    // Some layouts type brackets with AltGr, which reports as Ctrl and Alt.
    const hasModifier = event.metaKey || (event.ctrlKey && !event.altKey);
    if (hasModifier || event.key.length > 1 || isTextInput(event.target) || document.querySelector("dialog[open]"))
      return;
    const action = findShortcutAction(prefix + event.key);
    prefix = !action && PREFIX_KEYS.includes(event.key) ? event.key : "";
    if (!action) return;
    event.preventDefault();
    action();
  });
}

function findShortcutAction(keys) {
  const section = listSections().find((candidate) => `g${candidate.shortcut}` === keys);
  if (section) return () => (location.hash = buildHref(section.path));
  const button = document.querySelector(`[data-keys="${CSS.escape(keys)}"]`);
  if (button) return () => button.click();
  const focusSearch = () => document.querySelector(".search input").focus();
  return { "?": showShortcuts, "/": focusSearch, j: () => moveRowFocus(1), k: () => moveRowFocus(-1) }[keys];
}

function moveRowFocus(offset) {
  const rows = [...document.querySelectorAll("main .row-link")];
  rows[Math.max(rows.indexOf(document.activeElement) + offset, 0)]?.focus();
}

export function showShortcuts() {
  const shortcuts = [
    ...listSections().map((section) => [`g ${section.shortcut}`, section.title]),
    ["j k", "Next and previous row; Enter opens it"],
    ["/", "Search"],
    [".", "Show new rows"],
    ["u", "Undo the last change, while its message is shown"],
    ["]e [e", "In a trace: next and previous failed span"],
    ["]l [l", "In a trace: next and previous model call"],
    ["↑ ↓ ← →", "In a trace: move, collapse and expand"],
    ["?", "This list"],
  ];
  const renderShortcut = ([keys, description]) => [
    createElement(
      "dt",
      keys.split(" ").map((key) => createElement("kbd", key)),
    ),
    createElement("dd", description),
  ];
  openDialog({ title: "Keyboard shortcuts", content: createElement("dl.facts", shortcuts.map(renderShortcut)) });
}
