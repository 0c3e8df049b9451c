// What the URL says: `?key=` is the page of a key, and `?search=&page=` the list.

/** @typedef {{key: string | null, search: string, page: number}} Route */

/** @returns {Route} */
export function currentRoute() {
  const query = new URLSearchParams(location.search);
  const page = Math.floor(Number(query.get("page")));
  return { key: query.get("key") || null, search: query.get("search") ?? "", page: page > 1 ? page : 1 };
}

/** @param {Partial<Route>} route */
export function linkTo({ key, search, page = 1 }) {
  const query = new URLSearchParams({ ...key && { key }, ...search && { search }, ...page > 1 && { page: String(page) } });
  // Slashes need no escaping here, and keys are full of them.
  return query.size > 0 ? `?${String(query).replaceAll("%2F", "/")}` : "./";
}

/** @param {string} link @param {"pushState" | "replaceState"} how */
export function go(link, how = "pushState") {
  history[how](null, "", link);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Follows the page's own links without loading it again. @param {() => void} changed */
export function onRoute(changed) {
  addEventListener("popstate", changed);
  document.addEventListener("click", (event) => {
    const link = event.target instanceof Element ? event.target.closest("a") : null;
    if (link?.pathname !== location.pathname || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(link.href);
    scrollTo(0, 0);
  });
}
