// Asks for a password. The address is left alone, so the user lands on the page that they wanted.

import { api, isUnauthenticated, messageOf } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { field, input } from "../ui/form.js";
import { notice } from "../ui/parts.js";
/** @import { Session } from "../lib/types.js" */

/** @param {(session: Session) => void} onLogIn */
export function loginPage(onLogIn) {
  const user = input({ required: true, autocomplete: "username" });
  const password = input({ required: true, type: "password", autocomplete: "current-password" });
  const outcome = h("div", { class: "slot" });
  const go = h("button", { type: "submit", class: "button primary" }, "Log in");

  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (go.ariaDisabled) return;
    go.ariaDisabled = "true";
    try {
      onLogIn(await api.logIn(user.value, password.value));
    } catch (error) {
      fill(outcome, notice("bad", isUnauthenticated(error) ? "The user or the password is wrong." : messageOf(error)));
      password.focus();
      password.select();
    }
    go.ariaDisabled = null;
  }

  document.title = "Log in · Tidelog";
  fill(document.body, h("main", { class: "alone" },
    h("form", { class: "card login", onsubmit },
      h("img", { src: "console/icon.svg", alt: "" }),
      h("h1", {}, "Log in to Tidelog"),
      field("User", user), field("Password", password), outcome, go)));
  user.focus();
}
