// Draws a look as a mark: its colour and its word say the same, and a note says which part fails.

/** By operator, column and build, what a cell was before this run's regression. */
const REGRESSED = groupBy(
  CATALOG.regressed.map(([op, column, build, was]) => ({ op: OPERATORS[op], column, build, was })),
  (it) => it.op,
);

function chip({ mark, word, note }, tag = "span") {
  return el(
    tag,
    { class: `mark ${mark}`, "data-mark": mark },
    el("b", {}, word),
    note && el("small", {}, note),
  );
}

// One keystroke can need hundreds, and to clone is quicker than to build.
const linkChip = remembering((look) => chip(look, "a"));

function describePlace(op, { column, build }, says) {
  const under = column.transform ? ` under ${column.transform}` : "";
  return `${says}: ${op.name}${under} on ${columnName(column)}, torch ${build.label}`;
}

/** A mark that opens its cell. */
function cellLink(op, place) {
  const look = lookAt(op, place);
  const link = linkChip(look).cloneNode(true);
  const isHere = (it) => it.column === fullName(place.column) && it.build === place.build.index;
  const losses = REGRESSED.get(op)?.filter(isHere) ?? [];
  const says = [look.says, ...losses.map((it) => `a regression, ${it.was}`)].join("; ");
  if (losses.length) {
    link.classList.add("regressed");
    fill(link, link.firstChild, el("small", {}, `regression, ${losses[0].was}`));
  }
  link.setAttribute("href", cellHref(op, place));
  link.title = describePlace(op, place, says);
  link.setAttribute("aria-label", `${look.word}, ${link.title}`);
  return link;
}

const gapMark = () => chip(NOT_PROBED);

const callLink = (op, build) =>
  el("a", { class: "call", href: callHref(op, build) }, operatorName(op));

/** A link to an operator's cell at `place`, or only its name if these results lack it. */
function linkTo(name, place) {
  const op = OPERATOR_NAMED.get(name);
  return op ? el("a", { href: cellHref(op, place) }, code(name)) : code(name);
}

function columnHeading({ key, dtype, engine, transform }) {
  const words = (text) => text.split(/(?=Tensor|Unpacked|ToInt)/).map((it) => [it, el("wbr")]);
  if (transform) {
    const name = el(
      "span",
      { class: "backend", title: TRANSFORM_LABELS.get(transform) },
      transform === "onnx" ? "ONNX" : transform,
    );
    return [name, el("small", {}, ` ${key} ${dtype}`)];
  }
  // A subclass has its package, if any, in the place of the kind of tensor.
  const isSubclass = KEYS.get(key).kind === "Subclass";
  const kind = isSubclass ? key.slice(0, key.lastIndexOf(".") + 1) : KEYS.get(key).kind;
  return [
    el("span", { class: "kind" }, words(kind)),
    el("span", { class: "backend" }, words(key.slice(kind.length))),
    el("small", {}, ` ${[dtype, engine].filter((part) => part).join(" ")}`),
  ];
}
