// Curves over steps or tensors.

const CHART = { height: 250, left: 52, top: 12, bottom: 222 };

function roundTicks(low, high, least = 0) {
  const rough = (high - low) / 5 || Math.abs(high) || 1, unit = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(least, unit * [1, 2, 5, 10].find((factor) => factor * unit >= rough));
  const first = Math.floor(low / step), count = Math.max(1, Math.ceil(high / step) - first);
  return Array.from({ length: count + 1 }, (_, index) => (first + index) * step);
}

const range = (numbers) => [numbers.reduce((a, b) => Math.min(a, b)), numbers.reduce((a, b) => Math.max(a, b))];
const linear = (low, high, from, to) => (value) => from + ((value - low) / (high - low || 1)) * (to - from);

function linearAxis(values) {
  const ticks = roundTicks(...range(values)), place = linear(ticks[0], ticks.at(-1), CHART.bottom, CHART.top);
  return { place, ticks: ticks.map((tick) => [place(tick), real(tick)]) };
}

/** Zero and infinity get a row each, beyond the ends of the scale. */
function logarithmicAxis(values) {
  const sized = values.filter(Boolean), hasZero = values.includes(0), hasInfinity = values.includes(null);
  const powers = sized.length ? roundTicks(...range(sized.map(Math.log10)), 1) : [];
  const scale = linear(powers[0], powers.at(-1), CHART.bottom - 24 * hasZero, CHART.top + 24 * hasInfinity);
  const place = (value) => (value === null ? CHART.top : value ? scale(Math.log10(value)) : CHART.bottom);
  const ticks = powers.map((power) => [scale(power), real(10 ** power)]);
  return { place, ticks: [...ticks, hasZero && [CHART.bottom, "equal"], hasInfinity && [CHART.top, "∞"]].filter(Boolean) };
}

/** Of the points in one column of pixels, the lowest and the highest stand for all. */
function thinned(points) {
  return groupsOf(points, ([x]) => Math.round(x)).flatMap((column) => {
    const [low, high] = range(column.map(([, y]) => y));
    return column.length <= 2 ? column : [[column[0][0], low], [column[0][0], high]];
  });
}

/**
 * Each of `series` is {kind, points, hasLine, hasDots}. `describe(x)` gives the line under the chart: for the pointer's
 * place, or else for the one that a click or `pin(x)` has pinned.
 */
function chart(label, series, axis, describe) {
  const [first, last] = range(series.flatMap(({ points }) => points.map(([x]) => x)));
  const HINT = "Point at the chart for the values, and click to pin a point.", readout = html("p.readout", HINT);
  const [cursor, needle] = ["cursor", "pinned"].map((kind) => svg("line", { class: kind, y1: CHART.top, y2: CHART.bottom, visibility: "hidden" }));
  let across, pinned;
  function put(line, x) {
    if (across) fill(line, x === undefined ? { visibility: "hidden" } : { x1: across(x), x2: across(x), visibility: "visible" }, []);
  }
  function pin(x) {
    put(needle, (pinned = x));
    readout.textContent = x === undefined ? HINT : `Pinned: ${describe(x)}`;
  }
  function draw(width) {
    const ends = [CHART.left + 8, width - 14];
    across = linear(first, last, ...ends);
    const under = (event) => Math.min(last, Math.max(first, Math.round(linear(...ends, first, last)(event.clientX - picture.getBoundingClientRect().left))));
    const marks = series.flatMap(({ kind, points, hasLine, hasDots }) => {
      const places = thinned(points.map(([x, y]) => [across(x), axis.place(y)])).map((xy) => xy.map((n) => n.toFixed(1)).join(" "));
      return [
        hasLine && svg("path", { class: `line ${kind}`, d: `M${places.join("L")}` }),
        hasDots && svg("path", { class: `dots ${kind}`, d: places.map((place) => `M${place}h0`).join("") }),
      ];
    });
    const listeners = {
      pointermove: (event) => (put(cursor, under(event)), pinned === undefined && (readout.textContent = describe(under(event)))),
      pointerleave: () => put(cursor),
      click: (event) => pin(under(event) === pinned ? undefined : under(event)),
    };
    const picture = svg(
      "svg",
      { class: "chart", width, height: CHART.height, role: "img", "aria-label": label, ...listeners },
      axis.ticks.flatMap(([y, text]) => [
        svg("line", { class: "grid", x1: CHART.left, x2: width, y1: y, y2: y }),
        svg("text", { class: "end", x: CHART.left - 6, y: y + 4 }, text),
      ]),
      roundTicks(first, last, 1)
        .filter((x) => first <= x && x <= last)
        .map((x) => svg("text", { x: across(x), y: CHART.bottom + 20 }, whole(x))),
      marks,
      cursor,
      needle,
    );
    put(needle, pinned);
    return picture;
  }
  return { element: html("div.plot", fitted(draw), readout), pin };
}

function growthSection({ sample, points, obstacle }) {
  if (!points.length) return section("Error growth", obstacle);
  const distances = points.map((point) => point.distance);
  const scope = `${counted(points.length, "tensor")} that both models compute`, input = `on the input [${sample}]. ${obstacle}`;
  if (distances.every((distance) => distance === 0)) return section("Error growth", `No difference in the ${scope}, ${input}`);
  const account = (point) => `${point.tensor} ${point.description || "is equal"}`;
  const summary = (point) => `${point.operator}, relative error ${real(point.distance)}: ${account(point)}`;
  const series = { kind: "main", points: distances.map((distance, index) => [index + 1, distance]), hasDots: true };
  const { element, pin } = chart("Error growth", [series], logarithmicAxis(distances), (x) => summary(points[x - 1]));
  const show = (point) => (pin(points.indexOf(point) + 1), reveal(element));
  const row = (figure) => (point) =>
    html("button.rise", { click: () => show(point) }, html("b", figure(point)), html("span", point.operator), html("span.name", account(point)));
  const list = (title, items, figure) => (items.length ? [html("h3", title), paged(items, row(figure), 8)] : []);
  const adding = points.filter((point) => point.added).toSorted((one, other) => other.added - one.added), peak = peakOf(points);
  searchable("Errors", points, (point) => ({ terms: [point.tensor, point.node, point.operator], label: summary(point), open: () => show(point) }));
  return section(
    "Error growth",
    `The relative error of the ${scope}, in graph order, ${input}`,
    peak?.distance ? html("p.peak", `The error peaks at ${real(peak.distance)}, after the ${peak.operator} `, html("span.name", peak.node), ".") : "",
    element,
    list("Nodes by the error that they add", adding, (point) => `+${real(point.added)}`),
    list("Tensors that differ in shape, type or NaN", points.filter((point) => point.distance === null), () => "∞"),
  );
}

/** The first with the largest error that has a size. */
const peakOf = (points) => points.reduce((peak, point) => (point.distance > (peak?.distance ?? -1) && point.distance !== null ? point : peak), undefined);

function lossSection({ steps, device, losses, validation }) {
  const start = steps - losses.length + 1, isKnown = ([, loss]) => loss !== null;
  const series = [
    { kind: "main", points: losses.map((loss, index) => [start + index, loss]).filter(isKnown), hasLine: true, hasDots: losses.length < 50 },
    { kind: "second", points: validation.filter(isKnown), hasLine: true, hasDots: true },
  ].filter(({ points }) => points.length);
  if (!series.length) return section("Loss", "No step was taken.");
  const values = series.flatMap(({ points }) => points.map(([, loss]) => loss)), [low, high] = range(values);
  const isWide = low > 0 && high > 100 * low, validated = new Map(validation);
  const { element } = chart("Loss", series, (isWide ? logarithmicAxis : linearAxis)(values), (step) =>
    [`Step ${whole(step)}`, step >= start && `loss ${real(losses[step - start])}`, validated.has(step) && `validation ${real(validated.get(step))}`]
      .filter(Boolean)
      .join(", "),
  );
  const kinds = validation.length ? legend({ main: "training", second: "validation" }) : "";
  return section("Loss", `Of each step's batch, before its update. Trained on ${device}.`, kinds, element);
}
