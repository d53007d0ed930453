// Lists of partitions, written as the broker takes them: `1,4-7`.

/**
 * In order, and each once. Empty text means all.
 * @param {string} text @param {number} total
 */
export function parsePartitions(text, total) {
  const all = Array.from({ length: total }, (_, index) => index);
  if (!text.trim()) return all;
  const chosen = new Uint8Array(total);
  for (const part of text.split(",")) {
    const [, first, last = first] = /^\s*(\d+)\s*(?:-\s*(\d+)\s*)?$/.exec(part) ?? [];
    if (!first || Number(first) > Number(last)) throw new Error("Partitions are written like 0 or 1,4-7.");
    if (Number(last) >= total) throw new Error(`There is no partition ${last}. The last is ${total - 1}.`);
    chosen.fill(1, Number(first), Number(last) + 1);
  }
  return all.filter((index) => chosen[index]);
}

/** @param {number[]} sorted */
export function formatPartitions(sorted) {
  /** @type {[number, number][]} */
  const runs = [];
  for (const partition of sorted) {
    const run = runs.at(-1);
    if (run?.[1] === partition - 1) run[1] = partition;
    else runs.push([partition, partition]);
  }
  return runs.map(([first, last]) => (first === last ? first : `${first}-${last}`)).join(",");
}
