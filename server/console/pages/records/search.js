// Looks for the newest records that a filter picks. The broker reads only forwards, so each round
// begins further from the end than the last.

import { most, plural } from "../../lib/format.js";
import { openReaders, survey } from "./read.js";
/** @import { LogRecord, Partition } from "../../lib/types.js" */
/** @import { Source } from "./read.js" */

/** The first round reads about this many offsets in all. */
const FIRST_OFFSETS = 2000;
const GROWTH = 4;

export class BackwardSearch {
  /** @type {LogRecord[]} Newest first. */
  records = [];
  /** Whether there were too many matches to read. */
  cutShort = false;
  /** How many of each partition's last offsets have been searched. */
  #depth = 0;
  #kept = 0;
  #longest;
  #source;
  #partitions;

  /** @param {Source} source @param {Partition[]} partitions None is empty. */
  constructor(source, partitions) {
    this.#source = source;
    this.#partitions = partitions;
    this.#longest = partitions.length && most(partitions, (it) => it.end_offset - it.start_offset);
  }

  get #isWhole() {
    return this.#depth >= this.#longest;
  }

  /** Whether the last round may have found more than it kept. */
  get #isFull() {
    return this.#kept > 0 && this.records.length >= this.#kept;
  }

  /** Whether another round could find more. */
  get hasMore() {
    return !this.cutShort && (!this.#isWhole || this.#isFull);
  }

  /** What has been searched, in words. */
  get extent() {
    if (this.#isWhole) return "Searched back to the oldest record.";
    return this.#depth ? `Searched each partition's last ${plural(this.#depth, "offset")}.` : "";
  }

  /** One round. If it is aborted, nothing changes. @param {number} wanted @param {AbortSignal} signal */
  async widen(wanted, signal) {
    if (this.#partitions.length === 0) return;
    const first = Math.ceil(FIRST_OFFSETS / this.#partitions.length);
    const depth = this.#isFull ? this.#depth : Math.max(first, this.#depth * GROWTH);
    const readers = openReaders(this.#source, this.#partitions, depth >= this.#longest ? "start" : `-${depth}`);
    const { records, cutShort } = await survey(readers, depth, wanted, signal);
    this.cutShort = cutShort;
    // A round that was cut short never reached the newest, which the one before it did.
    if (!cutShort || this.records.length === 0) this.records = records.reverse();
    if (!cutShort) [this.#depth, this.#kept] = [depth, wanted];
  }
}
