// A part of a page that keeps itself up to date, with its loading and error states.

import { codeOf, messageOf } from "../lib/api.js";
import { fill, h, patch } from "../lib/dom.js";
import { poll } from "../lib/poll.js";
import { errorState, loadingState, notice } from "./parts.js";
/** @import { Child } from "../lib/dom.js" */

/**
 * Shows `content` once `update` has succeeded. After a failure that may pass, it stays in sight.
 * @param {AbortSignal} signal @param {() => Promise<void>} update @param {Child[]} content
 */
export function live(signal, update, ...content) {
  const trouble = h("div", { class: "slot" }, loadingState());
  const body = h("div", { class: "stack", hidden: true }, ...content);
  const step = async () => {
    await update();
    fill(trouble);
    body.hidden = false;
  };
  const refresh = poll(signal, step, (error) => {
    const code = codeOf(error);
    if (code === "permission_denied" || code.endsWith("not_found")) body.hidden = true;
    if (body.hidden) patch(trouble, errorState(error));
    else patch(trouble, code !== "unreachable" && notice("bad", `This is out of date: ${messageOf(error)}`));
  });
  return { element: h("div", { class: "stack" }, trouble, body), refresh };
}
