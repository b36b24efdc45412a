// Gets the counts out of modules from `wasmheat instrument` and `wasmheat pgo instrument`, in a page,
// a worker or Node. It needs nothing beyond the WebAssembly API.

const DUMP = "wasmheat_dump";
const COMPANION = "wasmheat_companion";
const PGO_READER = "__wasmheat_pgo_read";
const { Instance, Module } = WebAssembly;
/** @type {WeakSet<typeof WebAssembly>} */
const watched = new WeakSet();

/** @typedef {{module: WebAssembly.Module, instance: WebAssembly.Instance}} Found */

/**
 * The instances with probes that have been made since `watch` was called. They stay in memory for as
 * long as they are listed here.
 *
 * @type {Found[]}
 */
const instances = [];
/** @type {((found: Found) => void)[]} */
const listeners = [];

/**
 * Lists each instance with probes that this thread makes from now on. Call it before the code that
 * loads the module.
 *
 * @param {(found: Found) => void} [listener] Is told of each.
 * @param {typeof WebAssembly} [api] That of another realm, such as a frame.
 */
function watch(listener, api = WebAssembly) {
  if (listener) listeners.push(listener);
  if (watched.has(api)) return;
  watched.add(api);
  api.Instance = new Proxy(api.Instance, {
    construct: (target, parameters, newTarget) => adopt(parameters[0], Reflect.construct(target, parameters, newTarget)),
  });
  for (const name of /** @type {const} */ (["instantiate", "instantiateStreaming"])) {
    if (!api[name]) continue;
    /** @type {ProxyHandler<any>} */
    const handler = {
      async apply(target, self, parameters) {
        /** @type {Found | WebAssembly.Instance} */
        const result = await Reflect.apply(target, self, parameters);
        if (!("instance" in result)) return adopt(parameters[0], result);
        adopt(result.module, result.instance);
        return result;
      },
    };
    api[name] = new Proxy(api[name], handler);
  }
}

/**
 * @param {WebAssembly.Module} module
 * @param {WebAssembly.Instance} instance
 */
function adopt(module, instance) {
  // Without multi-memory, heap probes keep their memory in a second module, which the first carries.
  const table = /** @type {WebAssembly.Table | undefined} */ (instance.exports[COMPANION]);
  if (table) {
    const companion = new Instance(new Module(Module.customSections(module, COMPANION)[0]));
    Object.values(companion.exports).forEach((entry, index) => table.set(index, entry));
  }
  if (DUMP in instance.exports || PGO_READER in instance.exports) {
    const found = { module, instance };
    instances.push(found);
    for (const listener of listeners) listener(found);
  }
  return instance;
}

/**
 * All that an instance has counted so far, as the file that `wasmheat resolve` takes. With no
 * instance, it has the dumps of all that are listed.
 *
 * @param {WebAssembly.Instance} [instance]
 * @returns {Uint8Array<ArrayBuffer>}
 */
function dump(instance) {
  const chosen = instance ? [instance] : instances.map((found) => found.instance).filter(({ exports }) => DUMP in exports);
  if (chosen.length === 0 || !(DUMP in chosen[0].exports)) {
    throw new Error("no instance is from `wasmheat instrument`, or `watch` was called too late");
  }
  let words = new BigInt64Array(1024);
  let length = 0;
  for (const { exports } of chosen) {
    const read = /** @type {(position: number) => bigint} */ (exports[DUMP]);
    for (let position = 0; (words[length] = read(position)); position++) {
      if (++length === words.length) {
        const full = words;
        words = new BigInt64Array(2 * length);
        words.set(full);
      }
    }
  }
  return new Uint8Array(words.buffer, 0, 8 * length);
}

/**
 * Has the browser save the dumps of all listed instances.
 *
 * @param {string} [name]
 */
function download(name = "wasmheat.dump") {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(new Blob([dump()]));
  link.download = name;
  link.click();
  // The browser reads the blob some time after the click.
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

/**
 * Sends the dumps of all listed instances as the body of a POST request.
 *
 * @param {string | URL} url
 * @returns {Promise<void>}
 */
async function post(url) {
  const response = await fetch(url, { method: "POST", body: new Blob([dump()], { type: "application/octet-stream" }) });
  if (!response.ok) throw new Error(`${url} has answered the dump with status ${response.status}`);
}

/**
 * The profile of an instance of a module from `wasmheat pgo instrument --strategy counters`,
 * as the JSON that `wasmheat pgo optimize` takes. It needs nothing beyond the WebAssembly API.
 *
 * @param {WebAssembly.Module} module
 * @param {WebAssembly.Instance} instance
 * @returns {string}
 */
function extractProfile(module, instance) {
  const [section] = Module.customSections(module, "wasmheat.pgo");
  /** @type {{strategy: string, module: string, slots: number, sites: number[], functions: number[][]}} */
  const layout = section && JSON.parse(new TextDecoder().decode(section));
  if (layout?.strategy !== "counters") {
    throw new Error("the module is not from `wasmheat pgo instrument --strategy counters`");
  }
  const read = /** @type {(index: number) => bigint} */ (instance.exports.__wasmheat_pgo_read);
  let index = 0;
  const next = () => Number(read(index++));

  const sites = layout.sites.map((site) => {
    const callees = Array.from({ length: layout.slots }, () => [next(), next()]).filter(([, count]) => count);
    const total = callees.reduce((sum, [, count]) => sum + count, next());
    next(); // The site's last counter only serves to hand out its slots.
    return total ? [[site, { total_call_count: total, callee_to_count: Object.fromEntries(callees) }]] : [];
  });
  const functions = layout.functions.map((offsets, position) => {
    const counts = offsets.map((offset) => [offset, next()]);
    return counts[0][1] ? [[position, Object.fromEntries(counts)]] : [];
  });
  return JSON.stringify({
    module: layout.module,
    call_sites: Object.fromEntries(sites.flat()),
    functions: Object.fromEntries(functions.flat()),
  });
}

export { download, dump, extractProfile, instances, post, watch };
