// Follows a topic by asking for a page at a time, so the browser sets the pace whatever the topic's
// rate. A reader that keeps falling behind jumps ahead, and the tail is then a sample.

import { codeOf } from "../../lib/api.js";
import { sleep, untilVisible } from "../../lib/poll.js";
import { oldestFirst, openReaders, PAGE_RECORDS } from "./read.js";
/** @import { LogRecord, Partition } from "../../lib/types.js" */
/** @import { Reader, Source } from "./read.js" */

const PAUSE_MS = 250;
const RETRY_MS = 2000;
const LIMITS = { limit: 1000, max_bytes: 1 << 20 };
/** After this many full pages in a row a reader jumps to near the end, and after twice as many to the end. */
const PATIENCE = 3;

export class Tail {
  /** @type {Map<Reader, number>} */
  #fullPages = new Map();
  /** @type {Map<number, number>} The first offset in each partition that is news. */
  #next;
  #readers;
  #signal;
  /** Whether it has ever jumped over records. */
  skipped = false;

  /** @param {Source} source @param {Partition[]} partitions @param {AbortSignal} signal */
  constructor(source, partitions, signal) {
    this.#readers = openReaders(source, partitions, "end");
    this.#next = new Map(partitions.map((it) => [it.partition, it.stable_offset]));
    this.#signal = signal;
  }

  /** Fixes where the tail begins. Whatever arrives after this is followed. */
  async open() {
    for (const reader of this.#readers) await reader.read({ limit: 1 }, this.#signal);
  }

  /**
   * Runs until the signal aborts, or a failure that will not pass.
   * @param {LogRecord[]} shown @param {(newestFirst: LogRecord[]) => void} onRecords
   */
  async follow(shown, onRecords) {
    this.#keepNews(oldestFirst(shown));
    const several = this.#readers.length > 1;
    for (;;) {
      await untilVisible(this.#signal);
      try {
        let isSifting = false;
        // A browser has only six connections to a host, so several readers take turns and do not wait.
        for (const reader of this.#readers) {
          const records = this.#keepNews(await reader.read({ ...LIMITS, wait: several ? "0s" : "15s" }, this.#signal));
          // A filtered page also ends when the broker has searched for long enough, which is no flood.
          if (reader.source.filter && !reader.atEnd && records.length < PAGE_RECORDS) isSifting = true;
          else this.#keepUp(reader);
          if (records.length > 0) onRecords(oldestFirst(records).reverse());
        }
        if (!isSifting) await sleep(several ? 4 * PAUSE_MS : PAUSE_MS, this.#signal);
      } catch (error) {
        if (!["unreachable", "unavailable"].includes(codeOf(error))) throw error;
        await sleep(RETRY_MS, this.#signal);
      }
    }
  }

  /** @param {LogRecord[]} records */
  #keepNews(records) {
    return records.filter(({ partition, offset }) => {
      const isNews = offset >= (this.#next.get(partition) ?? 0);
      if (isNews) this.#next.set(partition, offset + 1);
      return isNews;
    });
  }

  /** @param {Reader} reader */
  #keepUp(reader) {
    const fullPages = reader.atEnd ? 0 : (this.#fullPages.get(reader) ?? 0) + 1;
    this.#fullPages.set(reader, fullPages % (2 * PATIENCE));
    if (fullPages === 0 || fullPages % PATIENCE) return;
    this.skipped = true;
    reader.moveTo(fullPages === PATIENCE ? `-${Math.ceil(PAGE_RECORDS / reader.partitions.length)}` : "end");
  }
}
