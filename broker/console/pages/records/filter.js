// The box for a filter, which the broker evaluates. One that it refuses leaves the last in force.

import { api, codeOf, messageOf } from "../../lib/api.js";
import { fill, h } from "../../lib/dom.js";
import { field, input } from "../../ui/form.js";
import { notice } from "../../ui/parts.js";

const EXAMPLE = 'value.origin == "JFK" && value.delay > 60';
const HINT = "Enter applies it. Names: key, value.field, text, headers.name, event_time";

/** @param {unknown} error */
export const isBadFilter = (error) => codeOf(error) === "invalid_argument" && /^(the|a) filter /.test(messageOf(error));

export class FilterBox {
  #checking = new AbortController();
  #problem = h("div", { class: "slot" });
  #input;
  #topic;
  #onChange;

  /** @param {string} topic @param {string} expression @param {() => void} onChange */
  constructor(topic, expression, onChange) {
    this.#topic = topic;
    this.#onChange = onChange;
    /** The filter in force, which is empty for none. */
    this.applied = expression.trim() && expression;
    const oninput = () => this.#input.value || this.#apply();
    this.#input = input({ type: "search", class: "code", value: expression, placeholder: EXAMPLE, oninput });
    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#apply();
    };
    this.element = h("form", { class: "record-filter", onsubmit }, field("Filter", this.#input, HINT), this.#problem);
  }

  /** Shows the broker's objection, with the caret where it points. @param {unknown} error @param {string} expression */
  refuse(error, expression) {
    const message = messageOf(error);
    fill(this.#problem, notice("bad", message));
    this.#input.ariaInvalid = "true";
    const place = /^the filter is wrong at character (\d+)/.exec(message)?.[1];
    if (!place || this.#input.value !== expression) return;
    // The broker counts code points from 1, and the caret counts UTF-16 units from 0.
    const caret = [...expression].slice(0, Number(place) - 1).join("").length;
    this.#input.focus();
    this.#input.setSelectionRange(caret, caret);
  }

  async #apply() {
    this.#checking.abort();
    const { signal } = (this.#checking = new AbortController());
    const filter = this.#input.value.trim() && this.#input.value;
    try {
      if (filter) await api.records(this.#topic, { filter, from: "end", partition: 0, limit: 1 }, signal);
    } catch (error) {
      if (signal.aborted) return;
      // Any other failure is for the read that follows to report.
      if (isBadFilter(error)) return this.refuse(error, filter);
    }
    fill(this.#problem);
    this.#input.ariaInvalid = null;
    this.applied = filter;
    this.#onChange();
  }
}
