// A pasted error leads to its cell. Its text stays in the browser, and out of the URL.

const KERNELS = new Map(CATALOG.kernels);
const MAX_PASTED = 20;
const LONGEST_NAME = 200;

function operatorOfError({ op, kernel, function: called }) {
  // "No such operator" and the oldest wordings leave the overload out.
  if (op) return OPERATOR_NAMED.get(op) ?? overloadsOf(op.replace(/[*?[]/g, ""))[0];
  if (!called) return OPERATOR_NAMED.get(KERNELS.get(kernel)?.[0]);
  const name = called.toLowerCase().replace(/^torch\./, "").replaceAll(".", "_");
  return overloadsOf(`aten::${name}`)[0] ?? overloadsOf(`quantized::${name}`)[0];
}

/** Whether a cell could show such an error. One about a setting or a tensor's state has none. */
const isRecorded = (error) =>
  isOfKind(error, "checked") ? Boolean(checkOfError(error)) : !isOfKind(error, "unrecorded");

function columnOfError(error) {
  const isAboutDtype = error.kind === "dtype";
  const onAnyDevice = checkOfError(error) || (isAboutDtype && error.function);
  const key =
    error.key ??
    KERNELS.get(error.kernel)?.[1] ??
    (error.kind === "no-operator" ? CATALOG.keys[0].name : onAnyDevice && "CPU");
  if (!KEYS.has(key)) return undefined;
  const dtype = error.dtype ?? explainerData().dtype_families[error.feature]?.[1];
  if (isAboutDtype && !dtypesOn(key).includes(dtype)) return undefined;
  return columnsFor([key], dtype ?? usualDtype(key), "default")[0];
}

/**
 * {op, place, known, fails}: in the release that the error names, else the last that fails, else the
 * newest. `fails` says whether that cell shows a failure.
 */
function cellOfError(error) {
  const op = isRecorded(error) && operatorOfError(error);
  const column = op && columnOfError(error);
  if (!column) return undefined;
  const states = statesOf(error, op, column);
  const known = error.release ? buildNamed(error.release) : undefined;
  const probed = historyOf(op, column).findLastIndex((letter) => letter !== NOT_PROBED);
  if (probed < 0) return undefined;
  const isBroken = (state) => brokenStates(error).includes(state);
  const build = known ?? BUILDS[states.findLastIndex(isBroken)] ?? BUILDS[probed];
  return { op, place: placeOf(column, build), known, fails: isBroken(states[build.index]) };
}

/** Shows the error in a text. Returns false if it has none and is short enough to search for. */
function landOnError(text) {
  const pasted = explainer().findErrors(text);
  if (!pasted.length && text.length <= LONGEST_NAME && !text.trim().includes("\n")) return false;
  withEarlier(() => showErrors(pasted));
  return true;
}

function showErrors(pasted) {
  const cell = pasted.length === 1 && cellOfError(pasted[0]);
  const op = pasted.length === 1 && isRecorded(pasted[0]) && operatorOfError(pasted[0]);
  // A cell that works would seem to contradict the error, so it is not opened.
  const state = cell?.fails ? { release: cell.place.build.label, ...cellState(cell.op, cell.place) } : {};
  navigate(href({ q: op?.name, ...state }), { memo: { pasted } });
}

/** The route, without the cell and the release that a pasted error has selected. */
function routeBeforePaste() {
  const route = { ...currentRoute(), ...NO_CELL };
  const selected = (error) => cellOfError(error)?.place.build.label === route.release;
  return hasEarlier() && currentMemo()?.pasted?.some(selected) ? { ...route, release: "" } : route;
}

/** The error, as raised by the release that the visitor has chosen since pasting it. */
function inChosenRelease(error) {
  const route = currentRoute();
  const chosen = buildNamed(route.in ?? route.release ?? "");
  const cell = cellOfError(error);
  const isChosen = chosen && !(cell?.fails && chosen === cell.place.build);
  return isChosen ? { ...error, release: chosen.release } : error;
}

/** The pasted error that leads to this cell's row and column, if there is one. */
function pastedErrorAt(op, column) {
  return currentMemo()?.pasted?.find((error) => {
    const cell = cellOfError(error);
    return cell?.op === op && columnName(cell.place.column) === columnName(column);
  });
}

async function adviceOnPasted(pasted) {
  const error = inChosenRelease(pasted);
  const cell = cellOfError(error);
  const transformed = await transformedAdvice(error);
  if (!cell) return adviceOn(error, {}, transformed?.upgrade ?? "Unknown: these results do not show this failure.", transformed);
  const facts = await recordedFacts(error, cell.op, cell.place, cell.known);
  // Suggest an upgrade only if the user's release is older than the one with the fix.
  if (isAllocation(cell.op) || (error.release && !isBefore(error.release, facts.runs_from)))
    facts.runs_from = "";
  const { column } = cell.place;
  const isAssumed = error.device_assumed || (!error.key && error.kind !== "no-operator");
  const scope = isAssumed ? ` The error names no device, so this answer is for ${column.key}.` : "";
  // The checks cover more releases than the transforms do, so their answer comes first.
  const isAnswered = facts.runs_from || statesOf(error, cell.op, column).at(-1) === "fails";
  const upgrade = transformed && !isAnswered ? transformed.upgrade : upgradeAdvice(error, cell.op, column, facts) + scope;
  return adviceOn(error, facts, upgrade, transformed);
}

function isBefore(release, other) {
  const [a, b] = [release, other].map((text) => text.split(".").map((part) => parseInt(part, 10)));
  return a[0] < b[0] || (a[0] === b[0] && a[1] < b[1]);
}

function pastedCard(error, open) {
  const cell = cellOfError(error);
  const code = (text) => el("code", {}, text);
  const subject = error.op ?? error.function ?? error.kernel;
  const named = [
    subject ? code(subject) : "An unnamed operator",
    error.key && [" on ", code(error.key)],
    error.device_assumed && " (the error names no device, so the CPU is assumed)",
    error.dtype && [" with ", code(error.dtype)],
  ];
  const { headline } = explainer().advise(error).causes[0];
  const title = [headline ?? named, error.count > 1 && `, ${error.count} times`];
  const content = () => [
    cell
      ? el(
          "p",
          {},
          el("a", { href: cellHref(cell.op, cell.place) }, "Open its cell"),
          " for its history and a script.",
        )
      : !headline && note(
          "These results have no cell for it, so the advice rests on the text of the error alone.",
        ),
    fillLater(el("div", { class: "advice" }), adviceOnPasted(error)),
  ];
  return lazyDetails(el("span", {}, title), content, open || !cell?.fails);
}

const shownPasted = {};

function showPasted() {
  const errors = currentMemo()?.pasted;
  const [text, { release }] = [JSON.stringify(errors), currentRoute()];
  const isNew = text !== shownPasted.text;
  if (!isNew && release === shownPasted.release) return;
  Object.assign(shownPasted, { text, release });
  if (!errors) return fill($("#pasted"));
  const title =
    errors.length === 1
      ? "Your error"
      : `${errors.length || "No"} dispatch errors in what you pasted`;
  const heading = el("h2", { tabindex: "-1" }, title);
  const dismiss = button("Dismiss", () => navigate(href(routeBeforePaste())));
  const cards = errors
    .slice(0, MAX_PASTED)
    .map((error, i) => pastedCard(error, i === 0 && (errors.length > 1 || !isNew)));
  const remarks = [
    !errors.length &&
      note(
        "This page knows the errors that say that PyTorch does not support an operator, dtype, layout, device or derivative, and those of torch.compile, the exporters and vmap.",
      ),
    errors.length > MAX_PASTED &&
      note(
        `These are the first ${MAX_PASTED}. `,
        el("code", {}, "probe-matrix explain"),
        " lists them all.",
      ),
  ];
  fill(
    $("#pasted"),
    el("div", { class: "card" }, el("div", { class: "toolbar" }, heading, dismiss), cards, remarks),
  );
  if (isNew && !currentRoute().op) heading.focus();
}
