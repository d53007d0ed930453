// The controls that choose a place in a partition, for reading and for seeking.

import { field, input, select } from "./form.js";

/** @type {Record<string, { label: string, example: string } | undefined>} */
const NEEDS_TEXT = {
  offset: { label: "Offset", example: "47, or -3 from the end" },
  shift: { label: "Offsets to skip", example: "1" },
  event: { label: "Time (UTC)", example: "2013-01-05 10:00, or -1h" },
  append: { label: "Time (UTC)", example: "2013-01-05 10:00, or -1h" },
};

/**
 * @param {string} label
 * @param {Record<string, string>} kinds Labels, by `start`, `end`, `offset`, `shift`, `event` or `append`.
 * @param {{ kind?: string | null, text?: string | null }} [initial]
 */
export function positionPicker(label, kinds, initial = {}) {
  const kind = select(kinds, initial.kind);
  const text = input({ value: initial.text ?? "", class: "position" });
  const textField = field("", text);

  function adapt() {
    const needs = NEEDS_TEXT[kind.value];
    textField.hidden = !needs;
    text.required = Boolean(needs);
    text.placeholder = needs?.example ?? "";
    textField.firstElementChild?.replaceChildren(needs?.label ?? "");
  }
  /** @param {string} value */
  function reset(value) {
    kind.value = value;
    text.value = "";
    adapt();
  }
  kind.addEventListener("change", () => reset(kind.value));
  adapt();

  /** In the broker's grammar. @returns {{ position: string, time?: string }} */
  function read() {
    const given = text.value.trim();
    if (!NEEDS_TEXT[kind.value]) return { position: kind.value };
    if (kind.value === "event" || kind.value === "append") {
      return { position: `@${given.replace(/^@/, "").replace(/(?<=-\d\d) (?=\d)/, "T")}`, time: kind.value };
    }
    const number = given.replaceAll(",", "");
    if (!/^[+-]?\d+$/.test(number)) throw new Error("An offset is a whole number.");
    return { position: kind.value === "shift" ? `+${number.replace("+", "")}` : number };
  }

  return { fields: [field(label, kind), textField], kind, text, read, reset };
}
