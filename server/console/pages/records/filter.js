// The box for a filter, which the broker evaluates. One that it refuses leaves the last in force.

import { api, ApiError, messageOf } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { field, input } from "../../ui/form.js";
import { notice } from "../../ui/parts.js";

const EXAMPLE = 'value.origin == "JFK" && value.delay > 60';
const HINT = "Enter applies it. Names: key, value.field, text, headers.name, event_time";

/** Where the broker found a filter wrong, or nothing for any other error. @param {unknown} error */
const positionOf = (error) => (error instanceof ApiError ? error.position : undefined);
/** @param {unknown} error */
export const isBadFilter = (error) => positionOf(error) !== undefined;

export class FilterBox {
  #checking = new AbortController();
  #problem = h("div", { class: "slot" });
  #input;
  #topic;

  /** @param {string} topic @param {string} expression @param {() => void} onSubmit */
  constructor(topic, expression, onSubmit) {
    this.#topic = topic;
    /** The filter in force, which is empty for none. */
    this.applied = expression.trim() && expression;
    const oninput = () => this.#input.value || onSubmit();
    this.#input = input({ type: "search", class: "code", value: expression, placeholder: EXAMPLE, oninput });
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      onSubmit();
    };
    this.element = h("form", { class: "record-filter", onsubmit }, field("Filter", this.#input, HINT), this.#problem);
  }

  /** Shows the broker's objection, with the caret where it points. @param {unknown} error @param {string} expression */
  refuse(error, expression) {
    fill(this.#problem, notice("bad", messageOf(error)));
    this.#input.ariaInvalid = "true";
    const place = positionOf(error);
    if (!place || this.#input.value !== expression) return;
    // The broker counts code points from 1, and the caret counts UTF-16 units from 0.
    const caret = [...expression].slice(0, place - 1).join("").length;
    this.#input.focus();
    this.#input.setSelectionRange(caret, caret);
  }

  get #typed() {
    return this.#input.value.trim() && this.#input.value;
  }

  /** Whether the box shows another filter than the one in force. */
  get isEdited() {
    return this.#typed !== this.applied;
  }

  /** Puts the filter that is shown in force. Returns false if the broker refuses it, or a later call overtakes this one. */
  async apply() {
    this.#checking.abort();
    const { signal } = (this.#checking = new AbortController());
    const filter = this.#typed;
    try {
      if (filter) await api.records(this.#topic, { filter, from: "end", partition: 0, limit: 1 }, signal);
    } catch (error) {
      if (signal.aborted) return false;
      // Any other failure is for the read that follows to report.
      if (isBadFilter(error)) {
        this.refuse(error, filter);
        return false;
      }
    }
    fill(this.#problem);
    this.#input.ariaInvalid = null;
    this.applied = filter;
    return true;
  }
}
