// A cell's history: a strip of releases, and the same as ranges in words.

function ranges(op, column, doubts) {
  const runs = [];
  const spokenAt = (place) =>
    column.transform ? transformMarkAt(op, place).words : appearanceAt(op, place, doubts).spoken;
  for (const { build, gap } of TIMELINE) {
    const spoken = build ? spokenAt(placeOf(column, build)) : MARKS.get(NOT_PROBED).spoken;
    const names = build ? [build.label] : gap.split("–");
    if (runs.at(-1)?.spoken === spoken) runs.at(-1).names.push(...names);
    else runs.push({ spoken, names });
  }
  const span = (names) => distinct([names[0], names.at(-1)]).join("–");
  const range = ({ spoken, names }) => el("span", {}, el("b", {}, span(names)), ` ${spoken}`);
  return runs.map((run) => [range(run), " "]);
}

/** Without this, a release that was never tried would look as if it had mended a refusal. */
function unevenNote(op, column) {
  const letters = historyOf(op, column);
  const isUneven =
    letters.some((it) => methodOfMark(it) !== "other") && letters.some((it) => "gdvu".includes(it));
  return (
    isUneven &&
    note(
      "Only some of these releases were tried by dtype. One that is registered, declared, resolved or unknown may behave as they do.",
    )
  );
}

function strip(op, { column, build: shown }) {
  const route = currentRoute();
  const doubts = doubtsOf(op, column);
  const steps = TIMELINE.map(({ build, gap }) => {
    const mark = build ? cellLink(op, placeOf(column, build), route, doubts) : gapMark();
    if (build === shown) mark.setAttribute("aria-current", "true");
    return el("li", {}, mark, el("small", { "aria-hidden": build && "true" }, build?.label ?? gap));
  });
  return [
    el("ol", { class: "strip" }, steps),
    el("p", { class: "note", id: "ranges" }, ranges(op, column, doubts)),
    !column.transform && unevenNote(op, column),
    steps.some((step) => $("[data-grade=unknown]", step)) &&
      note(
        "Releases with a question mark were not checked for the fault, so they may have it too.",
      ),
  ];
}
