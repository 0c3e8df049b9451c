// Starts Swagger UI.

import { cancelAborts, ownLease, pastedHeaders, rivalParameters } from "./plugins.js";

/** Take, inspect, renew, release. */
const LIFE_OF_A_LOCK = ["post", "get", "patch", "delete"];

/** @typedef {Map<"path" | "method", string>} Operation */

/** Those for one key come first. @param {Operation} operation */
function rank(operation) {
  const step = LIFE_OF_A_LOCK.indexOf(operation.get("method") ?? "");
  return operation.get("path")?.endsWith("{key}") ? step : step + LIFE_OF_A_LOCK.length;
}

const dark = matchMedia("(prefers-color-scheme: dark)");
const followColorScheme = () => document.documentElement.classList.toggle("dark-mode", dark.matches);
dark.addEventListener("change", followColorScheme);
followColorScheme();

// The second click of a double click would repeat the request, or land on Clear and wipe its reply.
document.addEventListener("click", (event) => {
  const onButtons = event.target instanceof Element && event.target.closest(".execute-wrapper, .btn-group");
  if (event.detail > 1 && onButtons) event.stopPropagation();
}, { capture: true });

Reflect.get(window, "SwaggerUIBundle")({
  dom_id: "#swagger-ui",
  url: new URL("../openapi.json", document.baseURI).pathname,
  deepLinking: true,
  defaultModelsExpandDepth: 0,
  // The validator is a service on the internet.
  validatorUrl: null,
  operationsSorter: (/** @type {Operation} */ a, /** @type {Operation} */ b) => rank(a) - rank(b),
  plugins: [ownLease, cancelAborts, rivalParameters, pastedHeaders],
});
