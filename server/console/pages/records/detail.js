// Everything about one record.

import { fill, h, name } from "../../lib/dom.js";
import { plural, timestamp } from "../../lib/format.js";
import { keyOf, valueOf } from "../../lib/payload.js";
import { recordHref } from "../../lib/routes.js";
import { head } from "../../lib/text.js";
import { button, iconButton, muted } from "../../ui/parts.js";
import { copy, isLong, payloadView, preview } from "./views.js";
/** @import { Header, LogRecord } from "../../lib/types.js" */

const MAX_HEADERS = 200;
const MAX_HEADER_NAME = 200;

/** @param {Header} header @param {string} file */
function headerValue(header, file) {
  const value = valueOf(header);
  const expand = () => {
    fill(cell, payloadView("Header", value, "null", `${file}.header`));
    cell.querySelector("pre")?.focus();
  };
  /** @type {HTMLElement} */
  const cell = h("dd", {}, preview(value, "null"), isLong(value) && button("Show all", expand, { kind: "small" }));
  return cell;
}

/** @param {Header[]} headers @param {string} file */
function headerList(headers, file) {
  const rows = headers.slice(0, MAX_HEADERS).flatMap((header) => [
    h("dt", {}, name(head(header.key, MAX_HEADER_NAME))),
    headerValue(header, file),
  ]);
  return h("section", { class: "payload", "aria-label": "Headers" },
    h("div", { class: "payload-head" }, h("h3", {}, "Headers")),
    h("dl", { class: "facts" }, rows),
    headers.length > MAX_HEADERS && muted(`And ${plural(headers.length - MAX_HEADERS, "other")}.`));
}

/** @param {LogRecord} record @param {() => void} onClose */
export function recordDetail(record, onClose) {
  const { topic, partition, offset } = record;
  const file = `${topic}-${partition}-${offset}`;
  const address = new URL(recordHref(topic, partition, offset), location.href).href;
  return h("aside", { class: "detail", "aria-label": "Record" },
    h("div", { class: "payload-head" },
      h("h2", {}, `Partition ${partition}, offset ${offset}`),
      iconButton("link", "Copy a link to the record", () => copy(address)),
      iconButton("close", "Close the record", onClose)),
    h("dl", { class: "facts" },
      h("dt", {}, "Event time"), h("dd", {}, `${timestamp(record.event_time)} UTC`),
      h("dt", {}, "Append time"), h("dd", {}, `${timestamp(record.append_time)} UTC`)),
    payloadView("Key", keyOf(record), "null", `${file}.key`),
    payloadView("Value", valueOf(record), "tombstone", `${file}.value`),
    record.headers.length > 0 && headerList(record.headers, file));
}
