// What the matrix says around its columns of transforms: where they were tried, and where not.

const withCommas = (items) => items.flatMap((item, i) => [i > 0 && ", ", item]);

/** The matrix of the same search under transforms. Its defaults lead to a release that has them. */
function underHref(route, under = "all") {
  const { name, under: typed, ...others } = splitQuery(route.q ?? "");
  return href({ q: name, under, ...(newestUnder(under, others.key, others.dtype) && others) });
}

/** Follows the tally. Without it, a release that has no such columns would hide that others do. */
function transformsNote({ filters, shown }, route) {
  const { under, byRelease, build } = filters;
  if (!under && (!TRANSFORMED_BUILDS.length || shown.some((it) => it.column.transform)))
    return false;
  const tried = TRANSFORMED_BUILDS.filter((it) => triedIn(it).some(isTriedFor(under || "all")));
  const labels = tried.map((it) => it.label).join(", ");
  if (under) {
    const isEverywhere = tried.length === BUILDS.length;
    const text = ` Only ${labels} had ${under === "all" ? "transforms" : under} probed.`;
    return tried.length > 0 && !isEverywhere && el("span", { class: "note" }, text);
  }
  const link = el("a", { href: underHref(route) }, `see torch ${tried.at(-1).label}`);
  const where = byRelease || tried.includes(build) ? "are not shown here" : "were not probed here";
  const names = withCommas(TRIED_TRANSFORMS.slice(0, 4));
  const more = TRIED_TRANSFORMS.length > 4 && " and more";
  return el("span", { class: "note", id: "transforms-note" }, " Transforms (", names, more, `) ${where}: `, link, ".");
}

/** For a choice of release, key or dtype that has no result under the chosen transform. */
function notTriedNotice({ filters, places }, route) {
  const { under, byRelease, build, key } = filters;
  const has = (place) =>
    triedIn(place.build).some(isTriedFor(place.column.transform, key, place.column.dtype));
  if (!under || places.some(has)) return false;
  const what = under === "all" ? "No transform was probed" : `${under} was not probed`;
  const where = `${columnName(places[0]?.column ?? { key })}${byRelease ? "" : ` in torch ${build.label}`}`;
  const newest = newestUnder(under);
  if (!newest)
    return notice(`${what} in these results. A run tries it with `, el("code", {}, `--probe-under=${under}`), ".");
  const link = el("a", { href: underHref(route, under) }, `torch ${newest.label}`);
  return notice(`${what} on ${where}. See what was, in `, link, ".");
}

function standInNotice({ standIns, ops }) {
  const overloads = [...standIns.keys()];
  const calls = distinct([...standIns.values()].flat()).filter((op) => ops.includes(op));
  const names = (some) => withCommas(some.slice(0, 4).map((op) => el("code", {}, op.name)));
  return (
    calls.length > 0 &&
    notice(
      "No transform was tried directly on ",
      names(overloads),
      overloads.length > 4 && " and others",
      ". The rows of the Python calls that bind or reach an overload answer for it.",
    )
  );
}
