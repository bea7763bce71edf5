// Keeps the rows of a page's lists in position while their data is refreshed. New rows wait until the user asks for them.
import { formatPlural } from "./format.js";

/** The lists of one history entry. */
export class StableLists {
  #lists = new Map();

  /** Let the next render show each list as the server returned it. */
  reset() {
    this.#lists.clear();
  }

  /**
   * Return `{rows, next, removedKeys}`: the rows that were displayed before, in the same order, with their latest data.
   * `removedKeys` are those that no longer belong to the list. `next` is the cursor after the displayed rows.
   */
  reconcile(name, latestRows, { getKey, noun, next }) {
    const previous = this.#lists.get(name);
    const displayed = previous?.rows.length ? previous : { rows: latestRows, next };
    const latestByKey = new Map(latestRows.map((row) => [getKey(row), row]));
    const [keys, latestKeys] = [displayed.rows.map(getKey), [...latestByKey.keys()]];
    const keySet = new Set(keys);
    // New rows push others on to the next page, so a row after the last one that was returned may still exist.
    const knownCount = next ? keys.findLastIndex((key) => latestByKey.has(key)) + 1 : keys.length;
    const newCount = latestKeys.filter((key) => !keySet.has(key)).length;
    const list = {
      rows: displayed.rows.map((row, index) => latestByKey.get(keys[index]) ?? row),
      next: displayed.next,
      removedKeys: new Set(keys.slice(0, knownCount).filter((key) => !latestByKey.has(key))),
      isOutdated: keys.length !== latestKeys.length || keys.some((key, index) => key !== latestKeys[index]),
      summary: noun && newCount > 0 && formatNewRows(newCount, noun, next && newCount === latestKeys.length),
    };
    this.#lists.set(name, list);
    return list;
  }

  /** Return the label of the button that shows the pending rows, or null if every list is current. */
  describePendingRows() {
    const outdated = [...this.#lists.values()].filter((list) => list.isOutdated);
    const summaries = outdated.map((list) => list.summary).filter(Boolean);
    return outdated.length ? `Show ${summaries.join(", ") || "updates"}` : null;
  }
}

const formatNewRows = (count, noun, hasMore) =>
  hasMore ? `${count}+ new ${noun}s` : formatPlural(count, `new ${noun}`);
