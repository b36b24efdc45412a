/**
 * The profile of an instance of a module from `wasmheat pgo instrument --strategy counters`,
 * as the JSON that `wasmheat pgo optimize` takes. It needs nothing beyond the WebAssembly API.
 *
 * @param {WebAssembly.Module} module
 * @param {WebAssembly.Instance} instance
 * @returns {string}
 */
export function extractProfile(module, instance) {
  const [section] = WebAssembly.Module.customSections(module, "wasmheat.pgo");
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
