// How a cell was found, and what can be compared across methods, as in lookup/method.py.

const BY_DTYPE = ["dry-run", "listed"];

function methodOf({ evidence, status, kernel }) {
  if (evidence === "executed" || evidence === "dry-run") return evidence;
  const isListed = kernel === "tested" || (evidence === "declared" && status === "refused");
  return isListed ? "listed" : "derived";
}

const knowDifferently = (one, other) =>
  one !== other && (BY_DTYPE.includes(one) || BY_DTYPE.includes(other));
const differInKnowledge = (one, other) => knowDifferently(methodOf(one), methodOf(other));

const isAccepted = (cell) => cell.status === "registered" && cell.evidence === "dry-run";
const isPromising = (cell) => isAccepted(cell) || cell.kernel === "tested";
const failsInItself = (cell) => !cell.failed_op || cell.failed_op === cell.op;

const isInferred = (cell) =>
  cell.status === "no-kernel" &&
  (cell.evidence === "inferred" || (cell.evidence === "declared" && !failsInItself(cell)));

function lacksKernel(cell) {
  if (cell.status !== "no-kernel" || isInferred(cell)) return false;
  return failsInItself(cell) && (!cell.failed_key || cell.failed_key === cell.key);
}

const isUndecidedDryRun = (cell) => cell.evidence === "dry-run" && cell.status === "inconclusive";
const failedWithoutVerdict = (cell) =>
  isUndecidedDryRun(cell) && Boolean(cell.exception || cell.fault);

function hasKernel(cell) {
  if (cell.evidence === "dry-run")
    return cell.kernel === "own" || (isUndecidedDryRun(cell) && !failedWithoutVerdict(cell));
  if (cell.status === "registered") return cell.kernel !== "composite";
  return cell.status === "ok";
}

// The same for views that have only a cell's letter.

function methodOfMark(letter) {
  if ("yYxXzQCT".includes(letter)) return "dry-run";
  return "eE".includes(letter) ? "listed" : "other";
}

/** Whether two marks show a change in PyTorch, and not only in how much is known of it. */
function marksDiffer(one, other) {
  if (!knowDifferently(methodOfMark(one), methodOfMark(other))) return one !== other;
  // "D" may be for an operator that this one calls, but the lists leave such a cell as it is.
  const isLost = (had, has) => "ofgdvye".includes(had) && "KDx".includes(has);
  return one === "a" || other === "a" || isLost(one, other) || isLost(other, one);
}

/** The dtypes that a dry run accepts, or PyTorch's tests list, on a key in one build. */
function promisingDtypes(op, key, build) {
  const markWith = (dtype) => markAt(op, placeOf({ key, dtype, engine: "" }, build));
  return dtypesOn(key).filter((dtype) => "yYe".includes(markWith(dtype)));
}
