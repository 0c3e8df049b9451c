// The dashboard. It runs the view that the URL names, for as long as someone can see it.

import { find, part } from "./dom.js";
import { runEvents } from "./events.js";
import { runFigures } from "./figures.js";
import { runKey } from "./key.js";
import { runList } from "./list.js";
import { currentRoute, linkTo, onRoute } from "./route.js";
import { watchSession } from "./session.js";
import { watchHealth } from "./status.js";
import { plainKey } from "./text.js";

/** @type {import("./api.js").Identity | undefined} */
let identity;
let view = new AbortController();
/** The list that a key's page leads back to. */
let listLink = "./";

/** Drops every request that is under way, and starts afresh. */
function run() {
  view.abort();
  if (!identity || document.hidden) return;
  view = new AbortController();
  const route = currentRoute();
  const { key } = route;
  const hadFocus = part(key ? "#list-page" : "#key-page").contains(document.activeElement);
  part("#list-page").hidden = key !== null;
  part("#key-page").hidden = key === null;
  document.title = key ? `${plainKey(key)} · latchd` : "latchd";
  if (key) {
    runKey(key, identity, view.signal);
    find("#back", HTMLAnchorElement).href = listLink;
  } else {
    runList(route, identity, view.signal);
    listLink = linkTo(route);
  }
  if (hadFocus) part(key ? "#key-page h1" : "#list-page h1").focus();
  runEvents(route, view.signal);
  runFigures(view.signal);
}

onRoute(run);
document.addEventListener("visibilitychange", run);
// A request from during an outage may hang for a long time yet.
watchHealth(run);
watchSession((known) => {
  identity = known;
  run();
});
