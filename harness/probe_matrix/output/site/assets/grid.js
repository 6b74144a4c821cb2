// The table of the matrix, and moving through it with the keyboard.

const FIRST_ROWS = 24;
const MORE_ROWS = 100;
// As many cells as a slow machine draws in one frame. A keystroke waits only for these.
const CELLS_AT_ONCE = 40;

function transformHeading({ key, dtype, transform }) {
  return [
    el("span", { class: "kind" }, "under "),
    el("span", { class: "backend", title: TRANSFORM_LABELS.get(transform) }, transform),
    el("small", {}, ` ${key} ${dtype}`),
  ];
}

function columnHeading({ key, dtype, engine }) {
  // A subclass has its package, if any, in the place of the kind of tensor.
  const isSubclass = KEYS.get(key).kind === "Subclass";
  const kind = isSubclass ? key.slice(0, key.lastIndexOf(".") + 1) : KEYS.get(key).kind;
  const words = (text) => text.split(/(?=Tensor|Unpacked|ToInt)/).map((it) => [it, el("wbr")]);
  return [
    el("span", { class: "kind" }, words(kind)),
    el("span", { class: "backend" }, words(key.slice(kind.length))),
    el("small", {}, ` ${[dtype, engine].filter((part) => part).join(" ")}`),
  ];
}

/** The columns: a place each, or a gap between two releases. */
function slotsOf({ filters, shown: places }) {
  if (!filters.byRelease) return places.map((place) => ({ place }));
  return TIMELINE.map(({ build, gap }) => (build ? { place: places[build.index] } : { gap }));
}

function slotHeading({ place, gap }, byRelease) {
  if (gap) return el("span", { class: "faint" }, gap);
  if (byRelease) return place.build.label;
  return place.column.transform ? transformHeading(place.column) : columnHeading(place.column);
}

function describePlace(op, { column, build }, spoken) {
  const under = column.transform ? ` under ${column.transform}` : "";
  return `${spoken}: ${op.name}${under} on ${columnName(column)}, torch ${build.label}`;
}

function transformLink(op, place, route) {
  const mark = transformMarkAt(op, place);
  const title = describePlace(op, place, mark.words);
  const attributes = { href: cellHref(op, place, route), title, "aria-label": title };
  return dress(transformChip(mark, "a"), attributes, []);
}

function cellLink(op, place, route, doubts) {
  if (place.column.transform) return transformLink(op, place, route);
  const { letter, grade, spoken } = appearanceAt(op, place, doubts);
  const link = chip(letter, grade, "a");
  link.setAttribute("href", cellHref(op, place, route));
  const other = isFailure(letter) && equivalentOf(op, place);
  link.title = describePlace(op, place, spoken) + (other ? `; ${other.name} runs` : "");
  link.setAttribute("aria-label", link.title);
  if (other) link.classList.add("workaround");
  return link;
}

function gapMark() {
  return dress(chip(NOT_PROBED), { role: "img", "aria-label": MARKS.get(NOT_PROBED).spoken }, []);
}

function gridRow(op, slots, route, doubts) {
  const cells = slots.map(({ place }) => {
    if (!place) return el("td", {}, gapMark());
    const link = cellLink(op, place, route, doubts);
    link.tabIndex = -1;
    return el("td", {}, link);
  });
  const row = el("tr", {}, el("th", { scope: "row" }, operatorName(op)), cells);
  return Object.assign(row, { op });
}

/** The address of a cell includes the search that led to it. */
function relink(row, slots, route) {
  const links = row.querySelectorAll("a");
  slots
    .filter(({ place }) => place)
    .forEach(({ place }, i) => links[i].setAttribute("href", cellHref(row.op, place, route)));
  return row;
}

/**
 * Removes all rows but those that `ops` begins with, and returns these by operator. Many keys leave
 * the first rows as they are, and to draw them again costs far more than the search does.
 */
function keepRows(body, ops) {
  const kept = new Map();
  const dropped = [];
  for (const row of body.rows) {
    if (row.op === ops[kept.size]) kept.set(row.op, row);
    else dropped.push(row);
  }
  if (kept.size) dropped.forEach((row) => row.remove());
  else body.replaceChildren();
  return kept;
}

/** The table is one stop of the Tab key, and the arrow keys move within it. */
function moveFocus(event) {
  const link = event.target.closest("td a");
  if (!link || event.altKey || event.metaKey) return;
  const row = link.closest("tr");
  const rows = [...row.parentNode.rows];
  const [y, x] = [rows.indexOf(row), [...row.querySelectorAll("a")].indexOf(link)];
  const last = row.querySelectorAll("a").length - 1;
  const target = {
    ArrowLeft: [y, x - 1],
    ArrowRight: [y, x + 1],
    ArrowUp: [y - 1, x],
    ArrowDown: [y + 1, x],
    Home: [y, 0],
    End: [y, last],
    PageUp: [Math.max(y - 10, 0), x],
    PageDown: [Math.min(y + 10, rows.length - 1), x],
  }[event.key];
  if (!target) return;
  event.preventDefault();
  rows[target[0]]?.querySelectorAll("a")[target[1]]?.focus();
}

function setTabStop(body, link) {
  $("a[tabindex='0']", body)?.setAttribute("tabindex", -1);
  link.tabIndex = 0;
}

function keepTabStop(event) {
  if (event.target.matches("td a")) setTabStop(event.currentTarget, event.target);
}

/** The table without its rows, in the box that scrolls it. */
function gridFrame(selection) {
  const [slots, { byRelease }] = [slotsOf(selection), selection.filters];
  const corner = el("th", { scope: "col" }, "Operator", el("small", {}, " the core ones first"));
  const firstUnder = !byRelease && slots.find(({ place }) => place.column.transform);
  const heading = (slot) =>
    el("th", { scope: "col", class: slot === firstUnder && "parted" }, slotHeading(slot, byRelease));
  const headings = slots.map(heading);
  const layout = byRelease ? "by-release" : "by-key";
  const table = el(
    "table",
    { class: `matrix ${slots.length > 12 ? "dense" : "roomy"} ${layout}` },
    el("caption", { class: "unseen" }),
    el("thead", {}, el("tr", {}, corner, headings)),
    el("tbody", { keydown: moveFocus, focusin: keepTabStop }),
  );
  table.style.setProperty("--columns", slots.length);
  return el("div", { class: "scroller fits" }, table);
}

/** Updates the rows in `frame`, and replaces the button after it that shows more of them. */
function fillGrid(frame, selection, route, caption) {
  const { filters, columns, ops } = selection;
  const slots = slotsOf(selection);
  const lastOfCore = !filters.query && ops.findLast((op) => CORE.includes(op));
  const hasCore = Boolean(lastOfCore) && lastOfCore !== ops.at(-1);
  // A table that nearly fits is shown whole.
  const first = ops.length < 1.5 * FIRST_ROWS ? ops.length : FIRST_ROWS;
  const body = $("tbody", frame);
  const kept = keepRows(body, ops.slice(0, first));
  const doubts = (op) => (filters.byRelease ? doubtsOf(op, columns[0]) : NO_DOUBTS);
  function draw(op) {
    const standing = kept.get(op);
    const row = standing ? relink(standing, slots, route) : gridRow(op, slots, route, doubts(op));
    row.classList.toggle("divided", hasCore && op === lastOfCore);
    return row;
  }
  const atOnce = Math.ceil(CELLS_AT_ONCE / slots.length);
  const more = inPortions(body, ops, draw, first, MORE_ROWS, atOnce);
  setTabStop(body, $("a", body));
  $("caption", frame).textContent = `${caption} The arrow keys move between cells.`;
  $("thead small", frame).hidden = !hasCore;
  frame.nextSibling?.remove();
  frame.after(more);
}

/** While typing, the frame is reused, so it keeps its scroll position and forces no layout. */
function showGrid(selection, route, caption, isTyping) {
  const { filters, shown } = selection;
  const columns = shown.map((place) => place.column);
  const headed = JSON.stringify([filters.byRelease, filters.build.label, columns]);
  const standing = $("#grid .scroller");
  if (isTyping && standing?.headed === headed) return fillGrid(standing, selection, route, caption);
  const frame = Object.assign(gridFrame(selection), { headed });
  fill($("#grid"), frame);
  fillGrid(frame, selection, route, caption);
  fitGrid();
  // If the releases do not all fit, scroll to the newest.
  if (!filters.byRelease) return;
  frame.scrollTo(1e5, 0);
  const older = button("← Older releases", () => frame.scrollBy(-frame.clientWidth / 2, 0), {
    class: "older",
  });
  const update = () => (older.hidden = frame.scrollLeft < 1);
  frame.addEventListener("scroll", update, { passive: true });
  frame.before(older);
  update();
}

/** A heading can stick to the window only while no box around it scrolls. */
function fitGrid() {
  const scroller = $("#grid .scroller");
  scroller?.classList.toggle("fits", scroller.firstChild.offsetWidth <= scroller.clientWidth);
}
