// Building elements. A string only ever becomes a text node or an attribute, never markup.

const $ = (selector, within = document) => within.querySelector(selector);
const embedded = (id) => JSON.parse(document.getElementById(id).textContent);
const figure = (number) => String(number).replace(/\B(?=(\d{3})+$)/g, ",");
const count = (number, noun) => `${figure(number)} ${noun}${number === 1 ? "" : "s"}`;
const distinct = (items) => [...new Set(items)];

function fill(parent, ...children) {
  parent.replaceChildren(...children.flat(Infinity).filter((child) => child));
  return parent;
}

function dress(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  return children.length ? fill(node, children) : node;
}

/** An attribute whose value is a function is a listener for the event of that name. */
function el(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

const afterPaint = (then) => requestAnimationFrame(() => setTimeout(then));

function groupBy(items, nameOf) {
  const groups = new Map();
  for (const item of items) {
    const name = nameOf(item);
    if (!groups.has(name)) groups.set(name, []);
    groups.get(name).push(item);
  }
  return groups;
}

function remembering(compute, known = new Map()) {
  return (argument) => {
    if (!known.has(argument)) known.set(argument, compute(argument));
    return known.get(argument);
  };
}

const withCommas = (items) => items.flatMap((item, i) => [i > 0 && ", ", item]);
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

const code = (text) => el("code", {}, text);
const note = (...text) => el("p", { class: "note" }, text);
const notice = (...text) => el("p", { class: "notice" }, text);
const button = (label, click, more = {}) => el("button", { type: "button", click, ...more }, label);

/** Fills `place` once `promise` has its content, unless something else was asked for since. */
function fillLater(place, promise, then = () => {}) {
  place.awaited = promise;
  place.setAttribute("aria-busy", "true");
  function failed(error) {
    if (!error.isOfLoading) console.error(error);
    return el("p", { class: "notice", role: "alert" }, error.message);
  }
  promise.catch(failed).then((content) => {
    if (place.awaited !== promise) return;
    fill(place, content).removeAttribute("aria-busy");
    then();
  });
  return place;
}

/**
 * A button that adds the next of `items` to `list`, starting with `first` of them. Only `atOnce`
 * are in the first frame. Each later one triples the list, since every frame lays out all of it.
 * `draw` may return a node that is in its place already. A later call for `list` ends this one.
 */
function inPortions(list, items, draw, first, portion, atOnce = first) {
  let shown = 0;
  const showMore = () => add(portion)[0].querySelector("a, summary")?.focus();
  const more = button("", showMore, { class: "more" });
  function add(number) {
    const added = items.slice(shown, shown + number).map(draw);
    list.append(...added.filter((node) => node.parentNode !== list));
    shown += added.length;
    const left = items.length - shown;
    more.textContent =
      left > portion ? `Show ${portion} more of ${figure(left)}` : `Show ${left} more`;
    more.hidden = left === 0 || shown < first;
    return added;
  }
  function start() {
    add(Math.min(2 * shown || atOnce, first - shown));
    if (shown >= Math.min(first, items.length)) return list.removeAttribute("aria-busy");
    list.setAttribute("aria-busy", "true");
    afterPaint(() => list.isConnected && list.filledBy === more && start());
  }
  list.filledBy = more;
  start();
  return more;
}

/** A disclosure whose content is made when it is first opened. */
function lazyDetails(summary, content, open = false) {
  const body = el("div");
  const complete = () => body.hasChildNodes() || fill(body, content());
  if (open) complete();
  return el("details", { open: open && "", toggle: complete }, el("summary", {}, summary), body);
}

function codeBlock(source, what) {
  const text = el("pre", {}, code(source));
  const label = el("span", { "aria-live": "polite" }, "Copy");
  async function copy() {
    try {
      await navigator.clipboard.writeText(source);
      label.textContent = "Copied";
    } catch {
      // Plain HTTP has no clipboard.
      getSelection().selectAllChildren(text);
      label.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
    setTimeout(() => (label.textContent = "Copy"), 2000);
  }
  return el(
    "div",
    { class: "code" },
    button([label, el("span", { class: "unseen" }, ` ${what}`)], copy),
    text,
  );
}

/** Prose of the remedies, in which backticks mark code. */
const prose = (text) => text.split("`").map((part, i) => (i % 2 ? code(part) : part));
