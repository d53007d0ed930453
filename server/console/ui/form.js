// Labelled controls.

import { h, uniqueId } from "../lib/dom.js";
/** @import { Attributes } from "../lib/dom.js" */

const VERBATIM = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

/** @param {Attributes} [attributes] */
export const input = (attributes = {}) => h("input", { ...VERBATIM, ...attributes });

/** @param {Attributes} [attributes] */
export const textarea = (attributes = {}) => h("textarea", { ...VERBATIM, ...attributes });

/** @param {Record<string, string>} labels By value. @param {string | null} [chosen] */
export const select = (labels, chosen) =>
  h("select", {},
    Object.entries(labels).map(([value, label]) => h("option", { value, selected: value === chosen }, label)));

/** @param {string} label @param {HTMLElement} control @param {string} [hint] */
export function field(label, control, hint) {
  control.id = uniqueId();
  if (hint) control.setAttribute("aria-describedby", `${control.id}-hint`);
  return h("div", { class: "field" },
    h("label", { for: control.id }, label), control, hint && h("small", { id: `${control.id}-hint` }, hint));
}

/**
 * Radio buttons that look like one control.
 * @param {string} label @param {string[]} choices @param {string} chosen @param {(choice: string) => void} onChange
 */
export function segmented(label, choices, chosen, onChange) {
  const name = uniqueId();
  const option = (/** @type {string} */ choice) =>
    h("label", {},
      h("input", { type: "radio", name, checked: choice === chosen, onchange: () => onChange(choice) }), choice);
  return h("div", { class: "segmented", role: "radiogroup", "aria-label": label }, choices.map(option));
}
