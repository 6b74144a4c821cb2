// Loads the marks of the releases before the newest, once a view needs them.

const hasEarlier = () => Boolean(BUILDS[0].rows);
const addEarlier = (part) => hasEarlier() || addMarks(part, BUILDS.length - 2);
const loadEarlier = async () => hasEarlier() || addEarlier(await loadShard(CATALOG.earlier));

// A single page has them inline.
if (typeof CATALOG.earlier !== "string") addEarlier(CATALOG.earlier);

const needsEarlier = (route) =>
  ["view", "op", "by", "release", "changed", "under"].some((name) => route[name]) ||
  splitQuery(route.q ?? "").under ||
  currentMemo()?.pasted;

/** Calls `then` at once if they are there. Otherwise the page says that it waits, or why it failed. */
function withEarlier(then) {
  if (hasEarlier()) return then();
  const status = fill($("#loading"), note("Loading the earlier releases…"));
  fillLater(status, loadEarlier().then(then).then(() => false));
}
