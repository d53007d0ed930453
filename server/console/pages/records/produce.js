// Produces one record. Text and JSON are stored exactly as they were typed.

import { api, messageOf } from "../../lib/api.js";
import { h, name } from "../../lib/dom.js";
import { hexToBase64 } from "../../lib/payload.js";
import { recordHref } from "../../lib/routes.js";
import { openDialog } from "../../ui/dialog.js";
import { field, input, select, textarea } from "../../ui/form.js";
import { button, iconButton } from "../../ui/parts.js";
import { toast } from "../../ui/toast.js";
/** @import { Topic } from "../../lib/types.js" */

/** @param {"key" | "value"} part @param {string} format @param {string} text */
function encode(part, format, text) {
  if (format === "null") return { [part]: null };
  if (format === "hex") return { [`${part}_base64`]: hexToBase64(text) };
  try {
    if (format === "json") JSON.parse(text);
  } catch (cause) {
    throw new Error(`The ${part} is not JSON: ${messageOf(cause)}`, { cause });
  }
  return { [part]: text };
}

/** An empty box is no key. Choosing a format while the box is empty gives the empty key. */
function keyEditor() {
  const format = select({ null: "No key", text: "Text", hex: "Hex" });
  const key = input({ placeholder: "No key" });
  let lastFormat = "text";
  key.addEventListener("input", () => {
    format.value = key.value ? lastFormat : "null";
    key.placeholder = "No key";
  });
  format.addEventListener("change", () => {
    if (format.value === "null") key.value = "";
    else lastFormat = format.value;
    key.placeholder = format.value === "null" ? "No key" : "An empty key";
  });
  return {
    element: h("div", { class: "row" }, field("Key", key), field("Key format", format)),
    read: () => encode("key", format.value, key.value),
  };
}

function headerEditor() {
  /** @type {Set<{ key: HTMLInputElement, value: HTMLInputElement }>} */
  const headers = new Set();
  const add = button("Add a header", () => {
    const header = {
      key: input({ required: true, placeholder: "Name", "aria-label": "Header name" }),
      value: input({ placeholder: "Value", "aria-label": "Header value" }),
    };
    const row = h("div", { class: "header-row" }, header.key, header.value, iconButton("close", "Remove the header", () => {
      headers.delete(header);
      row.remove();
      add.focus();
    }));
    headers.add(header);
    add.before(row);
    header.key.focus();
  }, { icon: "plus", kind: "small" });
  return {
    element: h("div", { class: "headers" }, add),
    read: () => [...headers].map(({ key, value }) => ({ key: key.value, value: value.value })),
  };
}

/** @param {Topic} topic @param {() => void} onProduced */
export function produceDialog(topic, onProduced) {
  const key = keyEditor();
  const valueFormat = select({ text: "Text", json: "JSON", hex: "Hex", null: "Tombstone" });
  const value = textarea({ rows: 7 });
  valueFormat.addEventListener("change", () => (value.disabled = valueFormat.value === "null"));
  const partition = input({ type: "number", min: 0, max: topic.partition_count - 1, placeholder: "By key" });
  const headers = headerEditor();

  openDialog({
    title: ["Produce to ", name(topic.name)],
    action: "Produce",
    body: [
      key.element,
      field("Value", value),
      h("div", { class: "row" }, field("Value format", valueFormat), field("Partition", partition)),
      headers.element,
    ],
    async submit() {
      const { records: [placed] } = await api.produce(topic.name, {
        ...key.read(),
        ...encode("value", valueFormat.value, value.value),
        headers: headers.read(),
        partition: partition.value ? partition.valueAsNumber : undefined,
      });
      const place = `partition ${placed.partition}, offset ${placed.offset}`;
      toast("Produced to ", h("a", { href: recordHref(topic.name, placed.partition, placed.offset) }, place));
      onProduced();
    },
  });
}
