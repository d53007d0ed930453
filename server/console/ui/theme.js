// Light, dark, or whichever the system prefers.

import { fill, h } from "../lib/dom.js";
import { icon } from "./icons.js";

const THEMES = /** @type {const} */ (["system", "light", "dark"]);
const STORED_AS = "tidelog.theme";

/** Storage can be forbidden, and a choice then lasts until the page is closed. @template T @param {() => T} use */
function withStorage(use) {
  try {
    return use();
  } catch {
    return undefined;
  }
}

let theme = THEMES.find((it) => it === withStorage(() => localStorage.getItem(STORED_AS))) ?? "system";

export function applyTheme() {
  document.documentElement.dataset.theme = theme;
}

export function themeButton() {
  const button = h("button", { type: "button", class: "nav-item" });
  const draw = () => fill(button, icon(theme), h("span", { class: "wide-only" }, `Theme: ${theme}`));
  button.addEventListener("click", () => {
    theme = THEMES[(THEMES.indexOf(theme) + 1) % THEMES.length];
    withStorage(() => localStorage.setItem(STORED_AS, theme));
    applyTheme();
    draw();
  });
  draw();
  return button;
}
