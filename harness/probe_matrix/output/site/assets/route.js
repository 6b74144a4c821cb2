// The state of the page is the fragment of its URL, so that every view can be linked to.

const NO_CELL = { op: "", on: "", in: "", transform: "" };
const routeListeners = [];
// The entry of the history that the page shows already, if the browser has not been told of it.
let unwritten;

const currentFragment = () => unwritten?.url ?? location.hash;
const currentMemo = () => unwritten?.memo ?? history.state;

function currentRoute() {
  return Object.fromEntries(new URLSearchParams(currentFragment().slice(1)));
}

// Colons and slashes are allowed in a fragment, and operators and columns are full of them.
const inFragment = remembering((text) =>
  `${new URLSearchParams({ "": text })}`.slice(1).replaceAll("%3A", ":").replaceAll("%2F", "/"),
);

function href(state) {
  const given = Object.keys(state).filter((name) => state[name]);
  return `#${given.map((name) => `${inFragment(name)}=${inFragment(state[name])}`).join("&")}`;
}

const cellState = (op, { column, build }) => ({
  op: op.name,
  on: columnName(column),
  in: build.label,
  transform: column.transform,
});
const cellHref = (op, place, route = currentRoute()) => href({ ...route, ...cellState(op, place) });

/**
 * `memo` stays with the entry of the history, and out of the URL. With `paintsFirst`, the address
 * and the title follow after the next frame, since the browser's work on them would delay it.
 */
function navigate(url, { replace = false, memo = {}, paintsFirst = false } = {}) {
  writeEntry();
  unwritten = { url, replace, memo };
  if (paintsFirst) afterPaint(writeEntry);
  else writeEntry();
  announceRoute();
}

function writeEntry() {
  if (!unwritten) return;
  const { url, replace, memo, title } = unwritten;
  unwritten = undefined;
  try {
    history[replace ? "replaceState" : "pushState"](memo, "", url);
  } catch {
    // Safari rate-limits these calls, and a sandboxed frame forbids them.
    location.replace(url);
  }
  if (title) setTitle(title);
}

function setTitle(title) {
  if (unwritten) unwritten.title = title;
  else document.title = title;
}

/** A pasted error stays on the page while its cells are opened and closed. */
function change(changes, replace = false) {
  const url = href({ ...currentRoute(), ...changes });
  navigate(url, { replace, memo: { pasted: currentMemo()?.pasted } });
}

function announceRoute() {
  routeListeners.forEach((listener) => listener(currentRoute()));
}

function followLink(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const url = link.getAttribute("href");
  const isCell = new URLSearchParams(url.slice(1)).has("op");
  navigate(url, {
    replace: url === (currentFragment() || "#"),
    memo: isCell ? { pasted: currentMemo()?.pasted } : {},
  });
}

function watchRoute(listener) {
  routeListeners.push(listener);
  addEventListener("popstate", () => {
    unwritten = undefined;
    announceRoute();
  });
  document.addEventListener("click", followLink);
  announceRoute();
}
