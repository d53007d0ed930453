import assert from "node:assert/strict";

import { numbered } from "./broker.js";
import { eventually, scenario } from "./harness.js";

const [OFFSET, VALUE] = [2, 5];

async function enter(control, text) {
  await control.fill(text);
  await control.press("Enter");
}

scenario("a filter finds a match far from either end", async ({ broker, page, visit, press, field, see, column }) => {
  await broker.createTopic("hay", 1, numbered(20_000));
  const offsets = () => column("Records", OFFSET);
  await visit("topics/hay");
  await enter(field("Filter"), 'text in ["record 3", "record 19000"]');
  await eventually(offsets, ["19000", "3"]);
  await see("Searched back to the oldest record");
  assert.equal(await field("Look up key").isVisible(), false);
  await field("Start from").selectOption("Oldest");
  await eventually(offsets, ["3", "19000"]);

  // A request that is left unanswered keeps the search running until it is stopped.
  await page.route(/from=start/, () => {});
  await field("Start from").selectOption("Newest");
  await see("last 8,000 offsets");
  await press("Stop searching");
  assert.deepEqual(await offsets(), ["19000"]);
  await page.unroute(/from=start/);
  await press("Search further");
  await eventually(offsets, ["19000", "3"]);

  await enter(field("Filter"), 'text == "needle"');
  await see("Nothing matches");
});

scenario("a bad filter is explained, with the caret at the mistake", async ({ broker, page, visit, field, see, column }) => {
  await broker.createTopic("typo", 1, numbered(2));
  await visit("topics/typo");
  await enter(field("Filter"), '"😀" = "<img src=x>"');
  await see("the filter is wrong at character 5");
  assert.equal(await field("Filter").evaluate((it) => it.selectionStart), 5);
  assert.equal(await page.locator("main img").count(), 0);
  await eventually(() => column("Records", OFFSET), ["1", "0"]);
  await enter(field("Filter"), 'text == "record 0"');
  await eventually(() => column("Records", OFFSET), ["0"]);
  assert.equal(await page.getByText("the filter is wrong").count(), 0);
});

scenario("a live tail keeps to its filter, which can be changed", async ({ broker, visit, press, field, see, column }) => {
  const values = () => column("Records", VALUE);
  const produce = (...texts) => broker.produce("feed", texts.map((value) => ({ value })));
  await broker.createTopic("feed", 1, [{ value: "a1" }, { value: "b1" }]);
  await visit(`topics/feed?filter=${encodeURIComponent('text.startsWith("a")')}`);
  await press("Live tail");
  await see(/^Live$/);
  await produce("a2", "b2");
  await eventually(values, ["a2", "a1"]);
  await enter(field("Filter"), 'text.startsWith("b")');
  await eventually(values, ["b2", "b1"]);
  await produce("a3", "b3");
  await eventually(values, ["b3", "b2", "b1"]);
});

scenario("a key is looked up, unless a tombstone has deleted it", async ({ broker, page, visit, press, field, see, column }) => {
  await broker.createTopic("state", 1, [
    { key: "a&b +", value: "old" },
    { key: "gone", value: "here" },
    { key: "a&b +", value: "new" },
    { key: "gone", value: null },
    { key_base64: "+/8=", value: "binary" },
  ], { "cleanup.policy": "compact" });
  await visit("topics/state");
  await enter(field("Look up key"), "a&b +");
  await see("Partition 0, offset 2");
  assert.equal(await page.getByRole("region", { name: "Value" }).locator("pre").textContent(), "new");
  await enter(field("Look up key"), "gone");
  await see("That key has no value");
  await field("Written as").selectOption("Hex");
  await field("Look up key").fill("fb ff");
  await press("Look up");
  await eventually(() => column("Records", VALUE), ["binary"]);
});
