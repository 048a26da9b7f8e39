// The two sections in which a click draws a neighbourhood: steps and copies.

const clipped = (name, short) => html("span.name", { title: name }, short(name));
const termsOf = ({ nodes, others }) => [...nodes.flatMap((node) => [node.operator, ...namesOf(node), ...node.unseen]), ...others];

function stepView({ number, rule, effect, node, fault, before, after, notes }, count, go) {
  const nodes = [...before.nodes, ...after.nodes], short = shortener(nodes.flatMap(namesOf));
  const changes = [[before, "−"], [after, "+"]].flatMap(([side, sign]) => side.nodes.filter(({ kind }) => kind !== "kept").map((each) => [each, sign]));
  function mover(words, by, key) {
    const button = html("button.move", { click: () => go(number + by), title: `Key: ${key}` }, words);
    button.disabled = number + by < 1 || number + by > count;
    return button;
  }
  const link = html("a.move", { href: `#step-${number}`, title: "A link to this step" }, `${whole(number)} of ${whole(count)}`);
  return [
    html("div.heading", html("h3", `Step ${number}: `, html("span.rule", rule), html("span.tag", effect)), html("div.moves", mover("← Previous", -1, "←"), link, mover("Next →", 1, "→"))),
    node && html("p.name", node),
    html("p", fault),
    notes.length && html("ul.notes", notes.map((note) => html("li.name", note))),
    changes.length && html("div.pair", drawing("Before", before, short), drawing("After", after, short)),
    changes.length && legend({ removed: "removed", added: "added", changed: "changed", kept: "reads the result" }),
    !changes.length && nodes.length && drawing("These nodes read the same before and after", after, short),
    listing(changes),
  ];
}

function stepsSection({ steps, command, dropped = [] }) {
  const remark = [
    !steps.length ? "No step was taken." : command === "check" ? "What surgery fix would do, before verification." : "",
    dropped.length ? `Verification took back the steps of ${dropped.join(", ")}.` : "",
  ].join(" ").trim();
  if (!steps.length) return section("Steps", remark);
  const remember = (step) => history.replaceState(null, "", `#step-${step.number}`);
  const { pane, choose, button, chosen } = chooser((step) => stepView(step, steps.length, go), remember);
  function go(number) {
    const step = steps[number - 1], focused = [...pane.querySelectorAll("button.move")].indexOf(document.activeElement);
    if (!step) return;
    choose(step);
    remember(step);
    pane.querySelectorAll("button.move")[focused]?.focus();
  }
  const open = (number) => steps[number - 1] && (go(number), reveal(pane));
  const follow = () => open(Number(/^#step-(\d+)$/.exec(location.hash)?.[1]));
  addEventListener("hashchange", follow);
  addEventListener("DOMContentLoaded", follow);
  addEventListener("keydown", (event) => {
    const by = { ArrowLeft: -1, ArrowRight: 1 }[event.key], { top, bottom } = pane.getBoundingClientRect();
    if (!by || event.altKey || event.ctrlKey || event.metaKey || event.shiftKey || event.target.closest("input")) return;
    event.preventDefault();
    (top < innerHeight && bottom > 0 ? go : open)(chosen().number + by);
  });
  searchable("Steps", steps, (step) => ({
    terms: [step.rule, `step ${step.number}`, step.node, ...step.notes, ...termsOf(step.before), ...termsOf(step.after)],
    own: [...step.before.nodes, ...step.after.nodes].filter(({ kind }) => kind in SIGNS).flatMap((node) => [node.operator, node.name, ...node.outputs]),
    label: `${step.number} ${step.rule}: ${step.node || "the whole model"}`,
    open: () => open(step.number),
  }));
  const groups = groupsOf(steps, (step) => step.rule).map((group, index) => {
    function rows() {
      const short = shortener(group.map((step) => step.node));
      return paged(group, (step) => button(step, html("span.number", step.number), clipped(step.node || "the whole model", short)), 8);
    }
    return folded([html("span.rule", group[0].rule), html("span.count", whole(group.length))], rows, index === 0);
  });
  choose(steps[0]);
  return section("Steps", remark, html("div.split", html("div.list", groups), pane));
}

function copyView({ tensor, toHost, why, state, drawing: around }) {
  return [
    html("h3", `Copy to the ${toHost ? "CPU" : "GPU"}`, html("span.tag", why)),
    html("p.name", tensor),
    drawing(capital(state), around),
    listing(around.nodes.map((node) => [node, node.kind === "copy" ? "" : node.kind.toUpperCase()])),
  ];
}

/** The nodes from first to last, coloured by their side, under a mark for each copy. */
function strip({ nodes, runs, copies }, choose, width) {
  const across = linear(0, nodes, 4, width - 4);
  let start = 0;
  const onCpu = runs.map(([isOnCpu, length]) => {
    const x = across(start);
    start += length;
    return isOnCpu ? `M${x} 14H${across(start)}v22H${x}z` : "";
  });
  const marks = groupsOf(copies, (copy) => Math.round(across(copy.position))).map(([copy]) =>
    svg("path", { class: "copy", d: `M${across(copy.position + 0.5)} 13l-4 -11h8z`, click: () => choose(copy) }, svg("title", {}, copy.tensor)),
  );
  const ground = svg("rect", { class: "gpu", x: 4, y: 14, width: width - 8, height: 22 });
  return svg("svg", { class: "strip", width, height: 38 }, ground, svg("path", { class: "cpu", d: onCpu.join("") }), marks);
}

function placementSection({ placements, sides, provider = "the provider" }) {
  const { pane, choose, button } = chooser(copyView);
  placements.forEach(({ copies }, index) => copies.forEach((copy) => (copy.state = sides[index])));
  const strips = placements.flatMap((placement, index) => {
    const { nodes, onCpu, copies } = placement, count = sum(onCpu.map(([, each]) => each));
    const most = onCpu.slice(0, 6).map(([operator, each]) => `${operator} ${whole(each)}`).join(", ");
    const facts = `${whole(nodes - count)} on the GPU, ${whole(count)} on the CPU${most && ` (${most}${onCpu.length > 6 ? ", …" : ""})`}`;
    return [html("p", html("b", `${capital(sides[index])}: ${whole(copies.length)} Memcpy. `), html("span.remark", facts)), fitted((width) => strip(placement, choose, width))];
  });
  const every = placements.flatMap(({ copies }) => copies), short = shortener(every.map((copy) => copy.tensor));
  const way = (copy) => (copy.toHost ? "→ CPU" : "→ GPU");
  const row = (copy) => button(copy, html("span.number", way(copy)), clipped(copy.tensor, short));
  searchable("Copies", every, (copy) => ({
    terms: [copy.tensor, ...termsOf(copy.drawing)],
    label: `${capital(copy.state)}, ${way(copy)}: ${copy.tensor}`,
    open: () => (choose(copy), reveal(pane)),
  }));
  const copying = placements.filter(({ copies }) => copies.length).reverse();
  if (copying.length) choose(copying[0].copies[0]);
  const groups = copying.map(({ copies }, index) =>
    folded([html("span", capital(copies[0].state)), html("span.count", whole(copies.length))], () => paged(copies, row), index === 0),
  );
  return section(
    "Placement",
    `The nodes in graph order, as ${provider} is predicted to place them with optimizations off.`,
    legend({ gpu: "GPU", cpu: "CPU", copy: "copy" }),
    strips,
    groups.length ? html("div.split", html("div.list", groups), pane) : "",
  );
}
