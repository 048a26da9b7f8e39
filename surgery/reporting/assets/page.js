// The page: its head, the plain sections, and their order.

function tiles({ command, findings, operators, sides, steps, memcpy, growth, training, precision, errors, timing }) {
  const course = (numbers, format = whole) => numbers.map(format).join(" → ");
  const count = (severity) => findings.filter((finding) => finding.severity === severity).length;
  const peak = growth && peakOf(growth.points), guesses = findings.filter((finding) => finding.rule === "guess").length;
  const when = command === "check" ? ", now and after fix" : "";
  const figures = [
    ["Errors", whole(count("error"))],
    ["Warnings", whole(count("warning"))],
    operators && [`Nodes${when}`, course(sides.map((_, side) => sum(operators.map(([, counts]) => counts[side]))))],
    steps && ["Steps", whole(steps.length)],
    guesses && ["Open guesses", whole(guesses)],
    memcpy && ["Memcpy, optimizations off", course(memcpy.map((counts) => counts.unoptimized))],
    memcpy && ["Memcpy by default", course(memcpy.map((counts) => counts.default))],
    precision && ["Layers that stayed wider", whole(precision.wide.length)],
    precision && ["Weights in MB", course([precision.bytes_before / 1e6, precision.bytes_after / 1e6], real)],
    errors && ["Largest output error", real(errors.some(({ error }) => error === null) ? null : range(errors.map(({ error }) => error))[1])],
    timing && ["Run time beside the original's", timing.ratio.toFixed(2)],
    peak && ["Largest inner error", real(peak.distance)],
    training && ["Steps", whole(training.steps)],
    training?.losses.length && ["Loss", course([training.losses[0], training.losses.at(-1)], real)],
  ];
  return html("div.tiles", figures.filter(Boolean).map(([label, figure]) => html("div.tile", html("span", label), html("b", figure))));
}

function header(data) {
  const { command, models, verdict, ok, outcome, remarks, checked = [] } = data;
  const badge = html(`span.verdict.${verdict ?? (ok ? "passed" : "failed")}`, verdict ?? (ok ? "ok" : "not ok"));
  const refusal = verdict && verdict !== "failed" && !ok && html("span.verdict.failed", "not ok");
  return html(
    "header",
    html("h1", html("span.command", `surgery ${command} `), models.join(" and "), badge, refusal),
    html("p.outcome", outcome.sentence),
    html("p.next", `${outcome.why} `, html("code", outcome.next)),
    remarks.map((sentence) => html("p.said", sentence)),
    checked.length ? html("ul.checked", checked.map((sentence) => html("li", sentence))) : "",
    tiles(data),
  );
}

function findingsSection({ findings }) {
  const places = (nodes) =>
    nodes.length === 1 ? html("p.name", nodes[0]) : folded(`at ${counted(nodes.length, "node")}`, () => paged(nodes, (node) => html("p.name", node)), false);
  function message(alike) {
    const nodes = [...new Set(alike.map((finding) => finding.node).filter(Boolean))];
    const frames = alike[0].traceback.length ? html("pre.name", alike[0].traceback.join("\n")) : "";
    return html("div.finding", html("p", alike[0].message), frames, nodes.length ? places(nodes) : "");
  }
  const groups = groupsOf(findings, ({ severity, rule }) => `${severity} ${rule}`).map((group) => {
    const { severity, rule } = group[0];
    const summary = [html(`span.tag.${severity}`, severity), html("span.rule", rule), html("span.count", whole(group.length))];
    return folded(summary, () => paged(groupsOf(group, (finding) => finding.message), message, 5), severity !== "info");
  });
  const hit = searchableRows("Findings", findings, (finding) => message([finding]), ({ severity, rule, node, operator, message }) => ({
    terms: [rule, node, operator, message],
    label: `${severity} ${rule}: ${node || message}`,
  }));
  return groups.length && section("Findings", "", hit, groups);
}

function operatorsSection({ operators, sides }) {
  const change = ([, counts]) => counts.at(-1) - counts[0];
  const most = range([1, ...operators.flatMap(([, counts]) => counts)])[1];
  function bar(count, side) {
    const element = html(`i.${side === sides.length - 1 ? "main" : "kept"}`);
    element.style.width = `${(100 * count) / most}%`;
    return element;
  }
  function row(entry) {
    const [name, counts] = entry, by = change(entry);
    const difference = by ? `${by > 0 ? "+" : "−"}${whole(Math.abs(by))}` : "";
    return html("div.operator", html("span", name), html("span.figure", counts.map(whole).join(" → ")), html("b.figure", difference), html("span.bars", counts.map(bar)));
  }
  const sorted = operators.toSorted((one, other) => Math.abs(change(other)) - Math.abs(change(one)));
  const hit = searchableRows("Operators", sorted, row, ([name, counts]) => ({ terms: [name], label: `${name}: ${counts.map(whole).join(" → ")}` }));
  return section("Operators", "", sides.length > 1 && legend({ kept: sides[0], main: sides[1] }), hit, paged(sorted, row, 12));
}

function precisionSection({ precision, errors = [], sources = [] }) {
  const row = ([figure, kind, words]) => html("div.rise", html("b", figure), html("span", kind), html("span.name", words));
  function list(title, items, cellsOf) {
    const rows = items.map(cellsOf), hit = searchableRows(title, rows, row, (cells) => ({ terms: cells.slice(1), label: cells.join(" ").trim() }));
    return rows.length ? [html("h3", title), hit, paged(rows, row, 10)] : [];
  }
  const details = ({ cosine, top1, part, part_error, fault }) =>
    [fault, cosine !== null && `cosine ${cosine.toFixed(4)}`, top1 !== null && `top-1 agreement ${real(100 * top1)}%`, part && `error ${real(part_error)} at ${part}`];
  const forms = precision && Object.entries(precision.forms).map(([form, count]) => `${whole(count)} ${form}`).join(", ");
  return section(
    "Precision",
    precision && `${precision.type}, within an error of ${precision.max_error}. Layers: ${forms}.`,
    list("The error of each output", errors, (each) => [real(each.error), each.output, details(each).filter(Boolean).join(", ")]),
    list("Layers that stayed wider", precision?.wide ?? [], ({ node, form, why }) => ["", form, `${node}: ${why}`]),
    list("Nodes that add the most error", sources, ({ node, operator, added }) => [real(added), operator, node]),
  );
}

function weightsSection({ trained, frozen }) {
  const size = sum(trained.map(([, shape]) => shape.reduce((product, each) => product * each, 1)));
  const row = ([label, shape]) => html("div.weight", html("span.name", label), html("span.figure", `[${shape.join(", ")}]`));
  const others = frozen.length ? ` Frozen: ${frozen.map(([why, count]) => `${whole(count)} (${why})`).join(", ")}.` : "";
  const hit = searchableRows("Trained weights", trained, row, ([label]) => ({ terms: [label], label }));
  return section("Trained weights", `${counted(trained.length, "tensor")} with ${counted(size, "number")}.${others}`, hit, paged(trained, row, 12));
}

function showPage(data) {
  document.title = `surgery ${data.command} ${data.models.join(" ")}`;
  const sections = [
    findingsSection(data),
    (data.precision || data.errors) && precisionSection(data),
    data.steps && stepsSection(data),
    data.placements?.length && placementSection(data),
    data.growth && growthSection(data.growth),
    data.operators && operatorsSection(data),
    data.training && lossSection(data.training),
    data.training && weightsSection(data.training),
  ].filter(Boolean);
  const links = sections.map((each) => html("a", { href: `#${each.id}` }, each.firstChild.textContent));
  document.body.append(html("main", header(data), html("nav", html("div.links", links), searchBox()), sections, html("footer", `surgery ${data.version}`)));
}

showPage(JSON.parse(document.getElementById("data").textContent));
