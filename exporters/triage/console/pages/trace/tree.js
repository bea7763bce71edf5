// A trace's spans as a tree in which a retry chain is one node. Traversals are iterative, since traces can be deep.

/** An ERROR status that only signals control flow, such as an interrupt, has no class. */
export const hasFailed = (node) => Boolean(node.span?.error?.class);

export function buildTree({ spans, runs, findings }) {
  const nodes = new Map(spans.map((span) => [span.span_id, createSpanNode(span)]));
  for (const node of nodes.values()) node.parent = nodes.get(node.span.parent_id) ?? null;
  for (const chain of listRetryChains(spans, runs)) groupAttempts(chain, nodes);
  breakCycles(nodes.values());
  for (const { detector, evidence } of findings) {
    for (const id of evidence.span_ids ?? []) if (nodes.has(id)) nodes.get(id).evidenceOf ??= detector;
  }

  const roots = [];
  const byStart = [...nodes.values()].sort((a, b) => a.start - b.start);
  for (const node of byStart) (node.parent?.children ?? roots).push(node);
  const ordered = listVisibleNodes(roots, () => true);
  for (const [index, node] of ordered.entries()) Object.assign(node, { index, depth: (node.parent?.depth ?? -1) + 1 });
  for (const node of ordered.toReversed()) {
    node.onFailedPath ||= hasFailed(node);
    if (node.onFailedPath && node.parent) node.parent.onFailedPath = true;
  }
  // A span with no start time would stretch the axis back to 1970.
  const timedNodes = byStart.filter((node) => node.start > 0);
  const start = timedNodes[0]?.start ?? 0;
  const length = timedNodes.reduce((longest, node) => Math.max(longest, node.end - start), 1);
  return { nodes, roots, ordered, start, length };
}

/** List nodes in pre-order, skipping the descendants of nodes for which `isOpen` is false. */
export function listVisibleNodes(roots, isOpen) {
  const order = [];
  const stack = roots.toReversed();
  while (stack.length) {
    const node = stack.pop();
    order.push(node);
    if (isOpen(node)) for (const child of node.children.toReversed()) stack.push(child);
  }
  return order;
}

function createSpanNode(span) {
  const start = span.start_unix_micro;
  return { id: span.span_id, span, start, end: start + span.duration_ms * 1000, children: [] };
}

/** Take chains from the run records, and derive those of open runs from the spans' `retry` fields. */
function listRetryChains(spans, runs) {
  const recorded = runs.flatMap((run) => run.retries);
  const recordedSpanIds = new Set(recorded.flatMap((chain) => chain.span_ids));
  const annotatedSpans = spans.filter((span) => span.retry && !recordedSpanIds.has(span.span_id));
  const open = [...Map.groupBy(annotatedSpans, (span) => span.retry.chain)].map(([first, members]) => ({
    name: members[0].subject,
    outcome: members.at(-1).retry.outcome,
    span_ids: [first, ...members.map((span) => span.span_id)],
  }));
  return [...recorded, ...open];
}

function groupAttempts({ name, outcome, span_ids: ids }, nodes) {
  const attempts = [...new Set(ids)].map((id) => nodes.get(id)).filter((node) => node && !node.attempt);
  if (attempts.length < 2) return;
  const members = new Set(attempts);
  const parent = attempts.find((attempt) => !members.has(attempt.parent))?.parent ?? null;
  const chain = { name: name ?? attempts[0].span.name, outcome, attempts };
  // With `group: true` the processor has already put a span above the attempts.
  const hasGroupSpan =
    parent?.span?.name.includes(" attempts · ") && attempts.every((attempt) => attempt.parent === parent);
  const node = hasGroupSpan ? parent : { id: `chain-${attempts[0].id}`, parent, children: [] };
  node.chain = chain;
  node.start = attempts.reduce((first, attempt) => Math.min(first, attempt.start), Infinity);
  node.end = attempts.reduce((last, attempt) => Math.max(last, attempt.end), 0);
  nodes.set(node.id, node);
  attempts.forEach((attempt, index) => Object.assign(attempt, { parent: node, attempt: index + 1 }));
}

function breakCycles(nodes) {
  const reachedFrom = new Map();
  for (const first of nodes) {
    let node = first;
    for (; node && !reachedFrom.has(node); node = node.parent) reachedFrom.set(node, first);
    if (node && reachedFrom.get(node) === first) node.parent = null;
  }
}
