// Names as an exporter makes them are long paths that differ in one number.

const SHORT_NAME = 30;

function sharedStart(names) {
  let length = 0;
  while (length < names[0].length && names.every((name) => name[length] === names[0][length])) length++;
  return length;
}

/** A function that shortens any of these names to its end, and to the part by which it differs from those that end alike. */
function shortener(names) {
  const tail = (name, length) => `…${name.slice(1 - length)}`, short = new Map();
  for (const alike of groupsOf(new Set(names.filter((name) => name.length > SHORT_NAME)), (name) => tail(name, SHORT_NAME))) {
    const backwards = alike.map((name) => name.split("").reverse().join(""));
    let start = sharedStart(alike), end = sharedStart(backwards);
    const [first] = alike, stop = Math.max(0, start - 8);
    while (start > stop && first[start - 1] !== "/") start--;
    for (const name of alike) {
      const middle = name.slice(start, Math.max(start, name.length - end) + 1);
      const text = alike.length > 1 ? `${start ? "…" : ""}${middle}${tail(name, Math.max(13, SHORT_NAME - middle.length))}` : tail(name, SHORT_NAME);
      short.set(name, text.length < name.length ? text.toWellFormed() : name);
    }
  }
  return (name) => short.get(name) ?? name;
}

/** A node on one line, with nothing shortened. Inputs have their numbers where some are left out. */
function formula({ operator, inputs, outputs, attributes, unseen }) {
  const isWhole = inputs.every(([index], at) => index === at);
  const operands = inputs.map(([index, name, constant]) => `${isWhole ? "" : `${index}: `}${name}${constant && ` = ${constant}`}`);
  const settings = attributes.length ? `<${attributes.map(([text]) => text).join(", ")}>` : "";
  return `${outputs.join(", ")} = ${operator}${settings}(${[...operands, ...(unseen.length ? ["…"] : [])].join(", ")})`;
}

const namesOf = ({ name, inputs, outputs }) => [name, ...inputs.map(([, each]) => each), ...outputs];
