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

  /** @param {string} text @param {boolean} isHex @param {AbortSignal} signal */
  async function find(text, isHex, signal) {
    const query = isHex ? { key_base64: hexToBase64(text) } : { key: text };
    try {
      return await api.latest(topic, query, signal);
    } catch (error) {
      if (codeOf(error) !== "not_found") throw error;
      return undefined;
    }
  }
  const onsubmit = (/** @type {Event} */ event) => {
    event.preventDefault();
    // The look-up is repeated as the topic changes, whatever has been typed since.
    onLookUp(find.bind(null, key.value, format.value === "hex"));
  };
  return h("form", { onsubmit, hidden: true },
    field("Look up key", key), field("Written as", format), h("button", { class: "button" }, "Look up"));
}
