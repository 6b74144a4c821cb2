// The table of the matrix, and moving through it with the keyboard.

const ROWS_AT_FIRST = 24;
const MORE_ROWS = 100;
// As many cells as a slow machine draws in one frame. A keystroke waits only for these.
const CELLS_AT_ONCE = 40;
// On a phone, so many columns fit below the name of their row.
const FEW_COLUMNS = 8;

/** The columns: a place each, or a gap between two releases. */
function slotsOf({ filters, shown: places }) {
  if (!filters.byRelease) return places.map((place) => ({ place }));
  return TIMELINE.map(({ build, gap }) => (build ? { place: places[build.index] } : { gap }));
}

function slotHeading({ place, gap }, byRelease) {
  if (gap) return el("span", { class: "faint" }, gap);
  return byRelease ? place.build.label : columnHeading(place.column);
}

function gridRow(op, slots, build) {
  const cells = slots.map(({ place }) => el("td", {}, place ? cellLink(op, place) : gapMark()));
  const row = el("tr", {}, el("th", { scope: "row" }, callLink(op, build)), cells);
  for (const link of row.querySelectorAll("a")) link.tabIndex = -1;
  return Object.assign(row, { op });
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
  const link = event.target.closest("a");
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
  if (event.target.matches("a")) setTabStop(event.currentTarget, event.target);
}

/** The table without its rows, in the box that scrolls it. */
function gridFrame(selection) {
  const [slots, { byRelease }] = [slotsOf(selection), selection.filters];
  const heading = (slot) => el("th", { scope: "col" }, slotHeading(slot, byRelease));
  const layout = byRelease ? "by-release" : slots.length > FEW_COLUMNS ? "many" : "few";
  const table = el(
    "table",
    { class: `matrix ${layout}`, "data-follows-release": !byRelease && "" },
    el("caption", { class: "unseen" }),
    el("thead", {}, el("tr", {}, el("th", { scope: "col" }, "Call"), slots.map(heading))),
    el("tbody", { keydown: moveFocus, focusin: keepTabStop }),
  );
  table.style.setProperty("--columns", slots.length);
  return el("div", { class: "scroller fits" }, table);
}

/** Updates the rows in `frame`, and replaces the button after it that shows more of them. */
function fillGrid(frame, selection, caption) {
  const { filters, ops } = selection;
  const slots = slotsOf(selection);
  const lastOfFirst = !filters.query && ops.findLast((op) => FIRST_ROWS.includes(op));
  // A table that nearly fits is shown whole.
  const first = ops.length < 1.5 * ROWS_AT_FIRST ? ops.length : ROWS_AT_FIRST;
  const body = $("tbody", frame);
  const kept = keepRows(body, ops.slice(0, first));
  function draw(op) {
    const row = kept.get(op) ?? gridRow(op, slots, filters.build);
    row.classList.toggle("divided", op === lastOfFirst && op !== ops.at(-1));
    return row;
  }
  const more = inPortions(
    body,
    ops,
    draw,
    first,
    MORE_ROWS,
    Math.ceil(CELLS_AT_ONCE / slots.length),
  );
  setTabStop(body, $("td a", body));
  $("caption", frame).textContent = `${caption} The arrow keys move between cells.`;
  frame.nextSibling?.remove();
  frame.after(more);
}

/** While typing, the frame is reused, so it keeps its scroll position and forces no layout. */
function showGrid(selection, caption, isTyping) {
  const { filters, shown } = selection;
  const headed = JSON.stringify([
    filters.byRelease,
    filters.build.label,
    shown.map((it) => it.column),
  ]);
  const standing = $("#grid .scroller");
  if (isTyping && standing?.headed === headed) return fillGrid(standing, selection, caption);
  const frame = Object.assign(gridFrame(selection), { headed });
  fill($("#grid"), frame);
  fillGrid(frame, selection, caption);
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

/** The headings stick to the window while the table fits, and else to a box that scrolls both ways. */
function fitGrid() {
  const scroller = $("#grid .scroller");
  scroller?.classList.toggle("fits", scroller.firstChild.offsetWidth <= scroller.offsetWidth);
}
