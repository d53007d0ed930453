// Asks a compacted topic for a key's latest record.

import { api, codeOf } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { hexToBase64 } from "../../lib/payload.js";
import { field, input, select } from "../../ui/form.js";
/** @import { LogRecord } from "../../lib/types.js" */
/** @typedef {(signal: AbortSignal) => Promise<LogRecord | undefined>} Find Gives nothing if the key has no value. */

/** It starts hidden. @param {string} topic @param {(find: Find) => void} onLookUp */
export function lookUpForm(topic, onLookUp) {
  const key = input({ class: "code" });
  const format = select({ text: "Text", hex: "Hex" });

  /** @type {Find} */
  async function find(signal) {
    const query = format.value === "hex" ? { key_base64: hexToBase64(key.value) } : { key: key.value };
    try {
      return await api.latest(topic, query, signal);
    } catch (error) {
      if (codeOf(error) !== "not_found") throw error;
      return undefined;
    }
  }
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    onLookUp(find);
  };
  return h("form", { onsubmit, hidden: true },
    field("Look up key", key), field("Written as", format), h("button", { class: "button" }, "Look up"));
}
