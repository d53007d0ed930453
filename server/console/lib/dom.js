// Builds elements. A string only ever becomes a text node, with its hidden characters spelt out.

import { HIDDEN, spell, visible } from "./text.js";

/** @typedef {Node | string | false | null | undefined} Leaf */
/** @typedef {Leaf | Leaf[]} Child */
/** @typedef {Record<string, string | number | boolean | undefined | ((event: any) => unknown)>} Attributes */

/** @param {Child[]} children */
const nodes = (children) =>
  children.flat().flatMap((child) => (child ? (typeof child === "string" ? new Text(visible(child)) : child) : []));

/**
 * @template {Element} E
 * @param {E} element @param {Attributes} attributes @param {Child[]} children
 */
function build(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name.slice("on".length), value);
    else if (value !== undefined && value !== false) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag @param {Attributes} [attributes] A function is a listener, as in `onclick`. @param {Child[]} children
 */
export const h = (tag, attributes = {}, ...children) => build(document.createElement(tag), attributes, children);

/** @param {string} tag @param {Attributes} [attributes] @param {Child[]} children */
export const svg = (tag, attributes = {}, ...children) =>
  build(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

/** @param {Element} parent @param {Child[]} children */
export function fill(parent, ...children) {
  // Spreading the nodes into one call would overflow the stack if there were very many.
  const fragment = new DocumentFragment();
  for (const node of nodes(children)) fragment.append(node);
  parent.replaceChildren(fragment);
}

/**
 * Like `fill`, but keeps the nodes that have not changed, and so the focus and the selection.
 * A kept node keeps its old listeners, so they must not depend on what changed.
 * @param {Node} parent @param {Child[]} children
 */
export function patch(parent, ...children) {
  const fresh = nodes(children);
  const stale = [...parent.childNodes];
  fresh.forEach((node, index) => {
    const old = stale[index];
    if (!old) parent.appendChild(node);
    else if (old.isEqualNode(node)) return;
    else if (old.cloneNode().isEqualNode(node.cloneNode())) patch(old, [...node.childNodes]);
    else old.replaceWith(node);
  });
  for (const old of stale.slice(fresh.length)) old.remove();
}

/**
 * Marks the hidden characters, so that they cannot be mistaken for text that spells them.
 * @param {string} text
 */
export const marked = (text) =>
  text.split(HIDDEN).map((part, index) => (index % 2 ? h("span", { class: "hidden-char" }, spell(part)) : part));

/** A name that someone chose. Its direction does not affect the text around it. @param {string} text */
export const name = (text) => h("bdi", {}, marked(text));

let lastId = 0;
export const uniqueId = () => `id-${++lastId}`;
