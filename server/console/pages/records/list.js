// The rows of records. One row is a tab stop; the arrow keys move, and Enter opens.

import { h } from "../../lib/dom.js";
import { bytes, timestamp } from "../../lib/format.js";
import { keyOf, sizeOf, valueOf } from "../../lib/payload.js";
import { preview } from "./views.js";
/** @import { LogRecord } from "../../lib/types.js" */

const COLUMNS = [
  ["Partition", "col-partition numeric"],
  ["Offset", "col-offset numeric"],
  ["Event time (UTC)", "col-time"],
  ["Key", "col-key"],
  ["Value", "col-value"],
  ["Size", "col-size numeric"],
];

export class RecordList {
  /** @type {Map<LogRecord, HTMLElement>} */
  #rows = new Map();
  /** @type {LogRecord | undefined} */
  #opened;
  #onOpen;
  #body = h("tbody");

  /** @param {(record: LogRecord | undefined) => void} onOpen */
  constructor(onOpen) {
    this.#onOpen = onOpen;
    const headings = COLUMNS.map(([title, kind]) => h("th", { scope: "col", class: kind }, title));
    this.element = h("div", { class: "scroll record-list" },
      h("table", { "aria-label": "Records" }, h("thead", {}, h("tr", {}, headings)), this.#body));
  }

  get isOpen() {
    return this.#opened !== undefined;
  }

  /** Rows that stay are not touched, so they keep the focus. @param {LogRecord[]} records */
  show(records) {
    const hadFocus = this.#body.contains(document.activeElement);
    const rows = new Map(records.map((record) => [record, this.#rows.get(record) ?? this.#row(record)]));
    for (const [record, row] of this.#rows) if (!rows.has(record)) row.remove();
    let next = this.#body.firstChild;
    for (const row of rows.values()) {
      if (row === next) next = row.nextSibling;
      else this.#body.insertBefore(row, next);
    }
    this.#rows = rows;
    this.element.hidden = records.length === 0;
    const first = rows.get(records[0]);
    if (first && !this.#body.querySelector("[tabindex='0']")) first.tabIndex = 0;
    if (hadFocus && !this.#body.contains(document.activeElement)) first?.focus({ preventScroll: true });
  }

  /** @param {LogRecord | undefined} record */
  open(record) {
    this.#opened = record;
    for (const [other, row] of this.#rows) row.ariaCurrent = other === record ? "true" : null;
    this.#onOpen(record);
  }

  close() {
    if (!this.#opened) return;
    if (document.activeElement?.closest(".detail")) this.#rows.get(this.#opened)?.focus();
    this.open(undefined);
  }

  /** @param {LogRecord} record */
  #row(record) {
    const cells = [
      String(record.partition),
      String(record.offset),
      timestamp(record.event_time),
      preview(keyOf(record), "null"),
      preview(valueOf(record), "tombstone"),
      bytes(sizeOf(keyOf(record)) + sizeOf(valueOf(record))),
    ];
    const row = h("tr", {
      tabindex: -1,
      onclick: () => this.open(record),
      onkeydown: (event) => this.#onKey(event, record),
      onfocus: () => this.#rows.forEach((other) => (other.tabIndex = other === row ? 0 : -1)),
    }, cells.map((cell, index) => h("td", { class: COLUMNS[index][1] }, cell)));
    return row;
  }

  /** @param {KeyboardEvent} event @param {LogRecord} record */
  #onKey(event, record) {
    const records = [...this.#rows.keys()];
    const at = records.indexOf(record);
    const opens = event.key === "Enter" || event.key === " ";
    const to = opens ? at : { ArrowDown: at + 1, ArrowUp: at - 1, Home: 0, End: records.length - 1 }[event.key];
    if (to === undefined || !records[to]) return;
    event.preventDefault();
    this.#rows.get(records[to])?.focus();
    if (opens || this.isOpen) this.open(records[to]);
  }
}
