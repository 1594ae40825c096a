// Draws the page from its JSON.

/** @import { Page } from "./data.js" */

import { CallersDialog } from "./callers.js";
import { chartCard } from "./chart.js";
import { card, definition, make, prose } from "./dom.js";
import { FlameGraph } from "./flame.js";
import { badge, lossCard } from "./health.js";
import { Profile } from "./profile.js";
import { Search } from "./search.js";
import { TableView } from "./table.js";
import { capitalised } from "./text.js";

/** An SVG file holds a still picture, for viewers that run no script. Here a page takes its place. */
function replacePicture() {
  const viewport = make("meta", { name: "viewport", content: "width=device-width, initial-scale=1" });
  const head = make("head", {}, viewport, ...document.querySelectorAll("style"));
  document.documentElement.replaceWith(make("html", { lang: "en", className: "alone" }, head, make("body")));
}

/** @param {Page["totals"]} totals */
function totalsList(totals) {
  const entries = totals.map(({ title, help, unit, value }) => {
    return Object.assign(definition([title], value, ...(unit ? [make("span", {}, ` ${unit}`)] : [])), { title: help });
  });
  return make("dl", { className: "totals" }, ...entries);
}

/** @param {Page} page */
function drawPage(page) {
  const isPicture = !document.body;
  if (isPicture) replacePicture();
  const search = new Search();
  const profiles = page.profiles.map((data) => {
    const profile = new Profile(data);
    const dialog = data.hasCalls ? new CallersDialog(profile) : null;
    return { dialog, flame: new FlameGraph(profile, search, dialog, isPicture).element };
  });
  const dialog = profiles.find(({ dialog }) => dialog)?.dialog;
  const tables = page.tables.map((table) => new TableView(table, dialog?.opener(table), search).element);
  const facts = page.facts.map(({ title, rows }) => {
    const pairs = rows.map(([name, value]) => definition([capitalised(name)], value));
    return card("facts", title, [], make("dl", { className: "pairs" }, ...pairs));
  });
  const notes = page.notes.map((note) => make("li", {}, ...prose(capitalised(note))));
  const grid = (/** @type {Node[]} */ cards) => make("div", { className: "grid" }, ...cards);

  document.title = `${page.title} – hwtrace ${page.command}`;
  const heading = make("h1", {}, make("small", {}, `hwtrace ${page.command}`), page.title);
  const content = make(
    "main",
    {},
    ...page.traces.filter(({ losses }) => losses.length > 0).map((trace) => lossCard(trace, page.damage)),
    totalsList(page.totals),
    ...(notes.length > 0 ? [card("notes", "Notes", [], make("ul", {}, ...notes))] : []),
    grid(page.charts.map(chartCard)),
    search.bar,
    // A graph with no calls in it says little more than the table does, so it comes after that.
    ...profiles.filter(({ dialog }) => dialog).map(({ flame }) => flame),
    grid(tables),
    ...profiles.filter(({ dialog }) => !dialog).map(({ flame }) => flame),
    grid([...facts, ...page.sources.map((table) => new TableView(table).element)]),
  );
  document.body.append(
    make("header", {}, heading, ...page.traces.map(badge)),
    content,
    make("footer", {}, make("p", {}, `Made by hwtrace ${page.version}`)),
  );
}

drawPage(JSON.parse(document.getElementById("data")?.textContent ?? ""));
