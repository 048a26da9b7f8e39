// A neighbourhood as boxes and arrows. dagre places them, when the drawing is asked for.

const LINE = 15, MARGIN = 9, LONGEST_LINE = 30, MOST_DETAILS = 3, SMALLEST_SCALE = 0.7, PADDING = 10;
const FONTS = { operator: "600 13px system-ui, sans-serif", detail: "11px system-ui, sans-serif" };
const ruler = document.createElement("canvas").getContext("2d");

/** The end of a name tells more than its start. */
const tail = (name) => (name.length > LONGEST_LINE ? `…${name.slice(1 - LONGEST_LINE).toWellFormed()}` : name);
const head = (line) => (line.length > LONGEST_LINE ? `${line.slice(0, LONGEST_LINE - 1).toWellFormed()}…` : line);

function box(kind, lines, tooltip) {
  const widths = lines.map(([font, text]) => ((ruler.font = FONTS[font]), ruler.measureText(text).width));
  return { kind, lines, tooltip, width: Math.max(...widths) + 2 * MARGIN, height: lines.length * LINE + MARGIN };
}

function nodeBox({ kind, operator, name, reads, makes, details }) {
  const shown = details.length > MOST_DETAILS ? [...details.slice(0, MOST_DETAILS - 1), "…"] : details;
  const small = [tail(name), ...shown.map(head)].filter(Boolean).map((line) => ["detail", line]);
  const tooltip = [name, `${makes.join(", ")} = ${operator}(${reads.join(", ")})`, ...details].join("\n").trim();
  return box(`node ${kind}`, [["operator", tail(operator)], ...small], tooltip);
}

/** Boxes have numbers for keys, because dagre keeps them in plain objects, where `__proto__` is no safe key. */
function graphOf(nodes) {
  const graph = new dagre.graphlib.Graph().setGraph({ nodesep: 14, ranksep: 26, marginx: 4, marginy: 4 });
  const add = (label) => {
    const key = String(graph.nodeCount());
    graph.setNode(key, label);
    return key;
  };
  const tensor = (name) => add(box("tensor", [["detail", tail(name)]], name));
  const keys = nodes.map((node) => add(nodeBox(node)));
  const sources = new Map(nodes.flatMap((node, index) => node.makes.map((name) => [name, keys[index]])));
  const read = new Set(nodes.flatMap((node) => node.reads));
  nodes.forEach((node, index) => {
    for (const name of node.reads) {
      if (!sources.has(name)) sources.set(name, tensor(name));
      graph.setEdge(sources.get(name), keys[index], { name });
    }
    for (const name of node.makes) if (!read.has(name)) graph.setEdge(keys[index], tensor(name), { name });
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

function drawEdge({ points, name }) {
  const bends = points.slice(1, -1).map((point, index) => {
    const next = points[index + 2], share = index + 3 === points.length ? 1 : 0.5;
    return `Q${point.x} ${point.y} ${point.x + (next.x - point.x) * share} ${point.y + (next.y - point.y) * share}`;
  });
  const [before, end] = points.slice(-2);
  const angle = (Math.atan2(end.y - before.y, end.x - before.x) * 180) / Math.PI;
  return svg(
    "g",
    { class: "edge" },
    svg("title", {}, name),
    svg("path", { d: `M${points[0].x} ${points[0].y}${bends.join("")}` }),
    svg("polygon", { points: "0,0 -6,-3 -6,3", transform: `translate(${end.x} ${end.y}) rotate(${angle})` }),
  );
}

function drawing(caption, { nodes, omitted }) {
  const figure = html("figure", html("figcaption", caption, omitted ? ` · ${counted(omitted, "more node")} not drawn` : ""));
  if (!nodes.length) return fill(figure, {}, [html("p.empty", "No nodes")]);
  const graph = graphOf(nodes);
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
  return fill(figure, {}, [html("div.canvas", picture)]);
}
