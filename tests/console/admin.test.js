import assert from "node:assert/strict";

import { numbered } from "./broker.js";
import { eventually, scenario } from "./harness.js";

scenario("a new broker has empty states, and charts its traffic", async ({ broker, page, visit, see }) => {
  await visit("groups");
  await see("No groups");
  await visit("topics");
  await see("No topics");
  await visit("topics/missing");
  await see('"missing" does not exist');
  await visit("nowhere");
  await see("No such page");
  await visit("");
  await see("There are no topics yet");
  await see("Healthy");

  await broker.createTopic("busy");
  const rate = page.getByRole("region", { name: "Records a second" }).locator(".legend strong").first();
  await eventually(async () => {
    await broker.produce("busy", numbered(10));
    return /[1-9]/.test(await rate.textContent());
  }, true);
});

scenario("the overview warns of a low disk", async ({ visit, see }) => {
  await visit("");
  await see("The disk is running low");
}, { settings: ["data.warn_free=1000TiB"] });

scenario("the overview lists outages and a full disk", async ({ broker, page, visit, see, column }) => {
  const outages = [{ topic: "hurt", partition: 3, error: { code: "corrupt", message: "a checksum is wrong" } }];
  const status = { ...(await broker.call("GET", "status")), disk: "full", outages };
  await page.route("**/v1/status", (route) => route.fulfill({ json: status }));
  await visit("");
  await see("The disk is full");
  assert.deepEqual(await column("Partitions out of service", 3), ["a checksum is wrong"]);
});

scenario("a topic is made, widened and deleted", async ({ broker, visit, press, field, see }) => {
  await visit("topics");
  await see("No topics");
  await press("Create topic");
  await field("Name").fill("orders");
  await field("Partitions").fill("3");
  await field("Retention").fill("soon");
  await press("Create");
  await see(/retention\.ms/);
  await field("Retention").fill("12h");
  await press("Create");
  await see("No records");

  await visit("topics/orders/partitions");
  await press("Add partitions");
  await press("Review");
  await press("Apply");
  await see("Changed orders");
  const { partition_count, settings } = await broker.call("GET", "topics/orders");
  assert.deepEqual([partition_count, settings["retention.ms"]], [4, "43200000"]);

  await press("Delete");
  await field("Type its name to confirm").fill("order");
  await press("Delete topic");
  await see("That is not the topic's name");
  await field("Type its name to confirm").fill("orders");
  await press("Delete topic");
  await see("No topics");
});

scenario("a setting that removes records says so first", async ({ broker, page, visit, press, field, see }) => {
  await broker.createTopic("old", 1, numbered(7));
  const ttl = async () => (await broker.call("GET", "topics/old")).settings["retention.ms"];
  await visit("topics/old/settings");
  await press("Edit retention.ms");
  await field("Value").fill("30d");
  await press("Review");
  await see("No record is removed now");
  await field("Value").fill("1ms");
  assert.equal(await page.getByRole("button", { name: "Apply" }).count(), 0);
  await press("Review");
  await see("This removes 7 records at once");
  assert.equal(await ttl(), "604800000");
  await press("Remove 7 records and apply");
  await eventually(ttl, "1");
});

scenario("a group of any name shows its lag, seeks and is deleted", async (tools) => {
  const { broker, page, visit, press, field, see, column } = tools;
  const group = "a/b?c#d %2F <b>é🌊</b>";
  await broker.createTopic("work", 1, numbered(10));
  await broker.commit(group, [{ topic: "work", partition: 0, offset: 4 }]);
  await visit("groups");
  await page.getByRole("link", { name: group }).click();
  await eventually(() => column("Partitions", 7), ["6"]);
  assert.equal(await page.locator("h1").textContent(), group);
  assert.equal(await page.getByRole("region", { name: "Lag in records" }).locator(".legend strong").textContent(), "6");

  await press("Seek");
  await field("Move to").selectOption("An offset");
  await field("Offset").fill("9");
  await press("Review");
  await see("will skip 5 records");
  assert.equal((await broker.call("GET", `groups/${encodeURIComponent(group)}/bookmarks`)).bookmarks[0].offset, 4);
  await press("Move 1 bookmark");
  await eventually(() => column("Partitions", 7), ["1"]);

  await press("Delete");
  await field("Type its name to confirm").fill(group);
  await press("Delete group");
  await see("No groups");
});

scenario("a user logs in, is told what they may not do, and logs out", async (tools) => {
  const { broker, page, visit, press, field, see, column } = tools;
  await broker.createTopic("allowed", 1, numbered(1));
  await broker.createTopic("secret");
  await broker.createAdmin("root", "the admin's password");
  await broker.call("POST", "users", { name: "ada", password: "ada's own password" });
  await broker.call("POST", "acls", { user: "ada", right: "read", resource: "topic", pattern: "a*" });
  const logIn = async (password) => {
    await field("User").fill("ada");
    await field("Password").fill(password);
    await page.keyboard.press("Enter");
  };

  await visit("topics");
  await logIn("a wrong password");
  await see("The user or the password is wrong");
  await logIn("ada's own password");
  await eventually(() => column("Topics", 1), ["allowed"]);
  await see(/^ada$/);
  await visit("topics/secret");
  await see("You lack the right");
  await visit("topics/allowed");
  await see("record 0");
  await press("Produce");
  await press("Produce");
  await page.getByRole("dialog").getByRole("alert").waitFor();

  // A session that ends behind the console's back leads to the login, and then back to the page.
  await page.context().clearCookies();
  await see("Log in to Tidelog");
  await logIn("ada's own password");
  await see("record 0");

  await press("Log out");
  await see("Log in to Tidelog");
  await page.reload();
  await see("Log in to Tidelog");
});

scenario("an unreachable broker is announced, and the console recovers", async ({ broker, page, visit, see, column }) => {
  await broker.createTopic("kept");
  await visit("topics");
  await see("kept");
  await page.route("**/v1/**", (route) => route.abort());
  await see("The broker is unreachable");
  assert.deepEqual(await column("Topics", 1), ["kept"]);
  await page.unroute("**/v1/**");
  await page.getByText("The broker is unreachable").waitFor({ state: "detached" });
  await broker.stop();
  await see("The broker is unreachable");
});

scenario("the theme follows the system until one is chosen, and a phone's width is enough", async (tools) => {
  const { broker, page, visit, press, see } = tools;
  const isDark = () => page.evaluate(() => getComputedStyle(document.body).backgroundColor.match(/\d+/)[0] < 128);
  await broker.createTopic("small", 1, numbered(1));
  await visit("topics/small");
  await see("record 0");
  assert.equal(await isDark(), true);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 390);
  await press("Theme: system");
  await page.reload();
  await see("record 0");
  assert.equal(await isDark(), false);
}, { colorScheme: "dark", viewport: { width: 390, height: 800 } });

scenario("the console works behind a path prefix", async ({ broker, page, see }) => {
  await broker.createTopic("proxied", 1, numbered(1));
  const strays = [];
  await page.route("**", (route) => {
    const url = route.request().url();
    if (!url.includes("/prefix/")) strays.push(url);
    return route.fallback({ url: url.replace("/prefix/", "/") });
  });
  await page.goto(`${broker.url}prefix/#/topics/proxied`);
  await see("record 0");
  assert.deepEqual(strays, []);
});

scenario("a login in another tab is shown, and nothing is done under the old name", async (tools) => {
  const { broker, page, visit, press, field, see } = tools;
  await broker.createTopic("kept");
  await broker.createAdmin("root", "root's own password");
  await broker.call("POST", "users", { name: "ada", password: "ada's own password", admin: true });
  const logIn = async (tab, user) => {
    await tab.getByLabel("User").fill(user);
    await tab.getByLabel("Password").fill(`${user}'s own password`);
    await tab.keyboard.press("Enter");
    await tab.getByText(user, { exact: true }).waitFor();
  };
  await visit("topics/kept");
  await logIn(page, "ada");
  await press("Delete");
  await field("Type its name to confirm").fill("kept");

  // With its polls held back, the first tab learns of the other login only by trying to delete.
  await page.route("**/v1/topics/kept", (route) => route.request().method() === "GET" || route.fallback());
  const other = await page.context().newPage();
  await other.goto(broker.url);
  await other.getByRole("button", { name: "Log out" }).click();
  await logIn(other, "root");
  await press("Delete topic");
  await see("You are now root");
  assert.equal(await page.locator(".account strong").textContent(), "root");
  assert.equal((await broker.call("GET", "topics")).topics.length, 1);

  await page.unroute("**/v1/topics/kept");
  await visit("topics");
  await other.getByRole("button", { name: "Log out" }).click();
  await see("Log in to Tidelog");
});

scenario("a user who may only write can produce, and sees no settings", async ({ broker, visit, press, field, see, column }) => {
  await broker.createTopic("inbox");
  await broker.createAdmin("root", "the admin's password");
  await broker.call("POST", "users", { name: "ada", password: "ada's own password" });
  await broker.call("POST", "acls", { user: "ada", right: "write", resource: "topic", pattern: "inbox" });
  await visit("topics");
  await field("User").fill("ada");
  await field("Password").fill("ada's own password");
  await press("Log in");
  await eventually(() => column("Topics", 3), ["–"]);
  await visit("topics/inbox/settings");
  await see("You lack the right to see the settings");
  await press("Produce");
  await press("Produce");
  await see("partition 0, offset 0");
});
