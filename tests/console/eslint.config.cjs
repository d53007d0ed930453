const js = require("@eslint/js");
const globals = require("globals");

const MARKUP_SINKS = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe"];

module.exports = [
  js.configs.recommended,
  {
    rules: {
      "eqeqeq": "error",
      "max-len": ["error", { code: 130 }],
      "no-eval": "error",
      "no-restricted-properties": ["error", ...MARKUP_SINKS.map((property) => ({ property }))],
      "no-var": "error",
      "prefer-const": "error",
    },
  },
  { files: ["server/console/**"], languageOptions: { globals: globals.browser } },
  // A test runs in Node, and sends functions to the page.
  { files: ["tests/console/**"], languageOptions: { globals: { ...globals.node, ...globals.browser } } },
];
