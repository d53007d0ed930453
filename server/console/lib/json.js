// Lays JSON out from its own text. Nothing is parsed and written again, so large integers, the
// order of keys, repeated keys and escapes all stay as the producer wrote them.

/** @typedef {{ kind: "key" | "string" | "number" | "word" | "mark" | "space", text: string }} Token */

const TOKEN = /("[^"\\]*(?:\\.[^"\\]*)*"?)(?=(\s*:)?)|(-?\d[\d.eE+-]*)|([a-z]+)|(\s+)|\{\s*\}|\[\s*\]|[^]/g;
const MAX_INDENT = 32;

/** @param {string} text */
export function isJson(text) {
  try {
    JSON.parse(text);
    return true;
  } catch {
    return false;
  }
}

/** The tokens' texts add up to `text`, which may be cut short anywhere. @param {string} text @returns {Token[]} */
export function tokenize(text) {
  return Array.from(text.matchAll(TOKEN), ([text, string, colon, number, word, space]) => {
    if (string) return { kind: colon ? "key" : "string", text };
    return { kind: number ? "number" : word ? "word" : space ? "space" : "mark", text };
  });
}

/**
 * Stops once the layout has `maxLines`. `isCut` says whether that left tokens out.
 * @param {Token[]} tokens @param {number} maxLines
 */
export function indent(tokens, maxLines) {
  /** @type {Token[]} */
  const laidOut = [];
  let [depth, lines] = [0, 1];
  const newLine = () => {
    lines++;
    laidOut.push({ kind: "space", text: `\n${"  ".repeat(Math.min(depth, MAX_INDENT))}` });
  };
  for (const token of tokens.filter(({ kind }) => kind !== "space")) {
    if (lines > maxLines) return { tokens: laidOut, isCut: true };
    const opens = token.text === "{" || token.text === "[";
    if (token.text === "}" || token.text === "]") {
      depth--;
      newLine();
    }
    laidOut.push(token);
    if (opens) depth++;
    if (opens || token.text === ",") newLine();
    if (token.text === ":") laidOut.push({ kind: "space", text: " " });
  }
  return { tokens: laidOut, isCut: false };
}
