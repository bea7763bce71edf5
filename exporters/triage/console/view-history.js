// The view of each browser history entry, so that Back restores its rows, scroll position and focus.
const MAX_RETAINED_VIEWS = 20;

const viewsByIndex = new Map();
let currentIndex = -1;

/** Return the retained view of the current history entry, or else register the result of `createView`. */
export function enterHistoryEntry(createView) {
  const isNewEntry = history.state?.index === undefined;
  currentIndex = isNewEntry ? currentIndex + 1 : history.state.index;
  history.replaceState({ index: currentIndex }, "");
  for (const index of viewsByIndex.keys()) {
    const isOverwritten = isNewEntry && index >= currentIndex;
    if (isOverwritten || Math.abs(index - currentIndex) > MAX_RETAINED_VIEWS) viewsByIndex.delete(index);
  }
  if (!viewsByIndex.has(currentIndex)) viewsByIndex.set(currentIndex, createView());
  return viewsByIndex.get(currentIndex);
}

/** Return the nearest earlier view of another page, and its offset for `history.go`. */
export function findPreviousPage() {
  const { path } = viewsByIndex.get(currentIndex);
  let index = currentIndex - 1;
  while (viewsByIndex.get(index)?.path === path) index--;
  return viewsByIndex.has(index) ? { view: viewsByIndex.get(index), offset: index - currentIndex } : null;
}
