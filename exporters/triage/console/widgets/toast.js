// A temporary message that reports the result of an action.
import { ApiError } from "../api.js";
import { createElement } from "../dom.js";

const BRIEF_DURATION_MS = 3000;
const LONG_DURATION_MS = 12_000;

export function showToast(message, { failed = false, onUndo } = {}) {
  const element = createElement(
    ".toast",
    { role: failed ? "alert" : "status", class: failed && "failed" },
    createElement("span", message),
    onUndo && createElement("button.button", { onclick: reportErrors(onUndo), "data-keys": "u" }, "Undo"),
  );
  document.querySelector(".toast")?.remove();
  document.body.append(element);
  setTimeout(() => element.remove(), failed || onUndo ? LONG_DURATION_MS : BRIEF_DURATION_MS);
}

/** Wrap the event handler `action`, so that a failed request is shown in a toast. */
export const reportErrors = (action) => async (event) => {
  try {
    await action(event);
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    showToast(error.message, { failed: true });
  }
};

/** The Clipboard API requires a secure context (localhost or HTTPS), so fall back to a prompt. */
export async function copyToClipboard(text, successMessage) {
  try {
    await navigator.clipboard.writeText(text);
    showToast(successMessage);
  } catch {
    prompt("Copy this:", text);
  }
}
