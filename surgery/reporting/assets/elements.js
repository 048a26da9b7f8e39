// Building blocks. A string becomes a text node here, and no script parses markup, so a name is always text.

const PAGE_SIZE = 50;

function fill(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}

/** html("p.note", {title: "..."}, "text"), where the attributes are optional and a function is a listener. */
function html(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  const element = document.createElement(tag);
  element.classList.add(...classes);
  return fill(element, attributes, rest);
}

function svg(tag, attributes = {}, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/** Rows are made a page at a time, so a list costs the same however long it is. */
function paged(items, row, size = PAGE_SIZE) {
  const more = html("button.more", { click: grow });
  const list = html("div.rows", more);
  let shown = 0;
  function grow() {
    const count = Math.max(size, Math.min(shown, 10 * size));
    more.before(...items.slice(shown, (shown += count)).map((item) => row(item)));
    more.textContent = `Show more (${whole(items.length - shown)} left)`;
    if (shown >= items.length) more.remove();
  }
  grow();
  return list;
}

/** A group whose body is made when it is first opened. */
function folded(summary, body, isOpen) {
  const group = html("details", html("summary", summary));
  const unfold = () => group.children.length === 1 && group.append(body());
  group.addEventListener("toggle", unfold);
  group.open = isOpen;
  if (isOpen) unfold();
  return group;
}

/** A list beside a pane that shows the chosen item. `button` makes the list's rows, and `onPick` hears of clicks on them. */
function chooser(show, onPick = () => {}) {
  const pane = html("div.pane"), rows = new Map();
  let chosen;
  function choose(item) {
    rows.get(chosen)?.removeAttribute("aria-current");
    rows.get((chosen = item))?.setAttribute("aria-current", "true");
    pane.replaceChildren(...show(item).filter(Boolean));
  }
  function button(item, ...children) {
    const row = html("button.choice", { click: () => (choose(item), onPick(item)) }, ...children);
    if (item === chosen) row.setAttribute("aria-current", "true");
    rows.set(item, row);
    return row;
  }
  return { pane, choose, button, chosen: () => chosen };
}

/** A picture that is drawn anew at each width, so that its text keeps its size. */
function fitted(draw) {
  const holder = html("div.fitted");
  let width;
  new ResizeObserver(() => {
    if (holder.clientWidth && holder.clientWidth !== width) requestAnimationFrame(() => holder.replaceChildren(draw((width = holder.clientWidth))));
  }).observe(holder);
  return holder;
}

function reveal(element) {
  element.scrollIntoView({ block: "start" });
}

const section = (title, remark, ...children) =>
  html("section", { id: title.toLowerCase().replaceAll(" ", "-") }, html("h2", title), remark && html("p.remark", remark), ...children);
const legend = (kinds) => html("div.legend", Object.entries(kinds).map(([kind, label]) => html("span", html(`i.${kind}`), label)));
const whole = (number) => number.toLocaleString("en");
const counted = (number, noun) => `${whole(number)} ${noun}${number === 1 ? "" : "s"}`;
const capital = (words) => words[0].toUpperCase() + words.slice(1);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);

/** The data has null for NaN and infinity. */
function real(number) {
  if (number === null) return "not finite";
  const size = Math.abs(number);
  return size && (size < 1e-3 || size >= 1e5) ? Number(number.toPrecision(3)).toExponential() : String(Number(number.toPrecision(4)));
}

function groupsOf(items, key) {
  const groups = new Map();
  for (const item of items) (groups.get(key(item)) ?? groups.set(key(item), []).get(key(item))).push(item);
  return [...groups.values()];
}
