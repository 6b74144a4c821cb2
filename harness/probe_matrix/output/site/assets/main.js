// Shows the view that the URL names.

const VIEWS = new Map([
  ["matrix", { show: showMatrix, title: "" }],
  ["compare", { show: showCompare, title: "Compare releases" }],
  ["overview", { show: showOverview, title: "Overview" }],
]);
const SITE_TITLE = document.title;
const shown = {};

function switchView(name) {
  for (const other of VIEWS.keys()) {
    $(`#${other}`).hidden = other !== name;
    const tab = $(`[data-view=${other}]`);
    if (other === name) tab.setAttribute("aria-current", "page");
    else tab.removeAttribute("aria-current");
  }
  if (shown.view) $(`#${name} h1`).focus({ preventScroll: true });
  if (shown.view) scrollTo(0, 0);
  shown.view = name;
}

function showRoute(route) {
  if (needsEarlier(route) && !hasEarlier()) return withEarlier(announceRoute);
  const name = VIEWS.has(route.view) ? route.view : "matrix";
  const view = VIEWS.get(name);
  // Opening or closing a cell leaves the view behind it as it is, with its scroll and its focus.
  const behind = { ...route, ...NO_CELL };
  if (!route.op) showCell(route);
  if (name !== shown.view) switchView(name);
  if (searchBox.value !== (route.q ?? "")) searchBox.value = route.q ?? "";
  if (href(behind) !== shown.url) view.show(behind);
  shown.url = href(behind);
  showPasted();
  if (route.op) showCell(route);
  setTitle([route.op || route.q || view.title, SITE_TITLE].filter((part) => part).join(" · "));
}

document.addEventListener("keydown", (event) => {
  if (
    event.key !== "/" ||
    event.ctrlKey ||
    event.metaKey ||
    dialog.open ||
    event.target === searchBox
  )
    return;
  event.preventDefault();
  if (shown.view !== "matrix") navigate("#");
  searchBox.focus();
  searchBox.select();
});

setUpMatrix();
setUpCell();
setUpCompare();
setUpOverview();
watchRoute(showRoute);
