// The two sections in which a click draws a neighbourhood: steps and copies.

/** On one line, and without its start if it is too long. */
const clipped = (name) => html("span.name.clipped", { title: name }, html("bdi", name));

function stepView({ number, rule, effect, node, fault, before, after, notes }) {
  const hasNodes = before.nodes.length + after.nodes.length > 0;
  return [
    html("h3", `Step ${number}: `, html("span.rule", rule), html("span.tag", effect)),
    node && html("p.name", node),
    html("p", fault),
    notes.length && html("ul.notes", notes.map((note) => html("li.name", note))),
    hasNodes && html("div.pair", drawing("Before", before), drawing("After", after)),
    hasNodes && legend({ removed: "removed", added: "added", changed: "changed", kept: "reads the result" }),
  ];
}

function stepsSection({ steps, command, dropped = [] }) {
  const remark = [
    !steps.length ? "No rule applies." : command === "check" ? "What surgery fix would do, before verification." : "",
    dropped.length ? `Verification took back the steps of ${dropped.join(", ")}.` : "",
  ].join(" ").trim();
  if (!steps.length) return section("Steps", remark);
  const { pane, choose, button } = chooser(stepView), list = html("div.list");
  const row = (step) => button(step, html("span.number", step.number), clipped(step.node || "the whole model"));
  function show(words) {
    const matches = (step) => String(step.number) === words || `${step.rule} ${step.node}`.toLowerCase().includes(words);
    const groups = groupsOf(steps.filter(matches), (step) => step.rule).map((group, index) => {
      const summary = [html("span.rule", group[0].rule), html("span.count", whole(group.length))];
      return folded(summary, () => paged(group, row, 8), index === 0);
    });
    list.replaceChildren(...(groups.length ? groups : [html("p.empty", "No step matches")]));
  }
  const hint = "Filter by rule, node or number";
  const input = (event) => show(event.target.value.trim().toLowerCase());
  choose(steps[0]);
  show("");
  return section("Steps", remark, html("div.split", html("div.side", html("input", { type: "search", placeholder: hint, "aria-label": hint, input }), list), pane));
}

function copyView({ tensor, toHost, why, state, drawing: around }) {
  return [html("h3", `Copy to the ${toHost ? "CPU" : "GPU"}`, html("span.tag", why)), html("p.name", tensor), drawing(capital(state), around)];
}

/** The nodes from first to last, coloured by their side, under a mark for each copy. */
function strip({ nodes, runs, copies }, choose) {
  const width = 1100, across = linear(0, nodes, 4, width - 4);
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
  return svg("svg", { class: "strip", viewBox: `0 0 ${width} 38` }, ground, svg("path", { class: "cpu", d: onCpu.join("") }), marks);
}

function placementSection({ placements, sides, release }) {
  const { pane, choose, button } = chooser(copyView);
  placements.forEach(({ copies }, index) => copies.forEach((copy) => (copy.state = sides[index])));
  const strips = placements.flatMap((placement, index) => {
    const { nodes, onCpu, copies } = placement, count = sum(onCpu.map(([, each]) => each));
    const most = onCpu.slice(0, 6).map(([operator, each]) => `${operator} ${whole(each)}`).join(", ");
    const facts = `${whole(nodes - count)} on the GPU, ${whole(count)} on the CPU${most && ` (${most}${onCpu.length > 6 ? ", …" : ""})`}`;
    return [html("p", html("b", `${capital(sides[index])}: ${whole(copies.length)} Memcpy. `), html("span.remark", facts)), strip(placement, choose)];
  });
  const row = (copy) => button(copy, html("span.number", copy.toHost ? "→ CPU" : "→ GPU"), clipped(copy.tensor));
  const copying = placements.filter(({ copies }) => copies.length).reverse();
  if (copying.length) choose(copying[0].copies[0]);
  const groups = copying.map(({ copies }, index) =>
    folded([html("span", capital(copies[0].state)), html("span.count", whole(copies.length))], () => paged(copies, row), index === 0),
  );
  return section(
    "Placement",
    `The nodes in graph order, as the CUDA provider of onnxruntime ${release} is predicted to place them with optimizations off.`,
    legend({ gpu: "GPU", cpu: "CPU", copy: "copy" }),
    strips,
    groups.length ? html("div.split", html("div.side", html("div.list", groups)), pane) : "",
  );
}
