// Shows what users wrote. It stays text, and what cannot be seen or told apart is spelt out.

/** Controls, such as those that reverse the text, blanks other than the space, and what has no glyph. */
const UNSEEN = String.raw`(?! )[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]`;
/** Greek and Cyrillic letters, in a word that has Latin ones too. */
const TWIN = String.raw`[\p{Script=Greek}\p{Script=Cyrillic}]`;
const DISGUISED = String.raw`${TWIN}(?:(?<=\p{Script=Latin}${TWIN}+)|(?=${TWIN}*\p{Script=Latin}))`;
/** Accents and parts of syllables, which join up to look like the one character that has them all. */
const LOOSE_PART = String.raw`[\u0300-\u036f]|[\u1100-\u11ff]|[\u3099-\u309a]`;

const ODD_IN_KEYS = new RegExp(`( |${UNSEEN}|${DISGUISED}|${LOOSE_PART})`, "gu");
const ODD_IN_PROSE = new RegExp(`(^ | $|(?<= ) | (?= )|${UNSEEN})`, "gu");

/** @type {WeakMap<Element, string>} */
const shown = new WeakMap();

/** @param {string} character */
const codeOf = (character) => `U+${character.codePointAt(0)?.toString(16).toUpperCase().padStart(4, "0")}`;

/** @param {string} character */
function mark(character) {
  const look = character === " " ? { className: "space", textContent: " " } : { className: "code", textContent: codeOf(character) };
  return Object.assign(document.createElement("span"), look);
}

/** @param {HTMLElement} element @param {string} text @param {RegExp} odd */
function show(element, text, odd) {
  if (shown.get(element) === text) return;
  shown.set(element, text);
  // Every second piece is an odd character.
  element.replaceChildren(...text.split(odd).map((piece, index) => index % 2 ? mark(piece) : piece));
}

/** @param {HTMLElement} element @param {string} key */
export const showKey = (element, key) => show(element, key, ODD_IN_KEYS);

/** @param {HTMLElement} element @param {string} text */
export const showProse = (element, text) => show(element, text, ODD_IN_PROSE);

/** @param {HTMLElement} element @param {string | null} owner */
export function showOwner(element, owner) {
  element.classList.toggle("unnamed", !owner);
  showProse(element, owner || "no owner given");
}

/** For a title or a label, which can hold no elements. @param {string} key */
export const plainKey = (key) => key.replace(ODD_IN_KEYS, (odd) => odd === " " ? "␣" : `‹${codeOf(odd)}›`);
