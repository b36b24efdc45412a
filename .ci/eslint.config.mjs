// For `.ci/check-reports` and `.ci/javascript`, which keep their packages outside the repository.
import { createRequire } from "node:module";

const require = createRequire(`${process.env.WASMHEAT_NODE_MODULES}/`);
const globals = require("globals");

export default [
  require("@eslint/js").configs.recommended,
  { languageOptions: { globals: globals.browser }, rules: { eqeqeq: "error", "prefer-const": "error" } },
  { files: ["**/*.mjs", "**/*.cjs"], languageOptions: { globals: globals.node } },
  {
    // Names from a profile must never be parsed as markup.
    files: ["**/page/*.js"],
    rules: {
      "no-restricted-properties": ["error", ...["innerHTML", "outerHTML", "insertAdjacentHTML"].map((property) => ({ property }))],
    },
  },
];
