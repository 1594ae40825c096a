// Builds elements. A string only ever becomes a text node, so no name from a capture is read as markup.

/**
 * The namespace is given because the document may have started as an SVG file.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
export function make(tag, properties = {}, ...children) {
  const element = document.createElementNS("http://www.w3.org/1999/xhtml", tag);
  Object.assign(element, properties);
  element.append(...children);
  return /** @type {HTMLElementTagNameMap[Tag]} */ (element);
}

/**
 * @param {string} className
 * @param {string} title
 * @param {Node[]} tools What goes beside the title.
 * @param {Node[]} content
 */
export function card(className, title, tools, ...content) {
  return make("section", { className }, make("header", {}, make("h2", {}, title), ...tools), ...content);
}

/**
 * Shows the parts of a sentence that are in backticks as code.
 * @param {string} text
 */
export function prose(text) {
  return text.split("`").map((part, at) => (at % 2 ? make("code", {}, part) : part));
}

/**
 * One entry of a description list.
 * @param {(Node | string)[]} name
 * @param {(Node | string)[]} value
 */
export function definition(name, ...value) {
  return make("div", {}, make("dt", {}, ...name), make("dd", {}, ...value));
}

/**
 * Runs the action that a key has, in place of what the browser would do.
 * @param {HTMLElement} element
 * @param {Record<string, () => void>} actions By the key's name.
 */
export function onKeys(element, actions) {
  element.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey || !(event.key in actions)) return;
    event.preventDefault();
    actions[event.key]();
  });
}

/**
 * Says when the page is about to be printed, and when that is over. Only elements in the page are told.
 * @param {HTMLElement} element
 * @param {(isPrinting: boolean) => void} listener
 */
export function onPrint(element, listener) {
  element.classList.add("printable");
  element.addEventListener("printing", (event) => listener(/** @type {CustomEvent<boolean>} */ (event).detail));
}

for (const type of ["beforeprint", "afterprint"]) {
  addEventListener(type, () => {
    const event = () => new CustomEvent("printing", { detail: type === "beforeprint" });
    for (const element of document.querySelectorAll(".printable")) element.dispatchEvent(event());
  });
}

/**
 * Content that the reader can unfold. It is always unfolded on paper.
 * @param {string} summary
 * @param {Node[]} content
 */
export function folded(summary, ...content) {
  const details = make("details", {}, make("summary", {}, summary), ...content);
  let wasOpen = false;
  onPrint(details, (isPrinting) => {
    if (isPrinting) wasOpen = details.open;
    details.open = isPrinting || wasOpen;
  });
  return details;
}
