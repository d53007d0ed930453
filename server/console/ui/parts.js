// The small pieces that pages are made of.

import { codeOf, messageOf } from "../lib/api.js";
import { h, name } from "../lib/dom.js";
import { href } from "../lib/routes.js";
import { visible } from "../lib/text.js";
import { icon } from "./icons.js";
/** @import { Child } from "../lib/dom.js" */
/** @import { Icon } from "./icons.js" */
/** @typedef {"good" | "warn" | "bad" | "info" | "plain"} Tone */

/** @param {Child} label @param {() => unknown} onclick @param {{ icon?: Icon, kind?: string }} [look] */
export const button = (label, onclick, look = {}) =>
  h("button", { type: "button", class: `button ${look.kind ?? ""}`, onclick }, look.icon && icon(look.icon), label);

/** @param {Icon} picture @param {string} label @param {() => unknown} onclick */
export const iconButton = (picture, label, onclick) =>
  h("button", { type: "button", class: "button quiet square", "aria-label": label, title: label, onclick },
    icon(picture));

/** @param {Tone} tone @param {Child} text */
export const badge = (tone, text) => h("span", { class: `badge ${tone}` }, text);

/** @param {Child[]} text */
export const muted = (...text) => h("span", { class: "muted" }, ...text);

/** @param {Tone} tone @param {Child[]} text */
export const notice = (tone, ...text) =>
  h("div", { class: `notice ${tone}`, role: tone === "bad" ? "alert" : undefined },
    (tone === "bad" || tone === "warn") && icon("warning"), h("div", {}, ...text));

/** @param {string} label @param {Child} value @param {Child} [detail] */
export const stat = (label, value, detail) =>
  h("div", { class: "stat" },
    h("dt", {}, label), h("dd", {}, value), detail && h("dd", { class: "stat-detail" }, detail));

/** A figure, and a bar of its share of the largest. @param {string} text @param {number} part @param {number} whole */
export function withBar(text, part, whole) {
  const bar = h("span");
  bar.style.width = `${whole > 0 ? Math.ceil((100 * part) / whole) : 0}%`;
  return h("span", { class: "with-bar" }, text, h("span", { class: "bar" }, bar));
}

/** @param {"topics" | "groups"} section @param {string} text @param {string[]} tab */
export const link = (section, text, ...tab) => h("a", { href: href([section, text, ...tab]) }, name(text));

/** Also names the browser's tab. @param {string} title @param {{ parent?: string, actions?: Child }} [more] */
export function pageHeader(title, { parent, actions } = {}) {
  document.title = `${visible(title)} · Tidelog`;
  return h("div", { class: "page-header" },
    h("div", { class: "page-title" },
      parent && h("a", { class: "crumb", href: href([parent.toLowerCase()]) }, parent), h("h1", {}, name(title))),
    h("div", { class: "actions" }, actions));
}

/** @param {Icon} picture @param {string} title @param {Child} text @param {Child} [action] */
export const emptyState = (picture, title, text, action) =>
  h("div", { class: "state" },
    h("div", { class: "state-icon" }, icon(picture)), h("h2", {}, title), h("p", {}, text), action);

export const loadingState = () => h("div", { class: "state loading", role: "status" }, "Loading…");

/** @param {unknown} error */
export function errorState(error) {
  const [code, message] = [codeOf(error), messageOf(error)];
  let state = emptyState("warning", "That did not work", message);
  if (code === "permission_denied") state = emptyState("lock", "You lack the right to see this", message);
  if (code === "unreachable") state = emptyState("warning", "The broker is unreachable", "Check that it is running.");
  if (code.endsWith("not_found")) state = emptyState("search", "Not found", message);
  state.role = "alert";
  return state;
}
