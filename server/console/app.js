// Starts the console: finds out who the user is, and shows the page that the address names.

import { api, brokerEvents, expectUser, isAbort, isUnauthenticated } from "./lib/api.js";
import { findCluster } from "./lib/cluster.js";
import { h, name } from "./lib/dom.js";
import { sleep } from "./lib/poll.js";
import { currentRoute } from "./lib/routes.js";
import { clusterPage } from "./pages/cluster/cluster.js";
import { groupPage } from "./pages/groups/group.js";
import { forgetLag } from "./pages/groups/lag.js";
import { groupsPage } from "./pages/groups/list.js";
import { loginPage } from "./pages/login.js";
import { overviewPage } from "./pages/overview.js";
import { topicsPage } from "./pages/topics/list.js";
import { topicPage } from "./pages/topics/topic.js";
import { closeDialogs } from "./ui/dialog.js";
import { emptyState, errorState } from "./ui/parts.js";
import { createShell } from "./ui/shell.js";
import { applyTheme } from "./ui/theme.js";
import { toast } from "./ui/toast.js";
/** @import { Session, View } from "./lib/types.js" */

const RETRY_MS = 2000;

/** @type {ReturnType<typeof createShell> | undefined} */
let shell;
let page = new AbortController();

function leavePage() {
  page.abort();
  page = new AbortController();
  closeDialogs();
}

/** @param {string[]} path @param {View} view */
function render([section, item, tab], view) {
  if (!section) return overviewPage(view);
  if (section === "topics") return item ? topicPage(view, item, tab) : topicsPage(view);
  if (section === "groups") return item ? groupPage(view, item) : groupsPage(view);
  if (section === "cluster" && !item) return clusterPage(view);
  document.title = "No such page · Tidelog";
  const home = h("a", { href: "#/", class: "button" }, "Go to the overview");
  view.root.append(emptyState("search", "No such page", "Nothing is at this address.", home));
}

function showRoute() {
  if (!shell) return;
  leavePage();
  const { path, query } = currentRoute();
  const root = h("div", { class: "page" });
  shell.show(path[0] ?? "", root);
  render(path, { root, query, signal: page.signal, session: shell.session });
}

/** Adds the cluster's page to the navigation, unless the broker is on its own. */
async function offerCluster() {
  const own = shell;
  while (own && shell === own) {
    try {
      if (await findCluster()) own.offerCluster();
      return;
    } catch {
      await sleep(RETRY_MS, page.signal);
    }
  }
}

/** @param {Session} session */
function enter(session) {
  expectUser(session);
  shell = createShell(session, showLogin);
  document.body.replaceChildren(shell.element);
  showRoute();
  offerCluster();
}

function leaveSession() {
  leavePage();
  forgetLag();
  expectUser(undefined);
  shell = undefined;
}

function showLogin() {
  leaveSession();
  loginPage(enter);
}

/** Shows the console as whoever is logged in, and returns that session. Otherwise it shows the login. */
async function start() {
  for (;;) {
    try {
      const session = await api.session();
      enter(session);
      return session;
    } catch (error) {
      if (isUnauthenticated(error)) return showLogin();
      document.body.replaceChildren(h("main", { class: "alone" }, errorState(error)));
      await sleep(RETRY_MS, page.signal);
    }
  }
}

/** The session has ended, or a login in another tab has replaced it. */
async function startAgain() {
  leaveSession();
  const session = await start();
  if (session && session.user) toast("The login has changed. You are now ", name(session.user), ".");
}

applyTheme();
addEventListener("hashchange", () => {
  showRoute();
  shell?.focusPage();
});
// Leaving a page aborts whatever it was waiting for, which is no failure.
addEventListener("unhandledrejection", (event) => isAbort(event.reason) && event.preventDefault());
brokerEvents.addEventListener("unauthenticated", () => shell && startAgain());
brokerEvents.addEventListener("reachable", () => shell?.setReachable(true));
brokerEvents.addEventListener("unreachable", () => shell?.setReachable(false));
start();
