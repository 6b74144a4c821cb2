// What catalog.py wrote of the builds and the operators. A build is one step on the axis of releases.

const CATALOG = embedded("catalog");
const FILES = CATALOG.files;
const BUILDS = CATALOG.builds.map((build, index) => ({ ...build, index }));
const NEWEST = BUILDS.at(-1);
const RELEASES = distinct(BUILDS.map((build) => build.release));

const isPythonCall = (name) => name.startsWith("torch.") && !name.includes("::");
const baseName = (name) => name.split(isPythonCall(name) ? "(" : ".")[0];

const OPERATORS = CATALOG.ops.map((name, index) => {
  // A Python call has a module in place of the namespace, and a mode in place of the overload.
  const isCall = isPythonCall(name);
  const parts = isCall ? /^([^(]*)\.([^(]*)(?:\((.*?)\)?)?$/s : /^(?:(.*?)::)?([^.]*)(?:\.(.*))?$/s;
  const [, namespace = "", local, overload = ""] = parts.exec(name);
  const shard = FILES.shards[CATALOG.shard_of[index]];
  return { index, name, isCall, base: baseName(name), namespace, local, overload, shard };
});
const OPERATOR_NAMED = new Map(OPERATORS.map((op) => [op.name, op]));
const OVERLOADS_OF = groupBy(OPERATORS, (op) => op.base);
const OVERLOADS = OPERATORS.filter((op) => !op.isCall);

/** Such as "2 Python calls and 1 overload". */
function countSubjects(ops) {
  const calls = ops.filter((op) => op.isCall).length;
  const overloads = (!calls || calls < ops.length) && count(ops.length - calls, "overload");
  return [calls && count(calls, "Python call"), overloads].filter((it) => it).join(" and ");
}

/** Finds a build by label, release or release prefix, so that old links keep working. */
function buildNamed(text) {
  const minor = /^\d+\.\d+(?=\.\d+(?:\+.*)?$|$)/.exec(text)?.[0];
  return (
    BUILDS.find((build) => build.label === text) ??
    BUILDS.findLast((build) => build.release === text) ??
    BUILDS.findLast((build) => minor && build.release.startsWith(`${minor}.`))
  );
}

/** Such as "1.4–2.6, 2.9". */
function rangesOf(builds) {
  const runs = [];
  for (const build of builds) {
    if (runs.at(-1)?.at(-1).index === build.index - 1 && !build.gap.length) runs.at(-1).push(build);
    else runs.push([build]);
  }
  return runs.map((run) => distinct([run[0].label, run.at(-1).label]).join("–")).join(", ");
}

/** The builds in order, with a {gap} wherever releases between two of them were not probed. */
const TIMELINE = BUILDS.flatMap((build) => {
  const gap = distinct([build.gap[0], build.gap.at(-1)]).join("–");
  return gap ? [{ gap }, { build }] : [{ build }];
});

function operatorName(op) {
  const faint = (text) => text && el("span", { class: "faint" }, text);
  const before = op.name.slice(0, op.base.length - op.local.length);
  // On a phone a name wraps, and should do so between its words.
  const words = (op.local.match(/_*[^_]+_*|_+/g) ?? []).map((word) => [word, el("wbr")]);
  const after = op.name.slice(op.base.length);
  return el("code", { class: "op" }, faint(before), el("wbr"), words, faint(after));
}
