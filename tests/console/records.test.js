import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";

import { numbered } from "./broker.js";
import { eventually, scenario } from "./harness.js";

const [OFFSET, KEY, VALUE] = [2, 4, 5];
const row = (page, index) => page.locator(".record-list tbody tr").nth(index);
const valueView = (page) => page.getByRole("region", { name: "Value" });
const shownValue = (page) => valueView(page).locator("pre").textContent();
const ends = (list) => [list.length, list[0], list.at(-1)];

scenario("markup in a record stays text", async ({ broker, page, visit, column }) => {
  const script = "<script>alert(1)</script>";
  const image = "<img src=x onerror=alert(2)>";
  await broker.createTopic("web", 1, [
    { key: image, value: script, headers: [{ key: script, value: image }] },
    { value: JSON.stringify({ [image]: script }) },
  ]);
  await visit("topics/web?from=start");
  await row(page, 0).click();
  assert.equal((await column("Records", KEY))[0], image);
  assert.equal(await shownValue(page), script);
  assert.equal(await page.getByRole("region", { name: "Headers" }).locator("dl").textContent(), script + image);
  await row(page, 1).click();
  assert.equal(await shownValue(page), `{\n  "${image}": "${script}"\n}`);
  assert.equal(await page.locator("main script, main img").count(), 0);

  const policy = (await fetch(broker.url)).headers.get("content-security-policy");
  assert.match(policy, /default-src 'none'.*require-trusted-types-for 'script'/);
  assert.doesNotMatch(policy, /unsafe/);
});

scenario("a value is shown unaltered as JSON, text and hex", async ({ broker, page, visit }) => {
  const value = '{"id":9007199254740993,"b":1.10,"2":[1e400,{}],"b":"a\\"\\u00e9:"}';
  await broker.createTopic("exact", 1, [{ value }]);
  await visit("topics/exact");
  await row(page, 0).click();
  assert.equal(
    await shownValue(page),
    '{\n  "id": 9007199254740993,\n  "b": 1.10,\n  "2": [\n    1e400,\n    {}\n  ],\n  "b": "a\\"\\u00e9:"\n}',
  );
  await valueView(page).getByLabel("Text").check();
  assert.equal(await shownValue(page), value);
  await valueView(page).getByLabel("Hex").check();
  assert.match(await shownValue(page), /^00000 {2}7b 22 69 64 22 3a 39 30 {2}\{"id":90\n00008 /);
});

scenario("null, empty, binary and hidden content can be told apart", async ({ broker, visit, column }) => {
  await broker.createTopic("odd", 1, [
    { key: null, value: "" },
    { key: "", value: null },
    { key_base64: "/wA=", value: "a\u202eb\u0000c\u001b" },
  ]);
  await visit("topics/odd?from=start");
  await eventually(() => column("Records", KEY), ["null", "empty", "hex ff 00"]);
  assert.deepEqual(await column("Records", VALUE), ["empty", "tombstone", "a‹U+202E›b␀c␛"]);
});

scenario("a huge value is cut short, and downloads whole", async ({ broker, page, visit, press, see }) => {
  const value = JSON.stringify({ text: "é".repeat(2_000_000) });
  await broker.createTopic("huge", 1, [{ value }]);
  await visit("topics/huge");
  await row(page, 0).click();
  await see("Only the beginning is shown");
  assert.ok((await page.locator("body").textContent()).length < 50_000);
  const [download] = await Promise.all([page.waitForEvent("download"), press("Download the value")]);
  assert.ok((await readFile(await download.path(), "utf8")) === value);
});

scenario("reading starts at either end, an offset or a time", async ({ broker, page, visit, press, field, see, column }) => {
  const minute = (index) => ({ event_time: Date.UTC(2013, 0, 1, 0, index) });
  await broker.createTopic("log", 1, numbered(250, minute));
  const offsets = async () => ends(await column("Records", OFFSET));
  await visit("topics/log");
  await eventually(offsets, [100, "249", "150"]);
  await press("Load more");
  await eventually(offsets, [200, "249", "50"]);

  await field("Start from").selectOption("Oldest");
  await eventually(offsets, [100, "0", "99"]);
  await press("Load more");
  await eventually(offsets, [200, "0", "199"]);

  await field("Start from").selectOption("An offset");
  await field("Offset").fill("240");
  await press("Read");
  await eventually(offsets, [10, "240", "249"]);
  await field("Offset").fill("999");
  await press("Read");
  await see("No records from there on");

  await field("Start from").selectOption("An event time");
  await field("Time (UTC)").fill("2013-01-01 04:00");
  await press("Read");
  await eventually(offsets, [10, "240", "249"]);
  await page.reload();
  await eventually(offsets, [10, "240", "249"]);

  await field("Filter").fill('text.endsWith("5")');
  await field("Filter").press("Enter");
  await eventually(offsets, [1, "245", "245"]);
  await field("Partitions").fill("3");
  await press("Read");
  await see("There is no partition 3");
});

scenario("the newest records of a compacted topic are found across its gaps", async ({ broker, visit, column }) => {
  const records = numbered(1000, (index) => ({ key: index < 5 ? `once ${index}` : "often" }));
  await broker.createTopic("state", 1, records, { "cleanup.policy": "compact" });
  await broker.call("POST", "topics/state/compact");
  await visit("topics/state");
  await eventually(() => column("Records", OFFSET), ["999", "4", "3", "2", "1", "0"]);
});

scenario("a record is produced as it was typed", async ({ broker, visit, press, field, see, column }) => {
  await broker.createTopic("inbox", 2);
  await visit("topics/inbox");
  await see("No records");
  await press("Produce");
  await field("Key").fill("k");
  await field("Value format").selectOption("JSON");
  await field("Value").fill("{");
  await press("Produce");
  await see("The value is not JSON");
  await field("Value").fill('{"n": 18446744073709551615}');
  await field("Partition").fill("1");
  await press("Add a header");
  await field("Header name").fill("trace");
  await field("Header value").fill("abc");
  await press("Produce");
  await eventually(() => column("Records", KEY), ["k"]);

  await press("Produce");
  await field("Key format").selectOption("Hex");
  await field("Key").fill("ff 00");
  await field("Value format").selectOption("Tombstone");
  await field("Partition").fill("1");
  await press("Produce");
  await see("partition 1, offset 1");
  const { records: [first, second] } = await broker.call("GET", "topics/inbox/records?partition=1");
  assert.deepEqual([first.value, first.headers], ['{"n": 18446744073709551615}', [{ key: "trace", value: "abc" }]]);
  assert.deepEqual([second.key_base64, second.value], ["/wA=", null]);
});

scenario("the live tail follows, holds still for an open record, and skips a flood", async (tools) => {
  const { broker, page, visit, press, see, column } = tools;
  await broker.createTopic("feed", 1, [{ value: "before" }]);
  await visit("topics/feed");
  await press("Live tail");
  await see(/^Live$/);
  await broker.produce("feed", [{ value: "during" }]);
  await eventually(() => column("Records", VALUE), ["during", "before"]);

  await row(page, 0).click();
  await broker.produce("feed", [{ value: "held" }]);
  await see("1 new record held back");
  await press("Close the record");
  await eventually(() => column("Records", VALUE), ["held", "during", "before"]);

  await broker.produce("feed", numbered(20_000));
  await eventually(async () => ends(await column("Records", VALUE)), [100, "record 19999", "record 19900"]);
  await see("some were skipped");
});

scenario("a topic with 10,000 partitions is listed, read and followed", async (tools) => {
  const { broker, page, visit, press, field, see, column } = tools;
  await broker.createTopic("wide", 10_000, [0, 5000].map((partition) => ({ partition, value: `in ${partition}` })));
  await visit("topics/wide/partitions");
  await see("1–50 of 10,000");
  assert.ok((await page.locator("*").count()) < 2000);
  await field("Filter partitions").fill("9999");
  await eventually(() => column("Partitions", 1), ["9999"]);

  await visit("topics/wide");
  await press("Live tail");
  await see(/^Live$/);
  await broker.produce("wide", [{ partition: 9999, value: "in 9999" }]);
  await eventually(async () => (await column("Records", VALUE)).sort(), ["in 0", "in 5000", "in 9999"]);
});

scenario("records are browsed with the keyboard alone", async ({ broker, page, visit, see }) => {
  await broker.createTopic("keys", 1, numbered(3));
  const type = async (...keys) => {
    for (const key of keys) await page.keyboard.press(key);
  };
  await visit("topics");
  await see("keys");
  await type("/", "k");
  await eventually(async () => type("Tab").then(() => page.locator(":focus").textContent()), "keys");
  await type("Enter");
  await see("3 records, newest first");
  await type("/", "Tab", "Tab", "ArrowDown", "Enter");
  assert.equal(await shownValue(page), "record 1");
  await type("ArrowDown");
  assert.equal(await shownValue(page), "record 0");
  await type("Tab", "Escape");
  assert.equal(await valueView(page).count(), 0);
  assert.match(await page.locator(":focus").textContent(), /record 0/);
});

scenario("a huge JSON array gets a bounded view, and then the download", async ({ broker, page, visit, press, see }) => {
  const arrays = [
    JSON.stringify(Array.from({ length: 150_000 }, (_, id) => ({ id }))),
    `${"[".repeat(40)}${"0,".repeat(100_000)}0${"]".repeat(40)}`,
    "\u0001a".repeat(200_000),
  ];
  await broker.createTopic("arrays", 1, arrays.map((value) => ({ value })));
  await visit("topics/arrays?from=start");
  for (const [index, value] of arrays.entries()) {
    await row(page, index).click();
    await press("Show more");
    await press("Show more");
    await see("Only the beginning is shown");
    assert.equal(await page.getByRole("button", { name: "Show more" }).count(), 0);
    const size = await valueView(page).locator("pre").evaluate((it) => [it.childNodes.length, it.textContent.split("\n").length]);
    assert.ok(size.every((it) => it < 20_000), `${size} nodes and lines`);
    const [download] = await Promise.all([page.waitForEvent("download"), press("Download the value")]);
    assert.ok((await readFile(await download.path(), "utf8")) === value);
  }
});

scenario("a link to a record that is gone says so", async ({ broker, page, visit, see }) => {
  const keys = ["trimmed", "again", "again", "kept"];
  await broker.createTopic("gone", 1, keys.map((key) => ({ key, value: key })), { "cleanup.policy": "compact,delete" });
  await broker.call("POST", "topics/gone/trim", { before: 1 });
  await broker.call("POST", "topics/gone/compact");
  await broker.createTopic("brief", 1, numbered(1), { "retention.ms": "1ms" });
  const follow = (topic, offset) => visit(`topics/${topic}?from=offset&at=${offset}&partitions=0`);

  await follow("gone", 3);
  await see("Partition 0, offset 3");
  assert.equal(await page.getByText("is gone").count(), 0);
  await follow("brief", 0);
  await see("offset 0 of partition 0 is gone: it has expired");
  await follow("gone", 0);
  await see("offset 0 of partition 0 is gone: it has expired or was trimmed. These are the records after it");
  await follow("gone", 1);
  await see("offset 1 of partition 0 is gone: it was compacted away");
  assert.equal(await valueView(page).count(), 0);
});

scenario("a key that is typed and cleared is no key", async ({ broker, visit, press, field, see }) => {
  await broker.createTopic("keys");
  await visit("topics/keys");
  await see("No records");
  const produce = async (offset, edit) => {
    await press("Produce");
    await edit();
    await press("Produce");
    await see(`partition 0, offset ${offset}`);
  };
  await produce(0, async () => {
    await field("Key").fill("k");
    await field("Key").fill("");
  });
  await produce(1, () => field("Key format").selectOption("Text"));
  await produce(2, async () => {
    await field("Key format").selectOption("Hex");
    for (const text of ["00", "", "41"]) await field("Key").fill(text);
  });
  const { records } = await broker.call("GET", "topics/keys/records");
  assert.deepEqual(records.map((it) => it.key), [null, "", "A"]);
});

scenario("the other partitions are read while one is out of service, which is named", async (tools) => {
  const { broker, visit, press, see, column } = tools;
  await broker.createTopic("hurt", 3, ["first", "damaged", "third"].map((value, partition) => ({ partition, value })));
  await broker.damage("hurt", 1, "damaged");
  await visit("topics/hurt/partitions");
  await eventually(() => column("Partitions", 5), ["1", "unknown", "1"]);
  await visit("topics/hurt?partitions=1");
  await see("could not be read");
  await visit("topics/hurt");
  await see("The records of partition 1 are missing from this list");
  await see("At least 2");
  await press("Live tail");
  await see(/^Live$/);
  await broker.produce("hurt", [{ partition: 2, value: "new" }]);
  await eventually(async () => (await column("Records", VALUE)).sort(), ["first", "new", "third"]);
});
