// Works out rates a second, from how totals of traffic grow between two answers.

import { nodesUp } from "./cluster.js";
/** @import { Cluster, Traffic } from "./types.js" */

/** @typedef {{ id: string | number, traffic: Traffic | null }} Counted A topic or a node. */

const TOTALS = /** @type {const} */ (["appended_records", "appended_bytes", "fetched_records", "fetched_bytes"]);

/**
 * A total falls when a node restarts. A topic's total is a sum over the nodes that answered, so it also falls when
 * a node is left out, and leaps when that node is counted again. No rate is given across such a change.
 */
export class RateMeter {
  /** @type {Map<Counted["id"], { traffic: Traffic, hasFallen: boolean, rates?: Traffic }>} */
  #latest = new Map();
  #time = 0;
  /** @type {string | undefined} */
  #members;

  /**
   * @param {Counted[]} items
   * @param {Cluster | null} [cluster] For totals that are sums over its nodes. It must have been read after them.
   */
  sample(items, cluster) {
    const now = performance.now();
    const seconds = (now - this.#time) / 1000;
    const members = cluster ? nodesUp(cluster).map((node) => node.id).join() : "";
    const earlier = this.#latest;
    const isSteady = members === (this.#members ?? members);
    [this.#time, this.#members, this.#latest] = [now, members, new Map()];
    // These totals may be from before the change or from after it, so they cannot begin an interval either.
    if (!isSteady) return;

    for (const { id, traffic } of items) {
      if (!traffic) continue;
      const before = earlier.get(id);
      const hasFallen = TOTALS.some((total) => before && traffic[total] < before.traffic[total]);
      let rates;
      if (before && !before.hasFallen && !hasFallen) {
        rates = { ...traffic };
        for (const total of TOTALS) rates[total] = (traffic[total] - before.traffic[total]) / seconds;
      }
      this.#latest.set(id, { traffic, hasFallen, rates });
    }
  }

  /** Each total's growth in a second, unless that is unknown. @param {Counted} item */
  of({ id }) {
    return this.#latest.get(id)?.rates;
  }
}
