// The broker keeps no history of lag, so the console remembers what it has seen since it was opened.

/** @import { Point } from "../../lib/types.js" */

const MAX_SAMPLES = 450;
const MAX_GROUPS = 2000;

/** @type {Map<string, { records: Point[], age: Point[] }>} The least recently sampled come first. */
const histories = new Map();

/** @param {string} group */
export const lagHistory = (group) => histories.get(group) ?? { records: [], age: [] };

/**
 * A lag that is unknown is not sampled. Past a limit, the groups with the most lag are kept.
 * @param {{ name: string, lag: number | null, lag_ms: number | null }[]} groups
 */
export function sampleLag(groups) {
  const now = Date.now();
  for (const { name, lag, lag_ms } of groups.toSorted((a, b) => (a.lag ?? 0) - (b.lag ?? 0)).slice(-MAX_GROUPS)) {
    if (lag === null || lag_ms === null) continue;
    const history = lagHistory(name);
    if (history.records.push([now, lag]) > MAX_SAMPLES) history.records.shift();
    if (history.age.push([now, lag_ms]) > MAX_SAMPLES) history.age.shift();
    histories.delete(name);
    histories.set(name, history);
  }
  for (const name of histories.keys()) {
    if (histories.size <= MAX_GROUPS) break;
    histories.delete(name);
  }
}

export const forgetLag = () => histories.clear();
