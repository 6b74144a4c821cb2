// Shows the view that the URL names.

const VIEWS = new Map([
  ["matrix", { setUp: setUpMatrix, show: showMatrix }],
  ["call", { setUp: setUpCall, show: showCall }],
  ["compare", { setUp: setUpCompare, show: showCompare, title: "Compare releases" }],
  ["findings", { setUp: setUpFindings, show: showFindings, title: "Findings" }],
  ["overview", { setUp: setUpOverview, show: showOverview, title: "Overview" }],
]);
const SITE_TITLE = document.title;
const shown = {};
// By view, how far it was scrolled, for a visitor who comes back to it as it was.
const scrolled = new Map();

function switchView(name, url) {
  if (shown.view) scrolled.set(shown.view, { url: shown.url, top: scrollY });
  for (const other of VIEWS.keys()) $(`#${other}`).hidden = other !== name;
  for (const tab of document.querySelectorAll("[data-view]")) {
    if (tab.dataset.view === name) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  fill($("#trouble"));
  const before = scrolled.get(name);
  if (shown.view) $(`#${name} h1`).focus({ preventScroll: true });
  if (shown.view) scrollTo(0, before?.url === url ? before.top : 0);
  shown.view = name;
  if (before?.url === url) shown.url = url;
  fitGrid();
}

function showRoute(route) {
  const name = route.call
    ? "call"
    : VIEWS.has(route.view) && route.view !== "call"
      ? route.view
      : "matrix";
  const view = VIEWS.get(name);
  // Opening or closing a cell leaves the view behind it as it is, with its scroll and its focus.
  const behind = { ...route, ...NO_CELL };
  const url = href({ ...behind, q: currentQuery(route) });
  if (!route.op) showCell(route);
  if (name !== shown.view) switchView(name, url);
  else if (name === "call" && route.call !== shown.call) scrollTo(0, 0);
  if (name === "matrix" && searchBox.value !== currentQuery(route))
    searchBox.value = currentQuery(route);
  if (url !== shown.url) view.show(behind);
  Object.assign(shown, { url, call: route.call });
  showPasted();
  if (route.op) showCell(route);
  setTitle(
    [route.op || route.call || route.q || view.title, SITE_TITLE]
      .filter((part) => part)
      .join(" · "),
  );
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("input[type=search]");
  if (event.key !== "/" || event.ctrlKey || event.metaKey || dialog.open || isTyping) return;
  event.preventDefault();
  if (shown.view !== "matrix") navigate("#");
  searchBox.focus();
  searchBox.select();
});

VIEWS.forEach((view) => view.setUp());
setUpCell();
watchRoute(showRoute);
