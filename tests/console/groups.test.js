import assert from "node:assert/strict";

import { numbered } from "./broker.js";
import { eventually, scenario } from "./harness.js";

const LAG = 7;
const stat = (page, label) => page.locator(".stat", { has: page.getByText(label, { exact: true }) }).locator("dd");
const bookmarks = async (broker, group) =>
  (await broker.call("GET", `groups/${group}/bookmarks`)).bookmarks.map((it) => it.offset);
/** As many records in each partition as `counts` says. */
const spread = (counts) => counts.flatMap((count, partition) => numbered(count, () => ({ partition })));

scenario("a seek stores the offsets that were reviewed", async ({ broker, visit, press, field, see }) => {
  await broker.createTopic("work", 1, numbered(100));
  await broker.commit("g", [{ topic: "work", partition: 0, offset: 95 }]);
  await visit("groups/g");
  await press("Seek");
  await field("Move to").selectOption("An offset");
  await field("Offset").fill("-20");
  await press("Review");
  await see("will read 15 records again");
  await broker.produce("work", numbered(100));
  await press("Move 1 bookmark");
  await see("Moved 1 bookmark");
  assert.deepEqual(await bookmarks(broker, "g"), [80]);

  await press("Seek");
  await field("Move to").selectOption("The end");
  await press("Review");
  await see("will skip 120 records");
  await broker.commit("g", [{ topic: "work", partition: 0, offset: 10 }]);
  await broker.produce("work", numbered(5));
  await press("Move 1 bookmark");
  await see("will skip 190 records");
  assert.deepEqual(await bookmarks(broker, "g"), [10]);
  await press("Move 1 bookmark");
  await eventually(() => bookmarks(broker, "g"), [200]);
});

scenario("a group's lag and its seeks count every partition", async ({ broker, page, visit, press, field, see, column }) => {
  await broker.createTopic("work", 3, spread([90, 47, 46]));
  await broker.commit("g", [{ topic: "work", partition: 0, offset: 3 }]);
  await visit("");
  await see("g · 180 records");
  await visit("groups");
  await eventually(() => column("Groups", 6), ["180"]);
  await visit("groups/g");
  await eventually(() => column("Partitions", LAG), ["87", "47", "46"]);
  assert.equal(await stat(page, "Lag").first().textContent(), "180");
  await press("Seek");
  await field("Move to").selectOption("The end");
  await press("Review");
  await see("will skip 180 records");
});

scenario("a lag is unknown while a partition is out of service", async ({ broker, page, visit, column }) => {
  await broker.createTopic("work", 2, [{ partition: 0, value: "read" }, { partition: 1, value: "damaged" }]);
  await broker.commit("g", [0, 1].map((partition) => ({ topic: "work", partition, offset: 1 - partition })));
  await broker.damage("work", 1, "damaged");
  await visit("");
  assert.equal(await stat(page, "Worst lag").first().textContent(), "Unknown");
  await visit("groups");
  await eventually(() => column("Groups", 6), ["Unknown"]);
  await visit("groups/g");
  await eventually(() => column("Partitions", LAG), ["0", "Unknown"]);
  assert.equal(await stat(page, "Lag").first().textContent(), "Unknown");
});

scenario("a static member that has closed is shown as away", async ({ broker, page, visit, see, column }) => {
  await broker.createTopic("work");
  const member = broker.run("consume", "work", "-g", "g", "--static-id", "one", "--session-timeout", "2m", "-n", "1");
  await visit("groups/g");
  await eventually(() => column("Members", 2), ["Present"]);
  await broker.produce("work", numbered(1));
  await member;
  await eventually(() => column("Members", 2), ["Away"]);
  await see("1 away");
  await page.getByRole("table", { name: "Partitions" }).getByText("Away").waitFor();
});

scenario("a stream job's group is deleted with its state, and the job starts afresh", async (tools) => {
  const { broker, visit, press, field, see } = tools;
  const topics = async () => (await broker.call("GET", "topics")).topics.map((it) => it.name);
  const runJob = () => broker.run("window", "in", "--count", "2", "--time", "append", "--to", "out", "-g", "job", "-e");
  await broker.createTopic("in", 1, numbered(3));
  await broker.createTopic("out");
  await runJob();
  const state = (await topics()).filter((name) => name.startsWith("job."));
  assert.notDeepEqual(state, []);

  await visit("groups/job");
  await press("Delete");
  for (const name of state) await see(name);
  await field("Type its name to confirm").fill("job");
  await press("Delete group");
  await see("No groups");
  assert.deepEqual(await topics(), ["in", "out"]);
  await runJob();
});

scenario("a group with bookmarks on a hidden topic is not deleted", async ({ broker, page, visit, press, field, see }) => {
  for (const topic of ["open", "payroll"]) {
    await broker.createTopic(topic, 1, numbered(1));
    await broker.commit("g", [{ topic, partition: 0, offset: 1 }]);
  }
  await broker.createAdmin("root", "the admin's password");
  await broker.call("POST", "users", { name: "ada", password: "ada's own password" });
  await broker.call("POST", "acls", { user: "ada", right: "read", resource: "topic", pattern: "open" });
  await broker.call("POST", "acls", { user: "ada", right: "admin", resource: "group", pattern: "g" });
  await visit("groups/g");
  await field("User").fill("ada");
  await field("Password").fill("ada's own password");
  await press("Log in");
  await press("Delete");
  await see("cannot be deleted");
  assert.doesNotMatch(await page.getByRole("dialog").textContent(), /payroll/);
  assert.equal((await page.request.delete(`${broker.url}v1/groups/g`)).status(), 403);
  assert.deepEqual(await bookmarks(broker, "g"), [1, 1]);
});
