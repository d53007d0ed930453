// Works out topics' records a second, from how their totals grow between two answers.

/** @import { Topic, Traffic } from "../../lib/types.js" */

export class RateMeter {
  /** @type {Map<string, Traffic>} By id, since a topic that is made again counts from 0. */
  #before = new Map();
  /** @type {Map<string, Traffic>} */
  #latest = new Map();
  #time = 0;
  #seconds = 1;

  /** @param {Topic[]} topics */
  sample(topics) {
    const now = performance.now();
    this.#seconds = (now - this.#time) / 1000;
    this.#time = now;
    this.#before = this.#latest;
    this.#latest = new Map(topics.map((topic) => [topic.id, topic.traffic]));
  }

  /** Nothing until it has been sampled twice. @param {Topic} topic */
  of({ id, traffic }) {
    const before = this.#before.get(id);
    return before && {
      appended: Math.max(0, traffic.appended_records - before.appended_records) / this.#seconds,
      fetched: Math.max(0, traffic.fetched_records - before.fetched_records) / this.#seconds,
    };
  }
}
