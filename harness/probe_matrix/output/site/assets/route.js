// The state of the page is the fragment of its URL, so that every view can be linked to. What a
// visitor has pasted or typed is in the memo, which stays with the entry of the browser's history:
// {pasted, text}, and `isGuess` while the release is one that a pasted error has chosen.

const NO_CELL = { op: "", on: "", in: "", transform: "" };
const routeListeners = [];
// The entry of the history that the page shows already, if the browser has not been told of it.
let unwritten;

const currentFragment = () => unwritten?.url ?? location.hash;
const currentMemo = () => unwritten?.memo ?? history.state ?? {};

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
const cellHref = (op, place) => href(cellState(op, place));
const callHref = (op, build) => href({ call: op.name, release: build !== NEWEST && build?.label });

/** With `paintsFirst`, the address and the title follow the next frame, which they would delay. */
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

/** A pasted error and a typed text stay on the page while filters change and cells are opened. */
function change(changes, { choosesRelease = "release" in changes } = {}) {
  const { pasted, text, isGuess } = currentMemo();
  const memo = {
    pasted,
    text: "q" in changes ? undefined : text,
    isGuess: isGuess && !choosesRelease,
  };
  const url = href({ ...currentRoute(), ...changes });
  navigate(url, { replace: url === currentFragment() && memo.isGuess === isGuess, memo });
}

function announceRoute() {
  routeListeners.forEach((listener) => listener(currentRoute()));
}

/** A cell opens above whatever is chosen now, which may be newer than the link. */
function followLink(event) {
  const link = event.target.closest("a[href^='#']");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const url = link.getAttribute("href");
  const state = Object.fromEntries(new URLSearchParams(url.slice(1)));
  if (!state.op) return navigate(url, { replace: url === (currentFragment() || "#") });
  const { op, on, transform } = state;
  const label = link.closest("[data-follows-release]") ? chosenBuild().label : state.in;
  change({ op, on, in: label, transform }, { choosesRelease: Boolean(link.closest(".strip")) });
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
