// Reads a topic in bounded pieces, with as many of the broker's readers as its partitions need.

import { api } from "../../lib/api.js";
import { most, sum } from "../../lib/format.js";
import { formatPartitions } from "../../lib/partitions.js";
import { weightOf } from "../../lib/payload.js";
/** @import { LogRecord, Page, Partition } from "../../lib/types.js" */
/** @typedef {{ topic: string, filter?: string, onPage?: (page: Page) => void }} Source */

export const PAGE_RECORDS = 100;
const READER_PARTITIONS = 1000;
/** Looking for the newest records reads about this many, and stops at this many bytes. */
const SURVEY_RECORDS = 3000;
const SURVEY_BYTES = 48 << 20;

/** One of the broker's readers: where it began, and then its cursor. */
export class Reader {
  /** @type {Record<string, string | undefined>} */
  #place = {};

  /** @param {Source} source @param {number[]} partitions @param {string} from @param {string} [time] */
  constructor(source, partitions, from, time) {
    this.source = source;
    this.partitions = partitions;
    this.atEnd = false;
    this.moveTo(from, time);
  }

  /** @param {string} from @param {string} [time] */
  moveTo(from, time) {
    this.#place = { from, time, partition: formatPartitions(this.partitions) };
  }

  /** @param {{ limit: number, max_bytes?: number, wait?: string }} limits @param {AbortSignal} signal */
  async read(limits, signal) {
    // A cursor does not hold the filter.
    const { topic, filter } = this.source;
    const page = await api.records(topic, { ...this.#place, ...limits, filter }, signal);
    this.#place = { cursor: page.cursor };
    this.atEnd = page.at_end;
    this.source.onPage?.(page);
    return page.records;
  }
}

/** @param {Source} source @param {Partition[]} partitions @param {string} from @param {string} [time] */
export function openReaders(source, partitions, from, time) {
  const numbers = partitions.map((it) => it.partition);
  return Array.from({ length: Math.ceil(numbers.length / READER_PARTITIONS) }, (_, index) =>
    new Reader(source, numbers.slice(index * READER_PARTITIONS, (index + 1) * READER_PARTITIONS), from, time));
}

/**
 * Partitions have no order among them, so the append time stands in, and the event time within one batch.
 * @param {LogRecord[]} records
 */
export function oldestFirst(records) {
  /** @type {Map<number, [number, number]>} */
  const reached = new Map();
  // A time that steps back is held at its partition's highest, so that offsets stay in order.
  const ranked = records.toSorted((a, b) => a.offset - b.offset).map((record) => {
    const [append, event] = reached.get(record.partition) ?? [-Infinity, -Infinity];
    /** @type {[number, number]} */
    const rank = record.append_time > append
      ? [record.append_time, record.event_time]
      : [append, Math.max(event, record.event_time)];
    reached.set(record.partition, rank);
    return { record, rank };
  });
  return ranked.sort((a, b) => a.rank[0] - b.rank[0] || a.rank[1] - b.rank[1]).map((it) => it.record);
}

/**
 * The next page of those readers that have more. With a filter, that can take any number of requests.
 * @param {Reader[]} readers @param {AbortSignal} signal
 */
export async function readForward(readers, signal) {
  /** @type {LogRecord[]} */
  const records = [];
  for (const reader of readers.filter((it) => !it.atEnd)) {
    do records.push(...(await reader.read({ limit: PAGE_RECORDS - records.length, max_bytes: 4 << 20 }, signal)));
    while (records.length === 0 && !reader.atEnd);
    // Matches are handed over at once, so that stopping a search loses none.
    if (records.length >= (reader.source.filter ? 1 : PAGE_RECORDS) || !reader.atEnd) break;
  }
  return oldestFirst(records);
}

/**
 * The newest `keep` records of readers that begin `depth` offsets from the end of each partition.
 * @param {Reader[]} readers @param {number} depth @param {number} keep @param {AbortSignal} signal
 */
export async function survey(readers, depth, keep, signal) {
  /** @type {LogRecord[]} */
  let records = [];
  let weight = 0;
  for (const reader of readers) {
    // A busy partition never ends, so this also stops at what there can have been to begin with.
    for (let left = depth * reader.partitions.length; left > 0 && !reader.atEnd; ) {
      if (weight > SURVEY_BYTES) return { records, cutShort: true };
      const page = await reader.read({ limit: Math.min(left, 10_000), max_bytes: 8 << 20 }, signal);
      weight += sum(page, weightOf);
      records = oldestFirst([...records, ...page]).slice(-keep);
      left -= page.length;
    }
  }
  return { records, cutShort: false };
}

/**
 * About the `wanted` newest records, newest first. `depth` is how many offsets of each partition were
 * looked at; `partial` says that a partition may have had more that belong among them.
 * @param {string} topic @param {Partition[]} partitions None is empty. @param {number} wanted @param {AbortSignal} signal
 */
export async function readNewest(topic, partitions, wanted, signal) {
  const longest = most(partitions, (it) => it.end_offset - it.start_offset);
  const bytesPerDepth = sum(partitions, (it) => it.bytes / Math.max(1, it.records));
  const pages = wanted / PAGE_RECORDS;
  const affordable = Math.min((pages * SURVEY_RECORDS) / partitions.length, SURVEY_BYTES / 3 / bytesPerDepth);
  const target = Math.max(1, Math.min(wanted, Math.floor(affordable)));
  const expected = Math.min(wanted, sum(partitions, (it) => Math.min(it.records, target)));
  // Compaction and transactions leave offsets without records, so it may take a longer look.
  for (let depth = target; ; depth *= 4) {
    const { records, cutShort } = await survey(openReaders({ topic }, partitions, `-${depth}`), depth, wanted, signal);
    if (cutShort || depth >= longest || records.length >= expected) {
      const more = records.length < sum(partitions, (it) => it.records) && (depth < longest || records.length === wanted);
      return { records: records.reverse(), more, depth, partial: depth < wanted && depth < longest, cutShort };
    }
  }
}
