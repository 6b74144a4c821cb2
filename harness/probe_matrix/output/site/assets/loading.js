// Loads the files that files.py wrote. A single page has them inside. A site has them as scripts,
// which load from file:// too.

const loadedData = new Map();
const loadingData = new Map();

/** The content of a file, or nothing if it has yet to be loaded. */
function dataIn(name) {
  if (!loadedData.has(name) && document.getElementById(name)) loadedData.set(name, embedded(name));
  return loadedData.get(name);
}

async function loadData(name) {
  if (dataIn(name)) return dataIn(name);
  if (!loadingData.has(name)) {
    const stored = (data) => loadedData.set(name, data).get(name);
    loadingData.set(
      name,
      request(name)
        .then(inflated)
        .then(stored)
        .finally(() => loadingData.delete(name)),
    );
  }
  return loadingData.get(name);
}

function request(name) {
  return new Promise((resolve, reject) => {
    function settle() {
      script.remove();
      if (script.shard) return resolve(script.shard);
      const advice = "Check the connection, and reload: the site may have been rebuilt.";
      reject(Object.assign(new Error(`Could not load ${name}. ${advice}`), { isOfLoading: true }));
    }
    const script = el("script", { src: name, load: settle, error: settle });
    document.head.append(script);
  });
}

function inflated(base64) {
  const characters = atob(base64);
  const bytes = new Uint8Array(characters.length);
  for (let i = 0; i < bytes.length; i++) bytes[i] = characters.charCodeAt(i);
  return new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
  ).json();
}

const loadAll = (names) => Promise.all(names.map(loadData));

/** `runs` has, again and again, the place of a build and `width` values that hold from there on. */
function spread(runs, width, valueOf) {
  const values = [];
  for (let at = 0; at < runs.length; at += width + 1) {
    const value = valueOf(...runs.slice(at + 1, at + 1 + width));
    const end = runs[at + width + 1] ?? BUILDS.length;
    while (values.length < end) values.push(value);
  }
  return values;
}

/**
 * Calls `show` at once if the files are there. Otherwise `place` is dimmed until they are, or says
 * why they are not. A later call for `place` takes over.
 */
function whenLoaded(names, place, show) {
  const missing = names.filter((name) => !dataIn(name));
  const awaited = (place.awaited = missing.length ? loadAll(missing) : undefined);
  function settle(error) {
    if (place.awaited !== awaited) return;
    place.removeAttribute("aria-busy");
    place.hidden = Boolean(error);
    fill($("#trouble"), error && el("p", { class: "notice", role: "alert" }, error.message));
    if (!error) show();
  }
  if (!awaited) return settle();
  place.setAttribute("aria-busy", "true");
  awaited.then(() => settle(), settle);
}
