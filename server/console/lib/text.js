// Spells out the characters that would be invisible, or would reorder the text around them.

/** Control and format characters, less tabs, line feeds and the joiners that emoji and some scripts need. */
export const HIDDEN = /((?:(?![\t\n\u200c]|\u200d)[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]){1,64})/gu;

const CONTROL_PICTURES = 0x2400;

/** @param {string} hidden */
export function spell(hidden) {
  return Array.from(hidden, (character) => {
    const code = character.codePointAt(0) ?? 0;
    if (code < 0x20) return String.fromCodePoint(CONTROL_PICTURES + code);
    return `‹U+${code.toString(16).toUpperCase().padStart(4, "0")}›`;
  }).join("");
}

/** @param {string} text */
export const visible = (text) => text.replace(HIDDEN, spell);

/** The first `length` code units, less half a surrogate pair. @param {string} text @param {number} length */
export const head = (text, length) => text.slice(0, length).replace(/[\ud800-\udbff]$/, "");

/** The text up to where it would have more than `runs` runs of hidden characters. @param {string} text @param {number} runs */
export const limitHidden = (text, runs) => text.split(HIDDEN, 2 * runs + 1).join("");
