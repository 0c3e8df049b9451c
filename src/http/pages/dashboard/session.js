// Signing in and out. A change of token or of rights loads the page anew, so nothing of the old view remains.

import { bareSecret } from "../common/secret.js";
import { Refusal, read, token } from "./api.js";
import { find, part, setText } from "./dom.js";
import { poll } from "./poll.js";
import { showProse } from "./text.js";

/** @import {Identity} from "./api.js" */

/**
 * Calls `signedIn` once the server accepts this tab, and goes on checking that it does.
 * @param {(identity: Identity) => void} signedIn
 */
export function watchSession(signedIn) {
  const session = new AbortController();
  /** @type {string | undefined} */
  let known;
  const check = async () => {
    const identity = await whoami(session.signal);
    if (known !== undefined) {
      if (JSON.stringify(identity) === known) return;
      session.abort();
      location.reload();
    } else if (identity) {
      known = JSON.stringify(identity);
      showIdentity(identity);
      signedIn(identity);
    } else {
      await askForToken();
      return 0;
    }
  };
  // The status line says why the server cannot be asked.
  poll(session.signal, check, () => {});

  part("#sign-out").onclick = () => {
    session.abort();
    token.forget();
    location.replace("./");
  };
  // The Back button can bring back a page as it was under an earlier token.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}

/** Null if a token is needed. @param {AbortSignal} signal @returns {Promise<Identity | null>} */
async function whoami(signal) {
  try {
    return await read("whoami", {}, signal);
  } catch (error) {
    if (error instanceof Refusal && error.status === 401) return null;
    throw error;
  }
}

/** Resolves when one has been given. @returns {Promise<void>} */
function askForToken() {
  const input = find("#token", HTMLInputElement);
  setText(part("#token-error"), token.get() ? "The server does not know that token." : "");
  token.forget();
  part("#sign-in").hidden = false;
  input.focus();
  return new Promise((resolve) => {
    part("#sign-in").onsubmit = (event) => {
      event.preventDefault();
      const secret = bareSecret(input.value);
      if (!/^[!-~]+$/.test(secret)) return setText(part("#token-error"), "A token is ASCII, with no spaces.");
      token.set(secret);
      input.value = "";
      resolve();
    };
  });
}

/** @param {Identity} identity */
function showIdentity({ name, role, prefixes }) {
  part("#sign-in").hidden = true;
  part("#signed-in").hidden = false;
  part("#identity").hidden = !token.get();
  document.body.classList.toggle("may-force", role === "admin");
  showProse(part("#token-name"), name);
  setText(part("#token-role"), role);
  const quoted = prefixes.map((prefix) => `“${prefix}”`).join(" or ");
  showProse(part("#scope"), prefixes.includes("") ? "" : `This token sees only the keys that start with ${quoted}.`);
}
