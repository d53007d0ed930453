// Makes the README's picture: the record browser on the flights sample.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";

import { Broker } from "./broker.js";
import { launch, newPage } from "./browser.js";

function readFlights() {
  const [names, ...rows] = readFileSync("samples/flights.csv", "utf8").trim().split("\n").map((line) => line.split(","));
  const typed = (text) => (/^-?\d+$/.test(text) ? Number(text) : text);
  return rows.map((row) => Object.fromEntries(names.map((name, index) => [name, typed(row[index])])));
}

const broker = await new Broker().start();
const browser = await launch();
try {
  await broker.createTopic("flights", 3);
  // One at a time, as they would arrive, so that the partitions are mixed.
  for (const flight of readFlights()) {
    await broker.produce("flights", [{ key: flight.carrier, value: flight, event_time: Date.parse(flight.scheduled) }]);
  }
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
