// A key, a value or a header's value: text, other bytes, or nothing at all.

/** @import { Header, LogRecord } from "./types.js" */
/** @typedef {{ text: string, base64?: undefined } | { text?: undefined, base64: string }} Payload */

/** @param {string | null | undefined} text @param {string | undefined} base64 @returns {Payload | null} */
function payload(text, base64) {
  if (base64 !== undefined) return { base64 };
  return typeof text === "string" ? { text } : null;
}

/** @param {LogRecord} record */
export const keyOf = (record) => payload(record.key, record.key_base64);
/** @param {LogRecord | Header} holder */
export const valueOf = (holder) => payload(holder.value, holder.value_base64);

/** @param {Payload} data @param {number} [limit] At least this many come, if there are that many. */
export function bytesOf({ text, base64 }, limit = Infinity) {
  if (base64 === undefined) return new TextEncoder().encode(text.slice(0, limit + 1));
  const binary = atob(base64.slice(0, Math.ceil(limit / 3) * 4));
  const bytes = new Uint8Array(binary.length);
  for (let index = 0; index < bytes.length; index++) bytes[index] = binary.charCodeAt(index);
  return bytes;
}

/** In bytes. @param {Payload | null} data */
export function sizeOf(data) {
  if (!data) return 0;
  if (data.base64 === undefined) return bytesOf(data).length;
  return Math.floor(((data.base64.length - data.base64.slice(-2).split("=").length + 1) * 3) / 4);
}

/** Roughly the memory that a record takes. @param {LogRecord} record */
export function weightOf(record) {
  const parts = [keyOf(record), valueOf(record), ...record.headers.flatMap((it) => [{ text: it.key }, valueOf(it)])];
  return parts.reduce((total, part) => total + 16 + (part?.text?.length ?? (part && sizeOf(part)) ?? 0), 0);
}

/** @param {Uint8Array} bytes */
export const toHex = (bytes) => Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join(" ");

/** @param {string} hex */
export function hexToBase64(hex) {
  const digits = hex.replace(/\s/g, "");
  if (digits.length % 2 || /[^0-9a-f]/i.test(digits)) throw new Error("Hex is pairs of digits, such as 00 ff 1a.");
  return btoa(digits.replace(/../g, (pair) => String.fromCharCode(parseInt(pair, 16))));
}
