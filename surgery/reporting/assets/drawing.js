// A neighbourhood as boxes and arrows. dagre places them, when the drawing is asked for.

const LINE = 15, MARGIN = 9, MOST_DETAILS = 4, SMALLEST_SCALE = 0.7, PADDING = 10;
const FONTS = { operator: "600 13px system-ui, sans-serif", detail: "11px system-ui, sans-serif", differs: "600 11px system-ui, sans-serif" };
const ruler = document.createElement("canvas").getContext("2d");

const head = (line) => (line.length > SHORT_NAME ? `${line.slice(0, SHORT_NAME - 1).toWellFormed()}…` : line);

function box(kind, lines, tooltip) {
  const widths = lines.map(([font, text]) => ((ruler.font = FONTS[font]), ruler.measureText(text).width));
  return { kind, lines, tooltip, width: Math.max(...widths) + 2 * MARGIN, height: lines.length * LINE + MARGIN };
}

/** A constant that was swapped for an equal one shows its name, since nothing else tells the two apart. */
function nodeBox(node, short) {
  const constants = node.inputs.filter(([, , constant]) => constant).flatMap(([index, name, constant, differs]) =>
    differs ? [["differs", `input ${index}: ${short(name)}`], ["differs", `= ${head(constant)}`]] : [["detail", head(`input ${index} = ${constant}`)]],
  );
  const details = [...node.attributes.map(([text, differs]) => (differs ? ["differs", text] : ["detail", head(text)])), ...constants];
  let room = MOST_DETAILS - details.filter(([font]) => font === "differs").length;
  const shown = details.filter(([font]) => font === "differs" || room-- > 0);
  const more = details.length - shown.length + node.unseen.length;
  const lines = [["operator", node.operator], ["detail", short(node.name)], ...shown, ["detail", more ? `${whole(more)} more` : ""]];
  return box(`node ${node.kind}`, lines.filter(([, text]) => text), `${node.name}\n${formula(node)}`.trim());
}

/** Boxes have numbers for keys, because dagre keeps them in plain objects, where `__proto__` is no safe key. */
function graphOf(nodes, short) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 14, ranksep: 30, marginx: 4, marginy: 4 });
  const add = (label) => {
    const key = String(graph.nodeCount());
    graph.setNode(key, label);
    return key;
  };
  const tensor = (name) => add(box("tensor", [["detail", short(name)]], name));
  const computed = (node) => node.inputs.filter(([, , constant]) => !constant);
  const keys = nodes.map((node) => add(nodeBox(node, short)));
  const sources = new Map(nodes.flatMap((node, index) => node.outputs.map((name) => [name, keys[index]])));
  const read = new Set(nodes.flatMap((node) => computed(node).map(([, name]) => name)));
  nodes.forEach((node, index) => {
    for (const [slot, name] of computed(node)) {
      if (!sources.has(name)) sources.set(name, tensor(name));
      const slots = [...(graph.edge(sources.get(name), keys[index])?.slots ?? []), slot];
      graph.setEdge(sources.get(name), keys[index], { name, slots, isNumbered: node.inputs.length > 1 || slot > 0 });
    }
    for (const name of node.outputs) if (!read.has(name)) graph.setEdge(keys[index], tensor(name), { name });
  });
  return graph;
}

function drawBox({ kind, lines, tooltip, x, y, width, height }) {
  return svg(
    "g",
    { class: kind, transform: `translate(${x - width / 2} ${y - height / 2})` },
    svg("title", {}, tooltip),
    svg("rect", { width, height, rx: kind === "tensor" ? height / 2 : 6 }),
    lines.map(([font, text], index) => svg("text", { class: font, x: width / 2, y: (index + 1) * LINE + 1 }, text)),
  );
}

function drawEdge({ points, name, slots, isNumbered }) {
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2], share = index + 3 === points.length ? 1 : 0.5;
    return `Q${point.x} ${point.y} ${point.x + (next.x - point.x) * share} ${point.y + (next.y - point.y) * share}`;
  });
  const [before, end] = points.slice(-2);
  const angle = Math.atan2(end.y - before.y, end.x - before.x);
  // Behind the arrow's tip: an edge may end at the side of a box, which would cover a number at its end.
  const number = { x: end.x - 13 * Math.cos(angle) + (before.x > end.x ? -2 : 5), y: end.y - 8 * Math.sin(angle) - 3 };
  return svg(
    "g",
    { class: "edge" },
    svg("title", {}, name),
    svg("path", { d: `M${points[0].x} ${points[0].y}${bends.join("")}` }),
    svg("polygon", { points: "0,0 -6,-3 -6,3", transform: `translate(${end.x} ${end.y}) rotate(${(angle * 180) / Math.PI})` }),
    isNumbered && svg("text", { class: "slot", x: number.x + 2 * (slots.length - 1), y: number.y }, slots.join(",")),
  );
}

/** `short` shortens names. Give a pair of drawings the same one. */
function drawing(caption, { nodes, omitted }, short = shortener(nodes.flatMap(namesOf))) {
  const figure = html("figure", html("figcaption", caption, omitted ? ` · ${counted(omitted, "more node")} not drawn` : ""));
  if (!nodes.length) return fill(figure, {}, [html("p.empty", "No nodes")]);
  const graph = graphOf(nodes, short);
  dagre.layout(graph);
  const { width, height } = graph.graph();
  const picture = svg(
    "svg",
    { class: "drawing", viewBox: `0 0 ${width} ${height}`, width, role: "img", "aria-label": caption },
    graph.edges().map((edge) => drawEdge(graph.edge(edge))),
    graph.nodes().map((key) => drawBox(graph.node(key))),
  );
  picture.style.minWidth = `${width * SMALLEST_SCALE}px`; // below that it scrolls
  figure.style.flex = `${width} 1 ${width * SMALLEST_SCALE + 2 * PADDING}px`; // a pair shares one scale, or wraps
  const canvas = html("div.canvas", picture), top = graph.nodes().map((key) => graph.node(key)).reduce((a, b) => (b.y < a.y ? b : a));
  requestAnimationFrame(() => (canvas.scrollLeft = (top.x / width) * canvas.scrollWidth - canvas.clientWidth / 2)); // a corner may be empty
  return fill(figure, {}, [canvas]);
}

const SIGNS = { removed: "−", added: "+" };

/** The nodes in full, to read and to copy. Each comes with its sign, unless its kind has one. */
function listing(signed) {
  const row = ([node, sign]) =>
    html(`div.listed.${node.kind}`, html("span.sign", SIGNS[node.kind] ?? sign), html("div.name", html("div.label", node.name), formula(node)));
  return signed.length && paged(signed, row, 6);
}
