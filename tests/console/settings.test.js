import assert from "node:assert/strict";

import { numbered } from "./broker.js";
import { eventually, scenario } from "./harness.js";

const settingsOf = async (broker, topic) => (await broker.call("GET", `topics/${topic}`)).settings;
const removedBy = async (broker, topic, set) =>
  (await broker.call("PATCH", `topics/${topic}`, { set, dry_run: true })).records_removed;

scenario("a retention is in force on a compacted topic", async ({ broker, visit, press, field, see }) => {
  const limits = async (topic) => {
    const settings = await settingsOf(broker, topic);
    return [settings["cleanup.policy"], settings["retention.ms"]];
  };
  await visit("topics");
  await see("No topics");
  await press("Create topic");
  await field("Name").fill("brief");
  await field("Cleanup").selectOption("Compact");
  await field("Retention").fill("3s");
  await press("Create");
  await see("No records");
  assert.deepEqual(await limits("brief"), ["compact,delete", "3000"]);
  await broker.produce("brief", [{ key: "k", value: "v" }]);
  await eventually(async () => (await broker.call("GET", "topics/brief/records")).records, []);

  await broker.createTopic("state", 1, [], { "cleanup.policy": "compact", "retention.bytes": "1GiB" });
  await visit("topics/state/settings");
  await see("Not in force");
  await press("Edit retention.ms");
  await field("Value").fill("1h");
  await press("Review");
  await see("compact → compact,delete");
  await press("Apply");
  await eventually(() => limits("state"), ["compact,delete", "3600000"]);
});

scenario("a duration or a size needs a unit", async ({ broker, visit, press, field, see }) => {
  await visit("topics");
  await see("No topics");
  await press("Create topic");
  await field("Name").fill("day");
  await field("Retention").fill("24");
  await press("Create");
  await see("24 needs a unit");
  assert.deepEqual((await broker.call("GET", "topics")).topics, []);
  await field("Retention").fill("36h");
  await press("Create");
  await see("No records");

  await visit("topics/day/settings");
  await press("Edit retention.bytes");
  await field("Value").fill("10");
  await press("Review");
  await see("10 needs a unit");
  await press("Cancel");
  await press("Edit retention.ms");
  assert.equal(await field("Value").inputValue(), "36h");
  await field("Value").fill("48");
  await press("Review");
  await see("48 needs a unit");
});

scenario("a review that has been overtaken is asked again", async ({ broker, visit, press, field, see }) => {
  const ttl = async () => (await settingsOf(broker, "ageing"))["retention.ms"];
  const age = async (records, total) => {
    await broker.produce("ageing", numbered(records));
    await eventually(() => removedBy(broker, "ageing", { "retention.ms": "1s" }), total);
  };
  await broker.createTopic("ageing");
  await visit("topics/ageing/settings");
  await press("Edit retention.ms");
  await field("Value").fill("1s");
  await press("Review");
  await see("No record is removed now");

  await age(200, 200);
  await press("Apply");
  await see("This removes 200 records at once");
  await see("Nothing was changed");
  assert.equal(await ttl(), "604800000");

  // On a busy topic, the user agrees to a ceiling.
  await age(10, 210);
  await press("Remove 200 records and apply");
  await see("This removes 210 records at once");
  assert.equal(await ttl(), "604800000");
  await age(10, 220);
  await press("Remove up to 231 records and apply");
  await eventually(ttl, "1000");
});

scenario("turning compaction on says how many records it will remove", async ({ broker, visit, press, field, see }) => {
  const policy = async () => (await settingsOf(broker, "events"))["cleanup.policy"];
  await broker.createTopic("events", 1, numbered(11, (index) => ({ key: `key ${index % 3}` })));
  await visit("topics/events/settings");
  await press("Edit cleanup.policy");
  await field("Value").selectOption("compact");
  await press("Review");
  await see("Compaction will remove 8 records");
  assert.equal(await policy(), "delete");
  await press("Remove 8 records and apply");
  await eventually(policy, "compact");
});
