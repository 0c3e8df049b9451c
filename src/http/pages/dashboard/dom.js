// Finds and fills the elements of index.html.

/**
 * @template {Element} T
 * @param {string} selector
 * @param {new () => T} type
 * @param {ParentNode} [within]
 */
export function find(selector, type, within = document) {
  const element = within.querySelector(selector);
  if (element instanceof type) return element;
  throw new Error(`the page has no ${selector}`);
}

/** @param {string} selector @param {ParentNode} [within] */
export const part = (selector, within) => find(selector, HTMLElement, within);

/** Text that has not changed is left alone, so that it can be selected. @param {Element} element @param {string} text */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** @param {string} selector Of a template. */
export function stamp(selector) {
  return part("*", document.importNode(find(selector, HTMLTemplateElement).content, true));
}

/** @type {WeakMap<Element, Map<unknown, HTMLElement>>} */
const shownRows = new WeakMap();

/**
 * Shows a row for each item. Rows are kept from one call to the next, and with them the keyboard's focus.
 * @template Item
 * @param {HTMLElement} list Its `data-row` selects the template.
 * @param {Item[]} items
 * @param {(row: HTMLElement, item: Item, position: number) => void} fill
 * @param {(item: Item, position: number) => unknown} identify What a row stands for.
 */
export function showRows(list, items, fill, identify = (_, position) => position) {
  const focused = document.activeElement;
  const before = shownRows.get(list) ?? new Map();
  const rows = new Map(items.map((item, position) => {
    const id = identify(item, position);
    const row = before.get(id) ?? stamp(list.dataset.row ?? "");
    fill(row, item, position);
    return [id, row];
  }));
  shownRows.set(list, rows);
  for (const [id, row] of before) if (!rows.has(id)) row.remove();
  [...rows.values()].forEach((row, position) => {
    if (list.children[position] !== row) list.insertBefore(row, list.children[position] ?? null);
  });
  if (focused instanceof HTMLElement && focused !== document.activeElement) {
    // If its row has gone, the next Tab goes on from the end of the list.
    const target = focused.isConnected ? focused : list.closest("section")?.querySelector("footer");
    target?.focus({ preventScroll: true });
  }
}
