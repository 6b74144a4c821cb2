// Form controls that mirror the URL. Each is made once and then updated, so it keeps the focus.

/** `options` are [value, label] pairs. The value `usual` is left out of the URL. */
function selectControl(name, label) {
  let usualValue = "";
  const id = `control-${(selectControl.made = (selectControl.made ?? 0) + 1)}`;
  const select = el("select", {
    id,
    name,
    change: () => change(adjusted({ [name]: select.value === usualValue ? "" : select.value })),
  });
  const node = el("div", { class: "control" }, el("label", { for: id }, label), select);
  function update(options, value, usual = "") {
    const listed = JSON.stringify(options);
    if (select.listed !== listed)
      fill(
        select,
        options.map(([it, text]) => el("option", { value: it }, text)),
      );
    select.listed = listed;
    select.value = value;
    usualValue = usual;
    node.hidden = options.length === 0;
  }
  return { node, update };
}

/** A choice replaces what it contradicts: a word in the search box, or a dtype that a key lacks. */
function adjusted(choice) {
  const route = currentRoute();
  const { name, ...typed } = splitQuery(route.q ?? "");
  const changes = { ...typed, q: name, ...choice };
  // Checks and transforms each have outcomes of their own.
  const isSwitch = "under" in choice && Boolean(choice.under) !== Boolean(typed.under ?? route.under);
  if (isSwitch) Object.assign(changes, { check: "", outcome: "" });
  if (choice.by && (changes.under ?? route.under) === "all") changes.under = TRIED_TRANSFORMS[0];
  const dtype = changes.dtype ?? route.dtype;
  const isLost =
    choice.key && CATALOG.dtypes.includes(dtype) && !dtypesOn(choice.key).includes(dtype);
  return isLost ? { ...changes, dtype: "" } : changes;
}

function checkControl(name, label) {
  const box = el("input", {
    type: "checkbox",
    name,
    change: () => change({ [name]: box.checked ? "1" : "" }),
  });
  const node = el("label", { class: "check" }, box, label);
  function update(checked, hidden) {
    box.checked = checked;
    node.hidden = hidden;
  }
  return { node, update };
}

const asOptions = (values) => values.map((value) => [value, value]);
const RELEASE_OPTIONS = asOptions(BUILDS.map((build) => build.label).reverse());

/** The URL's value if it is in `allowed`. Any other value is reported as ignored. */
function chooser(route, ignored) {
  const ignore = (name) => route[name] && ignored.push(`${name} “${route[name]}”`);
  return {
    one(name, allowed, usual) {
      if (allowed.includes(route[name])) return route[name];
      ignore(name);
      return usual;
    },
    build(name, usual) {
      const build = route[name] && buildNamed(route[name]);
      if (!build) ignore(name);
      return build || usual;
    },
  };
}

const ignoredNotice = (ignored) =>
  ignored.length > 0 &&
  notice(`This link asks for ${ignored.join(" and ")}, which this view does not have.`);
