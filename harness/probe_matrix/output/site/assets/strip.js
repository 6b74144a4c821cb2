// A cell's history: as ranges of releases, and as a strip with a mark for each.

/** [{look, label, last}]: the runs of releases whose looks have the same `wordsOf`. */
function rangesIn(op, column, wordsOf) {
  const runs = [];
  for (const { build, gap } of TIMELINE) {
    const look = build ? lookAt(op, placeOf(column, build)) : NOT_PROBED;
    const names = build ? [build.label] : gap.split("–");
    if (!runs.length || wordsOf(runs.at(-1).look) !== wordsOf(look)) runs.push({ names: [] });
    const run = runs.at(-1);
    Object.assign(run, { look, last: build ?? run.last, names: [...run.names, ...names] });
  }
  return runs.map((run) => ({
    ...run,
    label: distinct([run.names[0], run.names.at(-1)]).join("–"),
  }));
}

/** Without this, a release that was never tried would look as if it had mended a refusal. */
function unevenNote(looks) {
  const hasAny = (...statuses) => looks.some((look) => statuses.includes(look.status));
  const isUneven =
    hasAny("accepted", "tested", "refused", "ok") && hasAny("registered", "resolved", "unknown");
  return (
    isUneven &&
    note(
      "Only some of these releases were tried by dtype. One that is registered, resolved or unknown may behave as they do.",
    )
  );
}

function strip(op, { column, build: shown }) {
  const steps = TIMELINE.map(({ build, gap }) => {
    const mark = build ? cellLink(op, placeOf(column, build)) : gapMark();
    if (build === shown) mark.setAttribute("aria-current", "true");
    return el("li", {}, mark, el("small", { "aria-hidden": build && "true" }, build?.label ?? gap));
  });
  const range = ({ look, label }) => [el("span", {}, el("b", {}, label), ` ${look.says}`), " "];
  return [
    el("ol", { class: "strip" }, steps),
    el("p", { class: "note", id: "ranges" }, rangesIn(op, column, (look) => look.says).map(range)),
    unevenNote(historyOf(op, column).looks),
  ];
}
