// A payload as one line, or as JSON, text or hex. Only its beginning is ever put in the document.

import { fill, h, marked } from "../../lib/dom.js";
import { bytes } from "../../lib/format.js";
import { indent, isJson, tokenize } from "../../lib/json.js";
import { bytesOf, sizeOf, toHex } from "../../lib/payload.js";
import { head, limitHidden } from "../../lib/text.js";
import { segmented } from "../../ui/form.js";
import { badge, button, iconButton, muted } from "../../ui/parts.js";
import { toast } from "../../ui/toast.js";
/** @import { Payload } from "../../lib/payload.js" */
/** @import { Token } from "../../lib/json.js" */

const PREVIEW_CHARACTERS = 200;
const PREVIEW_BYTES = 32;
/** In characters, or bytes for hex. More than the last has to be downloaded. */
const LIMITS = [16 << 10, 64 << 10, 256 << 10];
/** JSON also gets a line for each this many characters of the limit, since short values make very many lines. */
const CHARACTERS_PER_LINE = 16;
/** The same for runs of hidden characters, each of which takes an element and is slow to lay out. */
const CHARACTERS_PER_HIDDEN_RUN = 64;
/** Each takes an element, so later tokens are plain text. */
const MAX_COLOURED_TOKENS = 8000;
/** Whether the open record has room for 16 bytes a row. */
const wide = matchMedia("(min-width: 1440px), (600px <= width <= 960px)");

/** @param {Token[]} tokens */
const coloured = (tokens) =>
  tokens.flatMap(({ kind, text }) =>
    kind === "mark" || kind === "space" ? text : h("span", { class: `json-${kind}` }, marked(text)));

/** @param {Payload | null} data @param {string} absent What to call none at all, which is not the same as empty. */
export function preview(data, absent) {
  if (!data) return absent === "tombstone" ? badge("warn", absent) : h("span", { class: "absent" }, absent);
  if (data.text === undefined) {
    const hex = toHex(bytesOf(data, PREVIEW_BYTES).subarray(0, PREVIEW_BYTES));
    return [h("span", { class: "absent" }, "hex"), " ", hex, isLong(data) && "…"];
  }
  if (data.text === "") return h("span", { class: "absent" }, "empty");
  const text = head(data.text, PREVIEW_CHARACTERS);
  const content = /^\s*(\{\s*"|\[)/.test(text) ? coloured(tokenize(text)) : marked(text);
  return h("bdi", {}, content, isLong(data) && "…");
}

/** Whether `preview` leaves some of it out. @param {Payload | null} data */
export const isLong = (data) =>
  data?.text === undefined ? sizeOf(data) > PREVIEW_BYTES : data.text.length > PREVIEW_CHARACTERS;

/** @param {Uint8Array} data */
function hexDump(data) {
  const rowBytes = wide.matches ? 16 : 8;
  const lines = [];
  for (let at = 0; at < data.length; at += rowBytes) {
    const row = data.subarray(at, at + rowBytes);
    const letters = String.fromCharCode(...row.map((byte) => (byte >= 0x20 && byte < 0x7f ? byte : 0x2e)));
    lines.push(`${at.toString(16).padStart(5, "0")}  ${toHex(row).padEnd(3 * rowBytes)} ${letters}`);
  }
  return lines.join("\n");
}

/** `isCut` says whether there is more than it shows. @param {Payload} data @param {string} view @param {number} limit */
function render(data, view, limit) {
  const isLonger = (view === "Hex" ? sizeOf(data) : (data.text?.length ?? sizeOf(data))) > limit;
  if (view === "Hex") return { content: hexDump(bytesOf(data, limit).subarray(0, limit)), isCut: isLonger };
  const start = data.text === undefined ? new TextDecoder().decode(bytesOf(data, limit)) : head(data.text, limit);
  const text = limitHidden(start, limit / CHARACTERS_PER_HIDDEN_RUN);
  const isCut = isLonger || text.length < start.length;
  if (view === "Text") return { content: marked(text), isCut };
  const layout = indent(tokenize(text), limit / CHARACTERS_PER_LINE);
  const plain = layout.tokens.splice(MAX_COLOURED_TOKENS).map((it) => it.text).join("");
  return { content: [...coloured(layout.tokens), ...marked(plain)], isCut: isCut || layout.isCut };
}

/** @param {string} text */
export async function copy(text) {
  try {
    await navigator.clipboard.writeText(text);
    toast("Copied");
  } catch {
    toast("The browser did not allow copying, which needs HTTPS or localhost.");
  }
}

/** @param {Payload} data @param {string} fileName */
function download(data, fileName) {
  const url = URL.createObjectURL(new Blob([bytesOf(data)], { type: "application/octet-stream" }));
  h("a", { href: url, download: fileName }).click();
  setTimeout(() => URL.revokeObjectURL(url), 60_000);
}

/** @type {Map<string, string>} The view last chosen for keys and for values, which carries on to the next record. */
const chosenViews = new Map();

/** @param {string} title @param {Payload | null} data @param {string} absent @param {string} fileName */
export function payloadView(title, data, absent, fileName) {
  const section = h("section", { class: "payload", "aria-label": title });
  if (!data || data.text === "") {
    fill(section, h("div", { class: "payload-head" }, h("h3", {}, title), preview(data, absent)));
    return section;
  }
  const noun = title.toLowerCase();
  const size = sizeOf(data);
  const views = data.text === undefined ? ["Hex", "Text"] : isJson(data.text) ? ["JSON", "Text", "Hex"] : ["Text", "Hex"];
  let view = views.find((it) => it === chosenViews.get(`${title} ${views}`)) ?? views[0];
  let step = 0;
  const content = h("pre", { tabindex: 0 });
  const rest = h("div", { class: "slot payload-rest" });

  const draw = () => {
    content.className = view === "Hex" ? "hex" : "";
    const shown = render(data, view, LIMITS[step]);
    fill(content, shown.content);
    const showMore = () => {
      step++;
      draw();
      content.focus();
    };
    fill(rest, shown.isCut && [
      muted("Only the beginning is shown. A download has all of it."),
      step < LIMITS.length - 1 && button("Show more", showMore, { kind: "small" }),
    ]);
  };
  const picker = segmented(`${title} view`, views, view, (choice) => {
    chosenViews.set(`${title} ${views}`, (view = choice));
    draw();
  });
  draw();
  fill(section,
    h("div", { class: "payload-head" },
      h("h3", {}, title), muted(bytes(size)), picker,
      iconButton("copy", `Copy the ${noun}${data.base64 ? " as Base64" : ""}`, () => copy(data.text ?? data.base64)),
      iconButton("download", `Download the ${noun}`, () => download(data, fileName))),
    content, rest);
  return section;
}
