// The route table and the navigation sections.
import { session } from "../api.js";
import agents from "./agents.js";
import audit from "./audit.js";
import conversation from "./conversation.js";
import conversations from "./conversations.js";
import errors from "./errors.js";
import failures from "./failures.js";
import finding from "./finding.js";
import findings from "./findings.js";
import incident from "./incident.js";
import incidents from "./incidents.js";
import mutes from "./mutes.js";
import runs from "./runs.js";
import spans from "./spans.js";
import trace from "./trace/page.js";

export function listSections() {
  const listed = [failures, errors, findings, incidents, agents, conversations, runs, spans, mutes];
  if (session.user.role === "admin") listed.push(audit);
  return listed.map((page) => ({ path: page.section, title: page.title, shortcut: page.shortcut }));
}

export function resolvePage({ section, id }) {
  const pages = id
    ? { trace, findings: finding, incidents: incident, conversations: conversation }
    : { errors, findings, incidents, agents, conversations, runs, spans, mutes, audit };
  return Object.hasOwn(pages, section) ? pages[section] : failures;
}
