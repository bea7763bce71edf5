// Applies a user's change, reports it and offers to undo it.
import { refreshPage } from "./live.js";
import { showToast } from "./widgets/toast.js";

/**
 * Await `send()`, refresh the page and show `message`. An error is thrown, so that a form can keep its input.
 * `undo(result)` reverts the change. `resetRows` is for a change that adds or deletes a row.
 */
export async function applyChange({ send, message, undo, resetRows }) {
  let result;
  try {
    result = await send();
  } catch (error) {
    refreshPage(); // A conflict means that the page is out of date.
    throw error;
  }
  await refreshPage({ resetRows });
  const onUndo = undo && (() => applyChange({ send: () => undo(result), message: "Undone", resetRows }));
  showToast(message, { onUndo });
}
