// Durations and sizes as they are typed. The broker takes a bare number as milliseconds or bytes,
// as Kafka does, but a person who types 24 as a retention seldom means that.

/** @type {Record<string, { example: string, units: [string, number][] }>} By the end of a setting's name. */
const KINDS = {
  ms: { example: "90s, 12h or 7d", units: [["d", 86_400_000], ["h", 3_600_000], ["m", 60_000], ["s", 1000], ["ms", 1]] },
  bytes: { example: "512B, 64MiB or 10GiB", units: [["GiB", 2 ** 30], ["MiB", 2 ** 20], ["KiB", 2 ** 10], ["B", 1]] },
};

/** @param {string} key @returns {(typeof KINDS)[string] | undefined} */
const kindOf = (key) => KINDS[/\.(ms|bytes)$/.exec(key)?.[1] ?? ""];

/** Kafka writes "no limit" as -1, or as the largest 64-bit number. @param {string} value */
export const isUnlimited = (value) => /^(none|-1)$/i.test(value) || Number(value) > Number.MAX_SAFE_INTEGER;

/** @param {string} key */
export const unitHint = (key) => kindOf(key) && `Such as ${kindOf(key)?.example}.`;

/** The exact value, in the largest unit that divides it. @param {string} key @param {string} value As Kafka writes it. */
export function withUnit(key, value) {
  const kind = kindOf(key);
  if (!kind || value === "0") return value;
  if (isUnlimited(value)) return "none";
  const unit = kind.units.find(([, size]) => Number(value) % size === 0);
  return unit ? `${Number(value) / unit[1]}${unit[0]}` : value;
}

/** The text without its outer spaces. Throws if it is a number that needs a unit. @param {string} key @param {string} typed */
export function requireUnit(key, typed) {
  const [kind, text] = [kindOf(key), typed.trim()];
  if (kind && /^\+?[\d_,.]+$/.test(text) && Number(text) !== 0 && !isUnlimited(text)) {
    throw new Error(`${text} needs a unit, as in ${kind.example}.`);
  }
  return text;
}
