// A table that sorts, filters and pages. Only one page is in the document, however many rows there are.

import { h, patch } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { input } from "./form.js";
import { emptyState, iconButton } from "./parts.js";
/** @import { Child } from "../lib/dom.js" */

const PAGE_ROWS = 50;
const collator = new Intl.Collator("en", { numeric: true });

/**
 * @template Row
 * @typedef {{ title: string, cell: (row: Row) => Child, sort?: (row: Row) => string | number,
 *   numeric?: boolean }} Column
 */

/** @param {string | number} a @param {string | number} b */
const compare = (a, b) =>
  typeof a === "number" && typeof b === "number" ? a - b : collator.compare(String(a), String(b));

/** @template Row */
export class Table {
  /** @type {Row[]} */
  #rows = [];
  /** @type {Row[]} */
  #matching = [];
  /** @type {Column<Row> | undefined} */
  #sortedBy;
  #descending = false;
  #page = 0;
  #options;
  #headings;
  #filter;
  #table;
  #pager;
  #body = h("tbody");
  #nothing = h("div");
  #range = h("span", { class: "muted" });
  #previous = iconButton("previous", "Previous page", () => this.#turn(this.#page - 1));
  #next = iconButton("next", "Next page", () => this.#turn(this.#page + 1));

  /**
   * @param {{ label: string, columns: Column<Row>[], empty?: Node, actions?: Child,
   *   text?: (row: Row) => string }} options With `text`, there is a filter, which looks in it.
   */
  constructor(options) {
    const { label, columns, text, actions } = (this.#options = options);
    const hint = `Filter ${label.toLowerCase()}`;
    const size = Math.max(20, hint.length);
    this.#filter = input({ type: "search", size, placeholder: hint, "aria-label": hint, oninput: () => this.#arrange(0) });
    this.#headings = columns.map((column) =>
      h("th", { scope: "col", class: column.numeric && "numeric" },
        column.sort ? h("button", { type: "button", onclick: () => this.#sort(column) }, column.title) : column.title));
    this.#table = h("table", { "aria-label": label }, h("thead", {}, h("tr", {}, this.#headings)), this.#body);
    this.#pager = h("div", { class: "pager" }, this.#range, this.#previous, this.#next);
    this.element = h("section", { class: "card" },
      h("div", { class: "card-head" }, h("h2", {}, label), h("div", { class: "actions" }, text && this.#filter, actions)),
      h("div", { class: "scroll" }, this.#table), this.#nothing, this.#pager);
  }

  /** @param {Row[]} rows */
  update(rows) {
    this.#rows = rows;
    this.#arrange(this.#page);
  }

  /** @param {Column<Row>} column */
  #sort(column) {
    this.#descending = column === this.#sortedBy ? !this.#descending : Boolean(column.numeric);
    this.#sortedBy = column;
    const order = this.#descending ? "descending" : "ascending";
    this.#headings.forEach((it, index) => (it.ariaSort = this.#options.columns[index] === column ? order : null));
    this.#arrange(0);
  }

  /** @param {number} page */
  #arrange(page) {
    const wanted = this.#filter.value.trim().toLowerCase();
    this.#matching = this.#rows.filter((row) => !wanted || this.#options.text?.(row).toLowerCase().includes(wanted));
    const key = this.#sortedBy?.sort;
    if (key) this.#matching.sort((a, b) => (this.#descending ? -1 : 1) * compare(key(a), key(b)));
    this.#turn(page);
  }

  /** @param {number} page */
  #turn(page) {
    const total = this.#matching.length;
    this.#page = Math.max(0, Math.min(page, Math.ceil(total / PAGE_ROWS) - 1));
    const first = this.#page * PAGE_ROWS;
    const shown = this.#matching.slice(first, first + PAGE_ROWS);
    const cells = (/** @type {Row} */ row) =>
      this.#options.columns.map(({ cell, numeric }) => h("td", { class: numeric && "numeric" }, cell(row)));
    patch(this.#body, shown.map((row) => h("tr", {}, cells(row))));

    const none = this.#rows.length ? emptyState("search", "Nothing matches", "Try a shorter filter.") : this.#options.empty;
    patch(this.#nothing, total === 0 && none);
    patch(this.#range, `${count(first + 1)}–${count(first + shown.length)} of ${count(total)}`);
    this.#table.hidden = total === 0;
    this.#filter.hidden = this.#rows.length === 0;
    this.#pager.hidden = total <= PAGE_ROWS;
    this.#previous.ariaDisabled = String(first === 0);
    this.#next.ariaDisabled = String(first + PAGE_ROWS >= total);
  }
}
