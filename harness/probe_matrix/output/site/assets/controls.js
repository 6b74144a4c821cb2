// Form controls that mirror the URL. Each is made once and then updated, so it keeps the focus.

/** `options` are [value, label] pairs. The value `usual` is left out of the URL. */
function selectControl(name, label, adjusted = (choice) => choice) {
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

/** A box for names and globs, which the URL follows as one types. */
function textControl(name, label, placeholder) {
  const id = `control-${name}`;
  function input() {
    const url = href({ ...currentRoute(), [name]: box.value });
    navigate(url, { replace: Boolean(currentMemo().typed), memo: { typed: true } });
  }
  const box = el("input", {
    id,
    name,
    type: "search",
    placeholder,
    autocomplete: "off",
    spellcheck: "false",
    input,
  });
  const node = el("div", { class: "control" }, el("label", { for: id }, label), box);
  return { node, update: (value) => box.value === value || (box.value = value) };
}

/** The operators that a list of names and globs means, as `diff --op` takes them. */
function operatorsNamed(text) {
  const found = (name) => {
    const { meant, near = [] } = searchFor(name);
    return meant.length ? meant : near;
  };
  return new Set(text.split(",").flatMap(found));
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
const withAll = (values) => [["", "All"], ...asOptions(values)];
const showControls = (place, controls) =>
  fill(
    place,
    controls.map((control) => control.node),
  );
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
