// Numbers, sizes and times as people read them.

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

/** @param {number} number */
export const count = (number) => whole.format(number);

/** @param {number} number */
export const compact = (number) => short.format(Math.round(number * 100) / 100);

/** @param {number} number @param {string} noun */
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} size */
export function bytes(size) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  let unit = 0;
  for (; size >= 1024 && unit < units.length - 1; unit++) size /= 1024;
  return `${(unit === 0 || size >= 100 ? whole : threeDigits).format(size)} ${units[unit]}`;
}

/** @type {[string, number][]} */
const SPANS = [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000]];

/** The two largest units, such as `3h 20m`. @param {number} ms */
export function duration(ms) {
  const index = SPANS.findIndex(([, span]) => ms >= span);
  if (index < 0) return ms > 0 ? `${Math.round(ms)}ms` : "0s";
  const [[unit, span], next] = SPANS.slice(index);
  const rest = next ? Math.floor((ms % span) / next[1]) : 0;
  return `${count(Math.floor(ms / span))}${unit}${rest ? ` ${rest}${next[0]}` : ""}`;
}

/** In UTC, as on the command line. A time that no calendar holds stays a number. @param {number} ms */
export function timestamp(ms) {
  const date = new Date(ms);
  return Number.isNaN(date.getTime()) ? String(ms) : date.toISOString().replace("T", " ").replace("Z", "");
}

/** The local time of day. @param {number} ms */
export const clock = (ms) => new Date(ms).toTimeString().slice(0, "00:00:00".length);

/** @template T @param {T[]} items @param {(item: T) => number} of */
export const sum = (items, of) => items.reduce((total, item) => total + of(item), 0);

/** Never below 0. @template T @param {T[]} items @param {(item: T) => number} of */
export const most = (items, of) => items.reduce((top, item) => Math.max(top, of(item)), 0);
