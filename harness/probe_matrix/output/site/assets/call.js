// The page of one call: its devices and dtypes, what fails, transforms, history, the fix and a script.

const callControls = {
  release: selectControl("release", "Release"),
  focus: selectControl("for", "Key and dtype"),
};

const callSection = (id, title, ...content) =>
  el("section", { id: `call-${id}` }, el("h2", {}, title), content);

/** `rows` are [heading, cells]. */
function smallTable(corner, headings, rows) {
  const head = el(
    "tr",
    {},
    el("th", { scope: "col" }, corner),
    headings.map((it) => el("th", { scope: "col" }, it)),
  );
  const row = ([heading, cells]) =>
    el(
      "tr",
      {},
      el("th", { scope: "row" }, heading),
      cells.map((it) => el("td", {}, it)),
    );
  const table = el(
    "table",
    { class: "small" },
    el("thead", {}, head),
    el("tbody", {}, rows.map(row)),
  );
  table.style.setProperty("--columns", headings.length);
  return el("div", { class: "scroller", tabindex: "0", "data-follows-release": "" }, table);
}

/** A row for each dtype, and a column for each group of `columns`. */
function byDtype(op, build, columns, groupOf, headingOf) {
  const groups = [...groupBy(columns, groupOf).values()];
  const dtypes = CATALOG.dtypes.filter((dtype) => columns.some((it) => it.dtype === dtype));
  function mark(group, dtype) {
    const column = group.find((it) => it.dtype === dtype);
    if (column) return cellLink(op, placeOf(column, build));
    // A quantized key takes no float32, which is not the same as an untried dtype.
    const isQuantized = (it) => CATALOG.quantized_dtypes.includes(it);
    return isQuantized(dtype) === isQuantized(group[0].dtype) && gapMark();
  }
  const rows = dtypes.map((dtype) => [dtype, groups.map((group) => mark(group, dtype))]);
  return smallTable(
    "Dtype",
    groups.map(([first]) => headingOf(first)),
    rows,
  );
}

function devicesSection(op, build, columns) {
  const isDevice = ({ key }) => CATALOG.main_keys.includes(key) || dtypesOn(key).length > 1;
  const heading = (column) => columnHeading({ ...column, dtype: "" });
  const devices = columns.filter(isDevice);
  const item = (column) =>
    el("li", {}, el("span", {}, column.key), cellLink(op, placeOf(column, build)));
  const others = columns.filter((it) => !isDevice(it));
  return callSection(
    "devices",
    "Devices and dtypes",
    devices.length > 0 && byDtype(op, build, devices, (it) => `${it.key} ${it.engine}`, heading),
    note(
      devicesRemark(
        devices.map((it) => placeOf(it, build)),
        { call: op.name },
      ),
    ),
    others.length > 0 && [
      el(
        "h3",
        {},
        `Other kinds of tensor, in ${distinct(others.map((it) => it.dtype)).join(" or ")}`,
      ),
      el("ul", { class: "kinds", "data-follows-release": "" }, others.map(item)),
    ],
  );
}

/** The modes of a Python call, or the overloads of an operator, side by side. */
function formsTable(op, build) {
  const forms = OVERLOADS_OF.get(op.base);
  const columns = CATALOG.main_keys.map(usualColumn).filter((it) => wasProbed(placeOf(it, build)));
  const isThere = (form) =>
    columns
      .map((it) => lookAt(form, placeOf(it, build)))
      .some((it) => isProbed(it) && !isAbsent(it));
  const name = (form) =>
    el(
      "a",
      { href: callHref(form, build), "aria-current": form === op && "page" },
      form.overload || "default",
    );
  const rows = forms
    .filter(isThere)
    .map((form) => [name(form), columns.map((it) => cellLink(form, placeOf(it, build)))]);
  const title = op.isCall ? "Mode" : "Overload";
  return (
    rows.length > (isThere(op) ? 1 : 0) && [
      el("h3", {}, `${title}s`),
      smallTable(title, columns.map(columnHeading), rows),
    ]
  );
}

/** Links to `places`, such as "CPU float16, bfloat16; Meta float32". */
function placeLinks(op, places) {
  const link = (place, i) =>
    el(
      "a",
      { href: cellHref(op, place) },
      i ? columnWords({ ...place.column, key: "" }) : columnWords(place.column),
    );
  return [...groupBy(places, (it) => it.column.key).values()].map((own, i) => [
    i > 0 && "; ",
    withCommas(own.map(link)),
  ]);
}

function argumentsSection(op, build, cells) {
  const said = cells.flatMap(({ place, cell }) => {
    const ways = cell.works_with.map((it) => `fails as tested, but runs with ${it}`);
    return [...cell.caveats, ...cell.remarks, ...ways].map((text) => ({ text, place }));
  });
  const item = ([text, own]) =>
    el(
      "li",
      {},
      el("strong", {}, text[0].toUpperCase() + text.slice(1)),
      el(
        "span",
        {},
        placeLinks(
          op,
          own.map((it) => it.place),
        ),
      ),
    );
  const keysOf = (some) => distinct(some.map(({ cell }) => cell.key)).join(", ");
  const checked = cells.filter(({ cell }) => cell.checks.some((it) => it.outcome !== "skipped"));
  const scope = checked.length
    ? `Other arguments and inputs were tried only where the call runs, on ${keysOf(checked)}.`
    : "No other argument or input was tried in this release.";
  return callSection(
    "arguments",
    "Arguments and inputs that fail",
    said.length
      ? el("ul", { class: "faults" }, [...groupBy(said, (it) => it.text)].map(item))
      : checked.length > 0 && el("p", {}, "No check found a fault."),
    note(scope),
  );
}

async function callTransforms(op, build, cells) {
  if (!TRIED_COLUMNS.length) return undefined;
  const columns = columnsOf(op).filter(
    (it) =>
      it.transform &&
      isProbed(recordedLook(op, placeOf(it, build))) &&
      wasProbed(placeOf(it, build)),
  );
  const section = (...content) =>
    callSection("transforms", "Compile, export and other transforms", content);
  if (!columns.length)
    return section(await notTransformed(op, placeOf(usualColumn(CATALOG.keys[0].name), build)));
  const failures = cells.flatMap(({ place, cell }) =>
    cell.under
      .filter(hasFailed)
      .map(({ look, transform }) => ({
        look,
        place: placeOf({ ...place.column, transform }, build),
      })),
  );
  const item = ([text, own]) =>
    el(
      "li",
      {},
      text,
      el(
        "span",
        {},
        placeLinks(
          op,
          own.map((it) => it.place),
        ),
      ),
    );
  const heading = (column) => [columnHeading(column)[0], el("small", {}, ` ${column.key}`)];
  return section(
    byDtype(op, build, columns, (it) => `${it.key} ${it.engine} ${it.transform}`, heading),
    failures.length > 0 &&
      el("ul", { class: "faults" }, [...groupBy(failures, (it) => it.look.meaning)].map(item)),
  );
}

/** The dtypes of a key that have the same history share a line. */
function historySection(op) {
  if (BUILDS.length === 1) return undefined;
  const lines = columnsOf(op).map((column) => ({
    column,
    ranges: rangesIn(op, column, (look) => look.word),
  }));
  const alike = groupBy(lines, ({ column, ranges }) =>
    JSON.stringify([
      column.key,
      column.engine,
      column.transform,
      ranges.map((it) => [it.label, it.look.word]),
    ]),
  );
  function line(same) {
    const [{ column, ranges }] = same;
    const range = ({ look, label, last, names }) => {
      const mark = last ? cellLink(op, placeOf(column, last)) : gapMark();
      mark.setAttribute(
        "aria-label",
        `${look.word} in ${label}: ${op.name} on ${fullName(column)}`,
      );
      mark.style.flexGrow = names.length;
      return fill(mark, el("b", {}, look.word), el("small", {}, label));
    };
    const title = column.transform
      ? `${column.transform} on ${column.key}`
      : columnWords({ ...column, dtype: "" });
    const dtypes = same.map((it) => it.column.dtype).join(", ");
    return el(
      "li",
      {},
      el("span", {}, el("b", {}, title), el("small", {}, ` ${dtypes}`)),
      el("span", { class: "ranges" }, ranges.map(range)),
    );
  }
  const isMain = ([{ column }]) => CATALOG.main_keys.includes(column.key) && !column.transform;
  const list = (groups) => el("ul", { class: "histories" }, groups.map(line));
  const others = [...alike.values()].filter((it) => !isMain(it));
  return callSection(
    "history",
    "History",
    list([...alike.values()].filter(isMain)),
    others.length > 0 && lazyDetails("The other keys, and transforms", () => list(others)),
  );
}

/** The cell that the fix and the script are for: by default the first that fails, of a main key if any. */
function focusOf(cells, route) {
  const isUsual = ({ column }) => column.dtype === KEYS.get(column.key).dtype;
  const main = cells.filter(({ place }) => CATALOG.main_keys.includes(place.column.key));
  const failing = main.filter(({ look }) => isFailure(look));
  const chosen = cells.find(({ place }) => columnName(place.column) === route.for);
  return chosen ?? failing.find(({ place }) => isUsual(place)) ?? failing[0] ?? main[0] ?? cells[0];
}

async function fixSections(op, cells, route) {
  const { place, cell, look } = focusOf(cells, route);
  const option = (it) => [
    columnName(it.place.column),
    `${columnWords(it.place.column)}: ${it.look.word}`,
  ];
  callControls.focus.update(cells.map(option), columnName(place.column), null);
  const advice = await adviceOnCell(cell, place.build);
  const successor = cell.status === "absent" && (await successorOf(op, place.build));
  const link = el("a", { href: cellHref(op, place) }, "Its checks and details");
  return [
    callSection(
      "fix",
      advice ? "The fix" : "The verdict",
      el("div", { class: "controls" }, callControls.focus.node),
      verdict(look),
      el("p", {}, link, successor && [". It was replaced by ", linkTo(successor, place), "."]),
      errorOutput(cell),
      advice,
    ),
    cell.status !== "absent" && callSection("script", "Script", scriptBlock(cell, place.build)),
  ];
}

/** What a Python call binds, or an operator's schema. */
function signatureOf(op, build) {
  const schema = op.schemas[build.index];
  const [, how, name] = (op.isCall && / (binds|like) (\S+)$/.exec(schema ?? "")) || [];
  const bound = OPERATOR_NAMED.get(name);
  if (bound)
    return [
      how === "binds" ? "It calls " : "It takes the arguments of ",
      callLink(bound, build),
      ".",
    ];
  return !op.isCall && schema && code(schema);
}

async function callContent(op, build, route) {
  await loadOperators([op]);
  const cells = columnsOf(op)
    .filter((column) => !column.transform)
    .map((column) => placeOf(column, build))
    .map((place) => ({ place, cell: cellAt(op, place), look: lookAt(op, place) }))
    .filter(({ cell }) => cell);
  if (!cells.length)
    return [notice(`${op.name} was not probed in torch ${build.label}.`), historySection(op)];
  const isLacking = cells.every(({ look }) => isAbsent(look));
  const overview = isLacking
    ? [notice(`torch ${build.label} has no ${op.name}.`), formsTable(op, build)]
    : [
        devicesSection(
          op,
          build,
          cells.map((it) => it.place.column),
        ),
        formsTable(op, build),
        await callTransforms(op, build, cells),
      ];
  const details = [
    !isLacking && argumentsSection(op, build, cells),
    await fixSections(op, cells, route),
  ];
  return [
    el("p", { class: "lede" }, signatureOf(op, build)),
    el(
      "div",
      { class: "halves" },
      el("div", {}, overview, historySection(op)),
      el("div", {}, details),
    ),
  ];
}

function showCall(route) {
  const op = OPERATOR_NAMED.get(route.call) ?? searchFor(route.call).meant[0];
  const ignored = [];
  const build = chooser(route, ignored).build("release", NEWEST);
  const hadFocus = document.activeElement;
  fill($("#call h1"), op ? operatorName(op) : "No such call");
  callControls.release.update(op && BUILDS.length > 1 ? RELEASE_OPTIONS : [], build.label, null);
  const content = op
    ? callContent(op, build, route)
    : Promise.resolve(notice(`These results do not cover ${route.call}.`));
  const keepFocus = () => hadFocus?.name === "for" && hadFocus.focus();
  fillLater(
    $("#call .report"),
    content.then((it) => [ignoredNotice(ignored), it]),
    keepFocus,
  );
}

const setUpCall = () => showControls($("#call .toolbar .controls"), [callControls.release]);
