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

scenario("every way to read uses the filter that is shown", async ({ broker, visit, press, field, see, column }) => {
  const values = () => column("Records", VALUE);
  await broker.createTopic("shown", 1, ["a1", "b1", "b2", "c1", "d1", "d2"].map((value) => ({ value })));
  await visit("topics/shown");
  await enter(field("Filter"), 'text.startsWith("a")');
  await see("1 matching record,");
  await field("Filter").fill('text.startsWith("b")');
  await press("Read");
  await eventually(values, ["b2", "b1"]);
  await see("2 matching records,");
  await field("Filter").fill('text.startsWith("d")');
  await field("Start from").selectOption("Oldest");
  await eventually(values, ["d1", "d2"]);
  await field("Filter").fill('text.startsWith("c")');
  await press("Live tail");
  await see(/^Live$/);
  await eventually(values, ["c1"]);
});

scenario("more matches than the list holds are counted, or the list says that it is cut", async (tools) => {
  const { broker, page, visit, press, field, see, column } = tools;
  const searchTo = async (limit) => {
    for (let found = 100; found < limit; found += 100) {
      await see(`${found.toLocaleString("en")} matching records so far`);
      await press("Search further");
    }
  };
  await broker.createTopic("many", 1, [{ value: "other" }, ...numbered(1500)]);
  await visit(`topics/many?from=start&filter=${encodeURIComponent('text.startsWith("record")')}`);
  await searchTo(1500);
  await see("1,500 matching records, oldest first. The list is cut to the last 1,000");
  assert.equal((await column("Records", OFFSET)).length, 1000);

  await field("Start from").selectOption("Newest");
  await searchTo(1000);
  await see("The list is cut at the newest 1,000 matching records");
  assert.equal(await page.getByRole("button", { name: "Search further" }).count(), 0);
});

scenario("a look-up follows its key", async ({ broker, visit, press, field, see, column }) => {
  const values = () => column("Records", VALUE);
  await broker.createTopic("state", 1, [{ key: "k", value: "old" }], { "cleanup.policy": "compact" });
  await visit("topics/state");
  await enter(field("Look up key"), "k");
  await see("The key's latest record");
  await field("Look up key").fill("not looked up");

  await press("Produce");
  await field("Key").fill("k");
  await field("Value format").selectOption("Tombstone");
  await press("Produce");
  await see("That key has no value");

  await broker.produce("state", [{ key: "k", value: "from elsewhere" }]);
  await eventually(values, ["from elsewhere"]);
  await see("Partition 0, offset 2");
  await broker.produce("state", [{ key: "k", value: null }]);
  await see("That key has no value");
  assert.deepEqual(await values(), []);
});

scenario("a filter's path that no record has is named", async ({ broker, page, visit, field, see }) => {
  await broker.createTopic("rows", 1, [{ value: { id: 7 } }, { value: { id: 8 } }]);
  await visit("topics/rows");
  await enter(field("Filter"), "value.after.id == 7");
  await see("No record that was searched has value.after.id");
  await enter(field("Filter"), "value.id == 7");
  await see("1 matching record,");
  assert.equal(await page.getByText("No record that was searched").count(), 0);
});
