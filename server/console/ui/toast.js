// Brief news that something was done.

import { h } from "../lib/dom.js";
/** @import { Child } from "../lib/dom.js" */

const SHOWN_MS = 5000;

export const toasts = h("div", { class: "toasts", role: "status" });

/** @param {Child[]} message */
export function toast(...message) {
  const element = h("div", { class: "toast" }, ...message);
  toasts.append(element);
  setTimeout(() => element.remove(), SHOWN_MS);
}
