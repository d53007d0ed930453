// The record browser: chooses what to read, and puts the list beside the record that is open.

import { api, messageOf } from "../../lib/api.js";
import { fill, h, patch } from "../../lib/dom.js";
import { plural, sum } from "../../lib/format.js";
import { parsePartitions } from "../../lib/partitions.js";
import { weightOf } from "../../lib/payload.js";
import { remember } from "../../lib/routes.js";
import { field, input } from "../../ui/form.js";
import { icon } from "../../ui/icons.js";
import { badge, button, emptyState, errorState, loadingState, muted, notice } from "../../ui/parts.js";
import { positionPicker } from "../../ui/position.js";
import { recordDetail } from "./detail.js";
import { FilterBox, isBadFilter } from "./filter.js";
import { RecordList } from "./list.js";
import { lookUpForm } from "./lookup.js";
import { openReaders, PAGE_RECORDS, readForward, readNewest } from "./read.js";
import { BackwardSearch } from "./search.js";
import { Tail } from "./tail.js";
/** @import { LogRecord, Partition, Topic, View } from "../../lib/types.js" */
/** @import { Find } from "./lookup.js" */

const STARTS = { end: "Newest", start: "Oldest", offset: "An offset", event: "An event time", append: "An append time" };
/** The list holds no more than these, and drops from the end that the user is moving away from. */
const MAX_RECORDS = 1000;
const MAX_TAIL_RECORDS = 100;
const MAX_WEIGHT = 64 << 20;
const TOO_MUCH = "There was too much to read, so these may not be the newest. Choose a partition and an offset.";

/** The first records, as many as fit. @param {LogRecord[]} records @param {number} limit */
function bounded(records, limit) {
  let weight = 0;
  return records.slice(0, limit).filter((record, index) => (weight += weightOf(record)) <= MAX_WEIGHT || index === 0);
}

/** @param {Partition} partition */
const hasRecords = ({ start_offset, end_offset }) => end_offset > start_offset;

export class RecordBrowser {
  /** @type {LogRecord[]} */
  #records = [];
  /** @type {((signal: AbortSignal) => Promise<void>) | undefined} */
  #readMore;
  #following = false;
  #searching = false;
  /** Whether the list is the answer to a look-up. */
  #lookedUp = false;
  /** How many records the tail has taken in while an open record held the list still. */
  #held = 0;
  #reading = new AbortController();
  #partitionCount = Infinity;
  #pageSignal;
  #topic;
  #from;
  #partitions;
  #list = new RecordList((record) => this.#open(record));
  #filter;
  #lookUpForm;
  #tailButton = button("", () => (this.#following ? this.#pause() : this.#restart(true)));
  #more = button("", () => (this.#searching ? this.#stopSearch() : this.#goOn()), { kind: "small" });
  #notes = h("div", { class: "slot records-notes" });
  #state = h("div");
  #summary = h("div", { class: "actions" });
  #detail = h("div", { class: "slot detail-slot" });

  /** @param {View} view @param {string} topic */
  constructor({ query, signal }, topic) {
    this.#pageSignal = signal;
    this.#topic = topic;
    this.#from = positionPicker("Start from", STARTS, { kind: query.get("from"), text: query.get("at") });
    this.#partitions = input({ value: query.get("partitions") ?? "", placeholder: "All, or 1,4-7", class: "partitions" });
    this.#filter = new FilterBox(topic, query.get("filter") ?? "", () => this.#restart(this.#following));
    this.#lookUpForm = lookUpForm(topic, (find) => this.#restart(false, find));
    this.#from.kind.addEventListener("change", () => this.#from.text.required || this.#restart(false));
    signal.addEventListener("abort", () => this.#reading.abort());

    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#restart(this.#following && this.#from.kind.value === "end");
    };
    const onkeydown = (/** @type {KeyboardEvent} */ event) => event.key === "Escape" && this.#list.close();
    this.element = h("section", { class: "card", "aria-label": "Records", onkeydown },
      h("div", { class: "toolbar" },
        h("form", { onsubmit },
          this.#from.fields, field("Partitions", this.#partitions), h("button", { class: "button" }, "Read")),
        this.#lookUpForm),
      h("div", { class: "filter-bar" }, this.#filter.element, this.#tailButton),
      this.#notes,
      h("div", { class: "records" }, h("div", { class: "records-main" }, this.#list.element, this.#state), this.#detail),
      h("div", { class: "records-foot" }, this.#summary, this.#more));
    this.#restart(query.has("live"));
  }

  /** A tail takes in the partitions that are added while it runs. @param {Topic} topic */
  update({ partition_count, settings }) {
    this.#lookUpForm.hidden = !settings["cleanup.policy"]?.includes("compact");
    if (this.#following && partition_count > this.#partitionCount) this.#restart(true);
    this.#partitionCount = partition_count;
  }

  /** Reads again, if that could show a record that was just produced. */
  showNews() {
    if (this.#following || this.#lookedUp) return;
    if (this.#from.kind.value === "end" || this.#records.length === 0) this.#restart(false);
  }

  get #source() {
    return { topic: this.#topic, filter: this.#filter.applied || undefined };
  }

  /** Starts reading anew, or looks up a key. @param {boolean} following @param {Find} [find] */
  #restart(following, find) {
    if (this.#pageSignal.aborted) return;
    if (following) this.#from.reset("end");
    this.#showFollowing(following);
    this.#reading.abort();
    this.#reading = new AbortController();
    this.#records = [];
    this.#searching = false;
    this.#lookedUp = Boolean(find);
    this.#readMore = undefined;
    this.#list.close();
    this.#draw();
    fill(this.#notes);
    fill(this.#summary);
    fill(this.#state, loadingState());
    this.#run((signal) => (find ? this.#lookUp(find, signal) : this.#read(signal)));
  }

  /** @param {boolean} following */
  #showFollowing(following) {
    this.#following = following;
    this.#tailButton.ariaPressed = String(following);
    fill(this.#tailButton, icon(following ? "pause" : "play"), "Live tail");
    const from = this.#from.kind.value;
    remember({
      from: from === "end" ? "" : from,
      at: this.#from.text.value,
      partitions: this.#partitions.value,
      filter: this.#filter.applied,
      live: following ? "1" : "",
    });
  }

  /** Stops the tail, and leaves its records where they are. */
  #pause() {
    this.#reading.abort();
    this.#showFollowing(false);
    this.#draw();
    // A filtered tail has not searched the whole topic, so an empty list does not mean that nothing matches.
    if (this.#filter.applied && this.#records.length === 0) {
      fill(this.#state, emptyState("search", "No match so far", "Choose Read to search further back."));
    }
  }

  #goOn() {
    if (this.#readMore) this.#run(this.#readMore);
  }

  /** Leaves what has been found, and the place to go on from. */
  #stopSearch() {
    this.#reading.abort();
    this.#reading = new AbortController();
    this.#searching = false;
    this.#draw();
  }

  /** @param {(signal: AbortSignal) => Promise<void>} work */
  async #run(work) {
    const { signal } = this.#reading;
    try {
      await work(signal);
    } catch (error) {
      if (signal.aborted) return;
      this.#searching = false;
      this.#showFollowing(false);
      this.#draw();
      if (isBadFilter(error)) this.#filter.refuse(error, this.#filter.applied);
      if (this.#records.length === 0) fill(this.#state, errorState(error));
      else fill(this.#notes, notice("bad", messageOf(error)));
    }
  }

  /** As they are now, less those that are out of service. @param {AbortSignal} signal */
  async #chosenPartitions(signal) {
    const { partitions: all } = await api.topic(this.#topic, signal);
    return parsePartitions(this.#partitions.value, all.length).map((it) => all[it]).filter((it) => !it.error);
  }

  /** @param {AbortSignal} signal */
  async #read(signal) {
    const { position, time } = this.#from.read();
    const chosen = await this.#chosenPartitions(signal);
    const filled = chosen.filter(hasRecords);
    if (this.#following) return this.#follow(chosen, signal);
    if (position === "end" && this.#filter.applied) {
      return this.#searchBack(new BackwardSearch(this.#source, filled), PAGE_RECORDS, signal);
    }
    if (position === "end") return this.#readNewest(filled, PAGE_RECORDS, signal);
    if (time || !/^\d/.test(position)) return this.#readForward(openReaders(this.#source, filled, position, time), signal);

    // The broker refuses an offset that a partition lacks, so each is read from the nearest that it has.
    const reaching = filled.filter((it) => it.end_offset > Number(position));
    await this.#readForward([
      ...openReaders(this.#source, reaching.filter((it) => it.start_offset <= Number(position)), position),
      ...openReaders(this.#source, reaching.filter((it) => it.start_offset > Number(position)), "start"),
    ], signal);
    if (chosen.length === 1 && this.#records[0]?.offset === Number(position)) this.#list.open(this.#records[0]);
  }

  /** @param {Partition[]} partitions @param {number} wanted @param {AbortSignal} signal */
  async #readNewest(partitions, wanted, signal) {
    const { records, more, depth, partial, cutShort } = await readNewest(this.#topic, partitions, wanted, signal);
    const grew = records.length > this.#records.length;
    this.#records = records;
    const next = (/** @type {AbortSignal} */ signal) => this.#readNewest(partitions, wanted + PAGE_RECORDS, signal);
    this.#readMore = more && grew && wanted < MAX_RECORDS && !this.#following ? next : undefined;
    fill(this.#notes, cutShort
      ? notice("warn", TOO_MUCH)
      : partial && notice("info", `These are the newest of each partition's last ${plural(depth, "offset")}.`));
    this.#draw();
  }

  /** @param {ReturnType<typeof openReaders>} readers @param {AbortSignal} signal */
  async #readForward(readers, signal) {
    if (this.#filter.applied) return this.#searchForward(readers, signal);
    const again = (/** @type {AbortSignal} */ signal) => this.#readForward(readers, signal);
    this.#readMore = undefined;
    try {
      this.#append(await readForward(readers, signal));
    } finally {
      if (!signal.aborted && readers.some((it) => !it.atEnd)) this.#readMore = again;
    }
    this.#draw();
  }

  /** @param {LogRecord[]} page */
  #append(page) {
    this.#records = bounded([...this.#records, ...page].reverse(), MAX_RECORDS).reverse();
  }

  /** Goes on until it has a page of matches. @param {ReturnType<typeof openReaders>} readers @param {AbortSignal} signal */
  async #searchForward(readers, signal) {
    const hasMore = () => readers.some((it) => !it.atEnd);
    this.#readMore = (signal) => this.#searchForward(readers, signal);
    this.#searching = true;
    for (let found = 0, weight = 0; found < PAGE_RECORDS && weight < MAX_WEIGHT / 4 && hasMore(); ) {
      this.#draw();
      const page = await readForward(readers, signal);
      found += page.length;
      weight += sum(page, weightOf);
      this.#append(page);
    }
    if (!hasMore()) this.#readMore = undefined;
    this.#searching = false;
    this.#draw();
  }

  /** @param {BackwardSearch} search @param {number} wanted @param {AbortSignal} signal */
  async #searchBack(search, wanted, signal) {
    this.#readMore = (signal) => this.#searchBack(search, wanted, signal);
    this.#searching = true;
    while (search.hasMore && search.records.length < wanted) {
      this.#draw();
      await search.widen(wanted, signal);
      this.#records = search.records;
      fill(this.#notes, search.cutShort ? notice("warn", TOO_MUCH) : search.extent && notice("info", search.extent));
    }
    const next = (/** @type {AbortSignal} */ signal) => this.#searchBack(search, wanted + PAGE_RECORDS, signal);
    this.#readMore = search.hasMore && wanted < MAX_RECORDS ? next : undefined;
    this.#searching = false;
    this.#draw();
  }

  /** @param {Find} find @param {AbortSignal} signal */
  async #lookUp(find, signal) {
    const record = await find(signal);
    this.#records = record ? [record] : [];
    this.#draw();
    this.#list.open(record);
  }

  /** @param {Partition[]} partitions @param {AbortSignal} signal */
  async #follow(partitions, signal) {
    const tail = new Tail(this.#source, partitions, signal);
    await tail.open();
    // The newest are read only now, so that no record falls between them and the tail.
    const filled = (await this.#chosenPartitions(signal)).filter(hasRecords);
    if (this.#filter.applied) {
      // One round only, since the tail is waiting.
      const search = new BackwardSearch(this.#source, filled);
      await search.widen(PAGE_RECORDS, signal);
      this.#records = search.records;
      fill(this.#notes, search.extent && notice("info", search.extent));
      this.#draw();
    } else {
      await this.#readNewest(filled, PAGE_RECORDS, signal);
      fill(this.#notes);
    }
    await tail.follow(this.#records, (records) => {
      this.#records = bounded([...records, ...this.#records], MAX_TAIL_RECORDS);
      if (tail.skipped) patch(this.#notes, notice("info", "Records came faster than they can be shown, so some were skipped."));
      this.#held += records.length;
      if (this.#list.isOpen) this.#summarize();
      else this.#draw();
    });
  }

  /** @param {LogRecord | undefined} record */
  #open(record) {
    fill(this.#detail, record && recordDetail(record, () => this.#list.close()));
    this.#detail.scrollTop = 0;
    // On a narrow screen the record is below the list.
    if (record && matchMedia("(max-width: 960px)").matches) this.#list.element.scrollIntoView();
    if (!record && this.#following) this.#draw();
  }

  #draw() {
    this.#held = 0;
    this.#list.show(this.#records);
    this.#more.hidden = !this.#readMore;
    patch(this.#more, this.#searching ? "Stop searching" : this.#filter.applied ? "Search further" : "Load more");
    patch(this.#state, this.#records.length === 0 && this.#emptyState());
    this.#summarize();
  }

  #emptyState() {
    const { applied } = this.#filter;
    if (this.#lookedUp) return emptyState("search", "That key has no value", "It was deleted, expired or never written.");
    if (this.#following) {
      return emptyState("overview", `Waiting for ${applied ? "matches" : "records"}`, "They appear here as they arrive.");
    }
    if (this.#searching) return emptyState("search", "Searching…", "Matches appear here as they are found.");
    if (applied && this.#readMore) return emptyState("search", "No match so far", "There is more to search.");
    if (applied && this.#from.text.required) return emptyState("search", "No match from there on", "Try an earlier place.");
    if (applied) return emptyState("search", "Nothing matches", "The filter picks no record in these partitions.");
    if (this.#from.text.required) return emptyState("search", "No records from there on", "Try an earlier place.");
    return emptyState("topics", "No records", "Produce one, or start the live tail and wait for some.");
  }

  #summarize() {
    const total = this.#records.length;
    const order = this.#from.kind.value === "end" ? "newest first" : "oldest first";
    const listed = `${plural(total, this.#filter.applied ? "matching record" : "record")}, ${order}`;
    patch(this.#summary,
      this.#searching && badge("info", "Searching"),
      this.#following && badge("good", "Live"),
      total > 0 && muted(this.#lookedUp ? "The key's latest record, whatever the filter and partitions" : listed),
      this.#held > 0 && muted(`· ${plural(this.#held, "new record")} held back while one is open`));
  }
}
