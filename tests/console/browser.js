// Chromium, and pages that note whatever the console must never do.

import { createRequire } from "node:module";
import { join } from "node:path";

// `require` looks in NODE_PATH, which `import` does not.
const { chromium } = createRequire(import.meta.url)("playwright-core");
const { CHROMIUM, CONSOLE_DIR } = process.env;

export const launch = () => chromium.launch({ executablePath: CHROMIUM, args: ["--disable-gpu", "--disable-quic"] });

/** Serves the console's files from disk, under the headers that the broker gives its own. */
async function serveFromDisk(context, broker) {
  const own = await fetch(broker.url);
  const isAboutBody = (name) => /^(content-(type|length|encoding)|etag)$/.test(name);
  const headers = Object.fromEntries([...own.headers].filter(([name]) => !isAboutBody(name)));
  await context.route(({ pathname }) => !pathname.includes("/v1/"), (route) => {
    const file = new URL(route.request().url()).pathname.split("/console/")[1] ?? "index.html";
    return route.fulfill({ path: join(CONSOLE_DIR, file), headers });
  });
}

/** `problems` gathers policy violations, page errors, alerts, missing files and requests to other origins. */
export async function newPage(browser, broker, options = {}) {
  const context = await browser.newContext({ viewport: { width: 1360, height: 820 }, ...options });
  context.setDefaultTimeout(30_000);
  if (CONSOLE_DIR) await serveFromDisk(context, broker);
  const page = await context.newPage();
  const problems = [];
  await page.addInitScript(() =>
    addEventListener("securitypolicyviolation", (event) => console.error(`violated ${event.violatedDirective}`)));
  page.on("pageerror", (error) => problems.push(`page error: ${error.stack}`));
  page.on("dialog", (dialog) => problems.push(`alert: ${dialog.message()}`) && dialog.dismiss());
  page.on("console", (message) => {
    const isRefusedCall = message.text().startsWith("Failed to load resource") && message.location().url.includes("/v1/");
    if (message.type() === "error" && !isRefusedCall) problems.push(`console: ${message.text()} ${message.location().url}`);
  });
  context.on("request", (request) => {
    if (new URL(request.url()).hostname && !request.url().startsWith(broker.url)) problems.push(`request: ${request.url()}`);
  });
  return { page, problems };
}
