// What surrounds every page: navigation, the user, and the news that the broker is unreachable.

import { api, messageOf } from "../lib/api.js";
import { fill, h, name, patch } from "../lib/dom.js";
import { icon } from "./icons.js";
import { notice } from "./parts.js";
import { themeButton } from "./theme.js";
import { toast, toasts } from "./toast.js";
/** @import { Session } from "../lib/types.js" */

const SECTIONS = /** @type {const} */ ([
  ["", "overview", "Overview"],
  ["topics", "topics", "Topics"],
  ["groups", "groups", "Groups"],
  ["cluster", "cluster", "Cluster"],
]);

addEventListener("keydown", (event) => {
  const typing = event.target instanceof Element && event.target.closest("input, textarea, select, dialog");
  if (event.key !== "/" || typing || event.ctrlKey || event.metaKey) return;
  const filter = document.querySelector("main input[type=search]");
  if (!(filter instanceof HTMLElement)) return;
  event.preventDefault();
  filter.focus();
});

/** @param {Session} session @param {() => void} onLogOut */
function account({ user, admin }, onLogOut) {
  if (user === null) return h("p", { class: "account wide-only" }, "No login is needed");
  const logOut = () => api.logOut().then(onLogOut, (error) => toast(messageOf(error)));
  return [
    h("button", { type: "button", class: "nav-item", onclick: logOut },
      icon("exit"), h("span", { class: "wide-only" }, "Log out")),
    h("p", { class: "account wide-only" }, h("strong", {}, name(user)), admin && h("span", {}, " · admin")),
  ];
}

/** @param {Session} session @param {() => void} onLogOut */
export function createShell(session, onLogOut) {
  const links = SECTIONS.map(([path, picture, label]) =>
    h("a", { href: `#/${path}`, class: "nav-item", hidden: path === "cluster" }, icon(picture), label));
  const main = h("main", { tabindex: -1 });
  const banner = h("div", { class: "banner" });
  const sidebar = h("header", { class: "sidebar" },
    h("button", { type: "button", class: "button skip", onclick: () => main.focus() }, "Skip to the content"),
    h("div", { class: "brand" },
      h("img", { src: "console/icon.svg", alt: "" }), h("span", { class: "wide-only" }, "Tidelog")),
    h("nav", { "aria-label": "Sections" }, links),
    h("div", { class: "sidebar-foot" }, themeButton(), account(session, onLogOut)));

  return {
    session,
    element: h("div", { class: "shell" }, sidebar, h("div", { class: "content" }, banner, main), toasts),
    /** @param {string} section @param {HTMLElement} page */
    show(section, page) {
      links.forEach((link, index) => (link.ariaCurrent = SECTIONS[index][0] === section ? "page" : null));
      fill(main, page);
      scrollTo(0, 0);
    },
    offerCluster: () => links.forEach((link) => (link.hidden = false)),
    focusPage: () => main.focus({ preventScroll: true }),
    /** @param {boolean} reachable */
    setReachable(reachable) {
      const text = "The broker is unreachable. What you see may be out of date. Trying again…";
      patch(banner, !reachable && notice("bad", text));
    },
  };
}
