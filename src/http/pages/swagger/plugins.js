// What Swagger UI needs to suit a lock service. Each plugin wraps some of the library's actions.

import { bareSecret } from "../common/secret.js";

/**
 * The library has no types. These are the parts of it that are used here.
 * @typedef {(...args: any[]) => unknown} Action
 * @typedef {{React: {createElement: Action}, specActions: Record<string, Action>,
 *   specSelectors: {specJsonWithResolvedSubtrees(): {getIn(path: string[]): Parameter[]}}}} System
 * @typedef {Map<"name", string>} Parameter
 */

/** @param {string} area @param {Record<string, (original: Action, system: System) => Action>} wrapActions */
const wrapping = (area, wrapActions) => ({ statePlugins: { [area]: { wrapActions } } });

/** Callers with one lease are one holder, so each tab gets its own in place of the examples' one. */
export function ownLease() {
  const UUID = /\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b/g;
  // `randomUUID` is missing from pages that came over plain HTTP.
  const random = [...crypto.getRandomValues(new Uint8Array(16))].map((byte) => byte.toString(16).padStart(2, "0"));
  const lease = sessionStorage.getItem("example-lease") ?? random.join("");
  sessionStorage.setItem("example-lease", lease);
  return wrapping("spec", {
    updateSpec: (original) => (/** @type {string} */ text) => original(text.replaceAll(UUID, lease)),
  });
}

/** Cancel only closes the form. Here it also hangs up, which takes a waiter out of the queue. */
export function cancelAborts() {
  /** @type {Map<string, AbortController>} */
  const running = new Map();
  /** @type {(original: Action) => (request: {method: string, pathName: string}) => unknown} */
  const executeRequest = (original) => (request) => {
    const controller = new AbortController();
    running.set(`${request.method} ${request.pathName}`, controller);
    return original({ ...request, signal: controller.signal });
  };
  /** @type {(Original: unknown, system: System) => (props: {operation: Map<string, string>, onCancelClick: Action}) => unknown} */
  const operation = (Original, { React }) => (props) => {
    const onCancelClick = () => {
      running.get(`${props.operation.get("method")} ${props.operation.get("path")}`)?.abort(new Error("Cancelled"));
      props.onCancelClick();
    };
    return React.createElement(Original, { ...props, onCancelClick });
  };
  return { ...wrapping("spec", { executeRequest }), wrapComponents: { operation } };
}

/** Filling in a parameter empties the one that cannot go with it, which an example may have filled. */
export function rivalParameters() {
  const RIVALS = new Map([["key", "prefix"], ["prefix", "key"], ["force", "lease"]]);
  return wrapping("spec", {
    changeParamByIdentity: (original, { specSelectors }) =>
      /** @param {[string, string]} route @param {Parameter} parameter @param {unknown} value @param {boolean} isXml */
      (route, parameter, value, isXml) => {
        const name = value && value !== "false" && RIVALS.get(parameter.get("name") ?? "");
        const all = specSelectors.specJsonWithResolvedSubtrees().getIn(["paths", ...route, "parameters"]);
        const rival = all.find((other) => other.get("name") === name);
        if (rival) original(route, rival, null, isXml);
        return original(route, parameter, value, isXml);
      },
  });
}

/** Authorize takes `Bearer SECRET` as well as the secret alone. */
export function pastedHeaders() {
  return wrapping("auth", {
    authorize: (original) => (/** @type {{token: {value?: string}}} */ { token }) =>
      original({ token: { ...token, value: bareSecret(token.value ?? "") } }),
  });
}
