// Modal forms. The browser's own dialog keeps the focus inside, and gives it back afterwards.

import { isUnauthenticated, messageOf } from "../lib/api.js";
import { fill, h, name, uniqueId } from "../lib/dom.js";
import { field, input } from "./form.js";
import { button, notice } from "./parts.js";
/** @import { Child } from "../lib/dom.js" */

/**
 * What a dry run found, and how to go ahead with exactly that. If that is no longer what would
 * happen, `confirm` changes nothing and returns a new review.
 * @typedef {{ summary: Child, action: string, danger?: boolean, confirm: () => Promise<Review | void> }} Review
 */

/**
 * If `submit` returns a review, that is shown and the button then confirms it, unless the form is
 * changed first. If it returns nothing, the dialog closes. If it throws, the error is shown.
 * @param {{ title: Child, body: Child, action: string, danger?: boolean,
 *   submit: () => Promise<Review | void> }} options
 */
export function openDialog({ title, body, action, danger, submit }) {
  /** @type {Review | void} */
  let review;
  let edits = 0;
  const outcome = h("div", { class: "slot", "aria-live": "polite" });
  const go = h("button", { type: "submit" });

  /** @param {Review | void} next */
  function show(next) {
    review = next;
    fill(outcome, review?.summary);
    fill(go, review?.action ?? action);
    go.className = `button ${(review?.danger ?? danger) ? "danger" : "primary"}`;
  }

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = "true";
    const editsBefore = edits;
    try {
      const next = await (review ? review.confirm() : submit());
      if (!next) dialog.close();
      else if (edits === editsBefore) show(next);
    } catch (error) {
      show();
      fill(outcome, notice("bad", messageOf(error)));
    }
    go.ariaDisabled = null;
  }

  function oninput() {
    edits++;
    show();
  }

  // Neither a double click nor a held Enter may confirm a review that nobody has read.
  go.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
  const onkeydown = (/** @type {KeyboardEvent} */ event) =>
    event.key === "Enter" && event.repeat && !(event.target instanceof HTMLTextAreaElement) && event.preventDefault();

  const id = uniqueId();
  /** @type {HTMLDialogElement} */
  const dialog = h("dialog", { "aria-labelledby": id, onclose: () => dialog.remove() },
    h("form", { onsubmit, oninput, onkeydown },
      h("h2", { id }, title),
      h("div", { class: "dialog-body" }, body, outcome),
      h("div", { class: "dialog-foot" }, button("Cancel", () => dialog.close()), go)));
  show();
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * Asks for the name to be typed.
 * @param {string} noun @param {string} target @param {Child} loss @param {() => Promise<void>} remove
 */
export function confirmDeletion(noun, target, loss, remove) {
  const typed = input({ required: true });
  openDialog({
    title: [`Delete the ${noun} `, name(target), "?"],
    body: [notice("warn", loss, " This cannot be undone."), field("Type its name to confirm", typed)],
    action: `Delete ${noun}`,
    danger: true,
    async submit() {
      if (typed.value !== target) throw new Error(`That is not the ${noun}'s name.`);
      await remove();
    },
  });
}

/** Says why something cannot be done. @param {Child} title @param {unknown} error */
export function showRefusal(title, error) {
  if (isUnauthenticated(error)) return;
  openDialog({ title, body: notice("bad", messageOf(error)), action: "OK", submit: async () => {} });
}

export function closeDialogs() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
}
