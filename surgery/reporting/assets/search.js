// One search over all that a page holds. Each section says what it has.

const SOURCES = [];

/** `describe(item)` gives {terms, own, label, open}. It is not called before the first search. */
function searchable(title, items, describe) {
  let entries;
  SOURCES.push({ title, entries: () => (entries ??= items.map(describe).map((entry) => ({ ...entry, text: entry.terms.join("\n").toLowerCase() }))) });
}

/** Whole names come before parts of names, and an entry's `own` terms before those of its surroundings. */
function matching(entries, query) {
  const rank = ({ text, own = [] }) => (own.some((term) => term.toLowerCase() === query) ? 0 : `\n${text}\n`.includes(`\n${query}\n`) ? 1 : 2);
  const found = entries.filter(({ text }) => text.includes(query)).map((entry) => [rank(entry), entry]);
  return found.sort(([one], [other]) => one - other).map(([, entry]) => entry);
}

function searchBox() {
  const hint = "Find a node, tensor, operator or rule", results = html("div.results", { "aria-live": "polite" });
  function show() {
    const query = field.value.trim().toLowerCase();
    const row = ({ label, open }) => html("button.choice.name", { click: () => (results.replaceChildren(), open()) }, label);
    const groups = (query ? SOURCES : []).map(({ title, entries }) => [title, matching(entries(), query)]).filter(([, found]) => found.length);
    const lists = groups.map(([title, found]) => html("div.found", html("h3", title, html("span.count", ` ${whole(found.length)}`)), paged(found, row, 5)));
    results.replaceChildren(...(query && !lists.length ? [html("p.empty", "Nothing on this page has that name")] : lists));
  }
  function keydown({ key }) {
    if (key === "Enter") (results.querySelector("button")?.click(), field.blur());
  }
  const field = html("input", { type: "search", placeholder: `${hint} ( / )`, "aria-label": hint, input: show, focus: show, keydown });
  const box = html("div.search", field, results);
  addEventListener("keydown", (event) => {
    if (event.key === "/" && event.target !== field) (event.preventDefault(), field.focus(), field.select());
    if (event.key === "Escape") (results.replaceChildren(), field.blur());
  });
  addEventListener("pointerdown", (event) => box.contains(event.target) || results.replaceChildren());
  return box;
}

/** For a list of plain rows. A hit is shown above the list, which may not have got that far. */
function searchableRows(title, items, row, describe) {
  const holder = html("div.hit");
  searchable(title, items, (item) => ({ ...describe(item), open: () => (holder.replaceChildren(row(item)), reveal(holder)) }));
  return holder;
}
