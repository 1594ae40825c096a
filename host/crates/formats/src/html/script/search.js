// The page's one search box, which every table and flame graph follows.

import { make } from "./dom.js";

/** @typedef {((lowerCase: string) => boolean) | null} Matcher It is null while the box is empty. */

export class Search {
  /** @type {((matches: Matcher) => void)[]} */
  listeners = [];
  box = make("input", { type: "search", placeholder: "Search names", ariaLabel: "Search names", spellcheck: false });
  bar = make("search", {}, this.box);

  constructor() {
    this.box.oninput = () => {
      // Words are plain text, since names are full of the characters that a pattern would give a meaning.
      const words = this.box.value.toLowerCase().match(/\S+/g);
      const matches = words && ((/** @type {string} */ text) => words.every((word) => text.includes(word)));
      for (const listener of this.listeners) listener(matches);
    };
    addEventListener("keydown", (event) => {
      if (event.key !== "/" || event.target === this.box) return;
      event.preventDefault();
      this.box.select();
    });
  }
}
