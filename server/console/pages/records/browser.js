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
import { hasPolicy } from "../topics/describe.js";
import { caption, emptyList, goneNotice, missingPathNotice, outageNotice } from "./captions.js";
import { recordDetail } from "./detail.js";
import { FilterBox, isBadFilter } from "./filter.js";
import { RecordList } from "./list.js";
import { lookUpForm } from "./lookup.js";
import { openReaders, PAGE_RECORDS, readForward, readNewest } from "./read.js";
import { BackwardSearch } from "./search.js";
import { Tail } from "./tail.js";
/** @import { LogRecord, Page, Partition, TopicDescription, View } from "../../lib/types.js" */
/** @import { Listing } from "./captions.js" */
/** @import { Find } from "./lookup.js" */
/** @import { Source } from "./read.js" */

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
  /** @type {Find | undefined} The look-up that the list is the answer to. */
  #find;
  /** The partitions' offsets when the topic was last described. A look-up is repeated when they move. */
  #contents = "";
  #startKind = "end";
  /** How many records were read before those that are listed. */
  #dropped = 0;
  /** Whether older records were left out because the list is full. */
  #isCut = false;
  /** @type {number[]} The partitions that the list is of. */
  #chosen = [];
  /** @type {number[]} Those of them that are out of service. */
  #down = [];
  /** @type {string[] | undefined} The filter's paths that no record has had, once any has been searched. */
  #missingPaths;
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
  #tailButton = button("", () => (this.#following ? this.#pause() : this.#submit(true)));
  #more = button("", () => (this.#searching ? this.#stopSearch() : this.#goOn()), { kind: "small" });
  #notes = h("div", { class: "slot records-notes" });
  #gaps = h("div", { class: "slot records-notes" });
  #state = h("div");
  #summary = h("div", { class: "actions" });
  #detail = h("div", { class: "slot detail-slot" });

  /** @param {View} view @param {string} topic */
  constructor({ query, signal }, topic) {
    this.#pageSignal = signal;
    this.#topic = topic;
    this.#from = positionPicker("Start from", STARTS, { kind: query.get("from"), text: query.get("at") });
    this.#partitions = input({ value: query.get("partitions") ?? "", placeholder: "All, or 1,4-7", class: "partitions" });
    this.#filter = new FilterBox(topic, query.get("filter") ?? "", () => this.#submit(this.#following));
    this.#lookUpForm = lookUpForm(topic, (find) => this.#restart(false, find));
    this.#from.kind.addEventListener("change", () => this.#from.text.required || this.#submit(false));
    signal.addEventListener("abort", () => this.#reading.abort());

    const onsubmit = (/** @type {Event} */ event) => {
      event.preventDefault();
      this.#submit(this.#following && this.#from.kind.value === "end");
    };
    const onkeydown = (/** @type {KeyboardEvent} */ event) => event.key === "Escape" && this.#list.close();
    this.element = h("section", { class: "card", "aria-label": "Records", onkeydown },
      h("div", { class: "toolbar" },
        h("form", { onsubmit },
          this.#from.fields, field("Partitions", this.#partitions), h("button", { class: "button" }, "Read")),
        this.#lookUpForm),
      h("div", { class: "filter-bar" }, this.#filter.element, this.#tailButton),
      this.#gaps,
      this.#notes,
      h("div", { class: "records" }, h("div", { class: "records-main" }, this.#list.element, this.#state), this.#detail),
      h("div", { class: "records-foot" }, this.#summary, this.#more));
    this.#restart(query.has("live"));
  }

  /** Keeps a tail's partitions, a look-up's answer and the outages up to date. @param {TopicDescription} topic */
  update({ partitions, settings }) {
    this.#lookUpForm.hidden = !hasPolicy(settings, "compact");
    const hasGrown = partitions.length > this.#partitionCount;
    this.#partitionCount = partitions.length;
    const isBack = this.#down.some((it) => !partitions[it]?.error);
    if ((this.#following && hasGrown) || isBack) return this.#restart(this.#following);
    this.#down = this.#chosen.filter((it) => partitions[it]?.error);
    patch(this.#gaps, this.#gapNotices());

    const find = this.#find;
    const contents = partitions.map((it) => `${it.start_offset}-${it.stable_offset}`).join();
    if (find && contents !== this.#contents) {
      this.#cancel();
      this.#run((signal) => this.#lookUp(find, signal));
    }
    this.#contents = contents;
  }

  /** Reads again, if that could show a record that was just produced. */
  showNews() {
    if (this.#find) this.#restart(false, this.#find);
    else if (!this.#following && (this.#startKind === "end" || this.#records.length === 0)) this.#restart(false);
  }

  /** @returns {Source} */
  get #source() {
    /** @param {Page} page */
    const onPage = ({ missing_paths: paths }) => {
      if (paths) this.#missingPaths = this.#missingPaths?.filter((it) => paths.includes(it)) ?? paths;
      patch(this.#gaps, this.#gapNotices());
    };
    return { topic: this.#topic, filter: this.#filter.applied || undefined, onPage };
  }

  /** Reads anew with all that the controls show, unless the filter is refused. @param {boolean} following */
  async #submit(following) {
    if (await this.#filter.apply()) this.#restart(following);
  }

  /** Abandons the requests that are under way. */
  #cancel() {
    this.#reading.abort();
    this.#reading = new AbortController();
  }

  /** Starts reading anew, or looks up a key. @param {boolean} following @param {Find} [find] */
  #restart(following, find) {
    if (this.#pageSignal.aborted) return;
    if (following) this.#from.reset("end");
    this.#showFollowing(following);
    this.#cancel();
    this.#records = [];
    this.#chosen = [];
    this.#down = [];
    this.#dropped = 0;
    this.#isCut = false;
    this.#missingPaths = undefined;
    this.#searching = false;
    this.#startKind = this.#from.kind.value;
    this.#find = find;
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
    if (this.#filter.isEdited) this.#submit(false);
    else if (this.#readMore) this.#run(this.#readMore);
  }

  /** Leaves what has been found, and the place to go on from. */
  #stopSearch() {
    this.#cancel();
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
      if (this.#find) {
        // An earlier answer may no longer be the key's latest.
        this.#records = [];
        this.#list.close();
      }
      this.#draw();
      if (isBadFilter(error)) this.#filter.refuse(error, this.#filter.applied);
      if (this.#records.length === 0) fill(this.#state, errorState(error));
      else fill(this.#notes, notice("bad", messageOf(error)));
    }
  }

  /** As they are now, less those that are out of service. @param {AbortSignal} signal */
  async #chosenPartitions(signal) {
    const { partitions: all } = await api.topic(this.#topic, signal);
    this.#chosen = parsePartitions(this.#partitions.value, all.length);
    this.#down = this.#chosen.filter((it) => all[it].error);
    return this.#chosen.map((it) => all[it]).filter((it) => !it.error);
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
    // One partition and an offset name one record, as a link to it does.
    if (this.#chosen.length > 1 || chosen.length === 0) return;
    if (this.#records[0]?.offset === Number(position)) return this.#list.open(this.#records[0]);
    if (this.#filter.applied) return;
    // The record can have expired since the partition was described.
    const [partition = chosen[0]] = await this.#chosenPartitions(signal);
    fill(this.#notes, goneNotice(partition, Number(position), this.#records.length > 0));
  }

  /** @param {Partition[]} partitions @param {number} wanted @param {AbortSignal} signal */
  async #readNewest(partitions, wanted, signal) {
    const { records, more, depth, partial, cutShort } = await readNewest(this.#topic, partitions, wanted, signal);
    const grew = records.length > this.#records.length;
    this.#records = records;
    const next = (/** @type {AbortSignal} */ signal) => this.#readNewest(partitions, wanted + PAGE_RECORDS, signal);
    this.#readMore = more && grew && wanted < MAX_RECORDS && !this.#following ? next : undefined;
    this.#isCut = more && !this.#readMore;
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
    const all = [...this.#records, ...page];
    this.#records = bounded(all.reverse(), MAX_RECORDS).reverse();
    this.#dropped += all.length - this.#records.length;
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
    this.#isCut = search.hasMore && !this.#readMore;
    this.#searching = false;
    this.#draw();
  }

  /** @param {Find} find @param {AbortSignal} signal */
  async #lookUp(find, signal) {
    const record = await find(signal);
    const [shown] = this.#records;
    if (record && record.partition === shown?.partition && record.offset === shown.offset) return;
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
      this.#isCut = search.records.length >= PAGE_RECORDS;
      fill(this.#notes, search.extent && notice("info", search.extent));
      this.#draw();
    } else {
      await this.#readNewest(filled, PAGE_RECORDS, signal);
      fill(this.#notes);
    }
    await tail.follow(this.#records, (records) => {
      const all = [...records, ...this.#records];
      this.#records = bounded(all, MAX_TAIL_RECORDS);
      this.#isCut ||= this.#records.length < all.length;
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
    patch(this.#state, this.#records.length === 0 && emptyList(this.#listing));
    this.#summarize();
  }

  /** @returns {Listing} */
  get #listing() {
    return {
      listed: this.#records.length,
      dropped: this.#dropped,
      isCut: this.#isCut,
      hasMore: Boolean(this.#readMore),
      isNewestFirst: this.#startKind === "end",
      isFiltered: Boolean(this.#filter.applied),
      isFromMiddle: !["start", "end"].includes(this.#startKind),
      isLookUp: Boolean(this.#find),
      isFollowing: this.#following,
      isSearching: this.#searching,
      hasOutage: this.#down.length > 0,
    };
  }

  #gapNotices() {
    return [outageNotice(this.#down), !this.#searching && missingPathNotice(this.#missingPaths ?? [])];
  }

  #summarize() {
    patch(this.#gaps, this.#gapNotices());
    patch(this.#summary,
      this.#searching && badge("info", "Searching"),
      this.#following && badge("good", "Live"),
      this.#records.length > 0 && muted(caption(this.#listing)),
      this.#held > 0 && muted(`· ${plural(this.#held, "new record")} held back while one is open`));
  }
}
