// Gives each test a broker and a page of its own, and fails it on any of the page's problems.

import assert from "node:assert/strict";
import { join } from "node:path";
import { after, test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { Broker } from "./broker.js";
import { launch, newPage } from "./browser.js";
import { Cluster } from "./cluster.js";

const PATIENCE_MS = 30_000;
const { SCREENSHOT_DIR } = process.env;

let browser;
after(() => browser?.close());

/** With `racks`, the test has a cluster with a node in each, and `broker` is the first of them. */
export function scenario(name, body, { settings = [], racks, ...pageOptions } = {}) {
  test(name, async (t) => {
    browser ??= await launch();
    const cluster = racks && new Cluster();
    const alone = racks ? undefined : new Broker();
    t.after(() => (cluster ?? alone).stop());
    await (cluster?.start(racks, settings) ?? alone.start(...settings));
    const broker = alone ?? cluster.nodes[0];
    const { page, problems } = await newPage(browser, broker, pageOptions);
    try {
      await body({
        broker,
        cluster,
        page,
        visit: (route) => page.goto(`${broker.url}#/${route}`),
        press: (name) => page.getByRole("button", { name, exact: true }).last().click(),
        field: (label) => page.getByLabel(label, { exact: true }).last(),
        see: (text) => page.getByText(text).filter({ visible: true }).first().waitFor(),
        column: (table, index) => page.locator(`table[aria-label="${table}"] td:nth-child(${index})`).allTextContents(),
      });
    } finally {
      if (SCREENSHOT_DIR) await page.screenshot({ path: join(SCREENSHOT_DIR, `${name.replace(/\W+/g, "-")}.png`) });
      await page.context().close();
      assert.deepEqual(problems, []);
    }
  });
}

/** Waits until `read` gives `expected`. */
export async function eventually(read, expected) {
  for (const deadline = Date.now() + PATIENCE_MS; ; await sleep(50)) {
    try {
      return assert.deepEqual(await read(), expected);
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}
