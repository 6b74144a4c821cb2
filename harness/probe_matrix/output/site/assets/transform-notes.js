// What the matrix says around its columns of transforms: where they were tried, and where not.

const withCommas = (items) => items.flatMap((item, i) => [i > 0 && ", ", item]);

/** The matrix of the same search under transforms. Its defaults lead to a release that has them. */
function underHref(route, under, release = "") {
  const { name, under: typed, ...others } = splitQuery(route.q ?? "");
  const kept = newestUnder(under, others.key, others.dtype) && others;
  return href({ q: name, under, release, ...kept });
}

/** Links to the other keys and dtypes with which the build tried what the columns show. */
function otherColumnsRemark({ under, build }, column, route) {
  const tried = triedIn(build).filter(isTriedFor(under || "all"));
  const others = tried.filter((it) => it.key !== column.key || it.dtype !== column.dtype);
  const link = ([name, [{ key, dtype }]]) => {
    const state = { q: splitQuery(route.q ?? "").name, release: route.release, key, dtype };
    return el("a", { href: href({ ...state, under: under || "all" }) }, name);
  };
  const nameOf = ({ key, dtype }) => (key === column.key ? dtype : `${key}/${dtype}`);
  const links = [...groupBy(others, nameOf)].map(link);
  return links.length > 0 && [" Transforms were also tried with ", withCommas(links), "."];
}

function transformsRemark({ filters, shown }, route) {
  const { under, byRelease, build } = filters;
  const tried = TRANSFORMED_BUILDS.filter((it) => triedIn(it).some(isTriedFor(under || "all")));
  if (!tried.length) return false;
  const column = shown.find((place) => place.column.transform)?.column;
  const others = column && !byRelease && otherColumnsRemark(filters, column, route);
  if (under) {
    const labels = tried.map((it) => it.label).join(", ");
    return [tried.length < BUILDS.length && ` Probed only in ${labels}.`, others];
  }
  // The last columns of a dense table are out of sight.
  if (column && shown.length <= 12) return others;
  const names = TRIED_TRANSFORMS.filter((it) => ["compile", "export", "onnx"].includes(it));
  const subject = ` Under ${(names.length ? names : TRIED_TRANSFORMS).join(", ")}: `;
  const isHere = !byRelease && tried.includes(build);
  const url = underHref(route, "all", isHere ? route.release : "");
  const link = el("a", { href: url }, isHere ? "see the results" : `see ${tried.at(-1).label}`);
  return [subject, !isHere && !byRelease && "not probed here, ", link, "."];
}

/** Follows the tally. Without it, a table that has no such columns would hide that others do. */
function transformsNote(selection, route) {
  const remark = transformsRemark(selection, route);
  return remark && el("span", { class: "note", id: "transforms-note" }, remark);
}

/** For a choice of release, key or dtype that has no result under the chosen transform. */
function notTriedNotice({ filters, places }, route) {
  const { under, byRelease, build, key } = filters;
  const has = (place) =>
    triedIn(place.build).some(isTriedFor(place.column.transform, key, place.column.dtype));
  if (!under || places.some(has)) return false;
  const what = under === "all" ? "No transform was probed" : `${under} was not probed`;
  const release = byRelease ? "" : ` in torch ${build.label}`;
  const where = columnName(places[0]?.column ?? { key }) + release;
  const newest = newestUnder(under);
  const option = el("code", {}, `--probe-under=${under}`);
  if (!newest) return notice(`${what} in these results. A run tries it with `, option, ".");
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
