// Makes the README's picture: the record browser on the flights sample.

import assert from "node:assert/strict";

import { Broker } from "./broker.js";
import { launch, newPage } from "./browser.js";

const broker = await new Broker().start();
const browser = await launch();
try {
  await broker.createTopic("flights", 3);
  broker.run("produce", "flights", "--file", "samples/flights.csv", "--key-field", "carrier", "--time-field", "scheduled");
  const { page, problems } = await newPage(browser, broker, { viewport: { width: 1440, height: 860 } });
  await page.goto(`${broker.url}#/topics/flights`);
  await page.locator(".record-list tbody tr").nth(2).click();
  await page.getByText("0/s", { exact: true }).nth(1).waitFor();
  await page.screenshot({ path: "docs/console.png" });
  assert.deepEqual(problems, []);
} finally {
  await browser.close();
  await broker.stop();
}
