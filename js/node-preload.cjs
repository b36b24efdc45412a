// Node loads this before each process and worker of a program that `wasmheat record` runs. It gives
// wasm modules their probes as they are compiled, and leaves what was recorded in its own folder:
//
//   HASH.wasm, HASH.path    a module, and the file that it came from
//   HASH.refused            why a module runs without probes
//   PID-THREAD.open         a thread has counts that are not written yet
//   PID-THREAD-N.result     a dump, a profile for the optimizer, or a .cpuprofile
//   PID-THREAD-N.busy       for a .cpuprofile, the most microseconds that its thread has had on a CPU
//   PID.crowded             some instances were read before their thread ended
//   PID.unsampled           a process without an inspector has compiled wasm
//   PID.listens             the program handles signals by itself
"use strict";

const { spawnSync } = require("node:child_process");
const { createHash } = require("node:crypto");
const fs = require("node:fs");
const path = require("node:path");
const process = require("node:process");
const { fileURLToPath } = require("node:url");
const vm = require("node:vm");
const threads = require("node:worker_threads");

const { BroadcastChannel, Worker, isMainThread, threadId } = threads;

// The permission model forbids the files, the inspector and the child processes that recording needs.
if (Reflect.has(process, "permission")) {
  console.error(`warning: wasmheat cannot record process ${process.pid} under Node's permission model; run it without --permission`);
  // @ts-expect-error: CommonJS allows it.
  return;
}

/** @type {typeof import("./wasmheat.mjs")} */
const wasmheat = require(path.join(__dirname, "wasmheat.cjs"));
/**
 * `instrument` is a command line that lacks only its files. `only` lists the modules that it is for.
 *
 * @type {{event: string, instrument: string[], only: string[], microseconds: number}}
 */
const settings = require(path.join(__dirname, "settings.json"));

/** How long a worker gets to answer before it is ended, and how long it then gets to write. */
const PATIENCE_MS = { answer: 1000, write: 60_000 };
/**
 * Each instance takes gigabytes of address space, so a program that makes thousands relies on their
 * being collected. A thread keeps only its first and its latest ones.
 */
const KEPT_INSTANCES = { first: 100, all: 1000 };
const SIGNALS = /** @type {const} */ (["SIGINT", "SIGTERM", "SIGHUP"]);
/** `(module (memory 0) (memory 0))` */
const TWO_MEMORIES = Uint8Array.of(0, 97, 115, 109, 1, 0, 0, 0, 5, 5, 2, 0, 0, 0, 0);

const inFolder = (/** @type {string} */ name) => path.join(__dirname, name);
const ofThread = (/** @type {number} */ thread, /** @type {string} */ ending) => inFolder(`${process.pid}-${thread}${ending}`);

/** The files of the code that has called, innermost first. Under `--frozen-intrinsics` there are none. */
function callers() {
  if (Object.isFrozen(Error)) return [];
  const { prepareStackTrace, stackTraceLimit } = Error;
  Error.prepareStackTrace = (_, sites) => sites.map((site) => site.getFileName() ?? "");
  Error.stackTraceLimit = 20;
  const files = /** @type {string[]} */ (/** @type {unknown} */ (new Error().stack));
  Object.assign(Error, { prepareStackTrace, stackTraceLimit });
  return files.filter((file) => file && path.dirname(file) !== __dirname);
}

/**
 * A file with these bytes: an argument, or a .wasm file beside a caller or in the working directory.
 *
 * @param {Buffer} bytes
 * @param {string[]} callerFiles
 */
function fileOf(bytes, callerFiles) {
  const files = callerFiles.map((file) => (file.startsWith("file:") ? fileURLToPath(file) : file));
  const folders = new Set([...files.filter(path.isAbsolute).map(path.dirname), "."]);
  const wasmIn = (/** @type {string} */ folder) =>
    (attempt(() => fs.readdirSync(folder)) ?? []).filter((name) => name.endsWith(".wasm")).map((name) => path.join(folder, name));
  // A package may ship the same bytes twice, and its glue is named after the copy that it loads.
  const namesakes = files.map((file) => file.replace(/\.[cm]?js$/, ".wasm"));
  return [...process.argv.slice(2), ...namesakes, ...[...folders].flatMap(wasmIn)].find((file) => holds(file, bytes));
}

/**
 * @param {string} file
 * @param {Buffer} bytes
 */
function holds(file, bytes) {
  return attempt(() => fs.statSync(file).size === bytes.length && bytes.equals(fs.readFileSync(file)));
}

/**
 * @template T
 * @param {() => T} action
 */
function attempt(action) {
  try {
    return action();
  } catch {
    return undefined;
  }
}

/**
 * What to compile in place of `source`.
 *
 * @param {unknown} source
 * @param {string[]} callerFiles
 */
function prepare(source, callerFiles) {
  const view = ArrayBuffer.isView(source) ? source : attempt(() => new DataView(/** @type {ArrayBuffer} */ (source)));
  // Node has modules of its own, such as the parser behind `fetch`.
  if (!view || callerFiles[0]?.startsWith("node:internal/deps/")) return source;
  const bytes = Buffer.from(view.buffer, view.byteOffset, view.byteLength);
  if (settings.only.length > 0 && !settings.only.some((file) => holds(file, bytes))) return source;

  const stem = inFolder(createHash("sha256").update(bytes).digest("hex").slice(0, 16));
  const [original, probed, refusal] = [".wasm", ".probed", ".refused"].map((ending) => stem + ending);
  const file = fileOf(bytes, callerFiles);
  if (file) fs.writeFileSync(`${stem}.path`, path.resolve(file));
  if (!fs.existsSync(original)) writeWhole(original, bytes);
  if (!hasSampler) fs.writeFileSync(inFolder(`${process.pid}.unsampled`), "");
  if (settings.event === "cpu" || fs.existsSync(refusal)) return source;
  if (!fs.existsSync(probed)) {
    const [program, ...words] = settings.instrument;
    if (!WebAssembly.validate(TWO_MEMORIES)) words.push("--storage", "globals");
    const { status, stderr, error } = spawnSync(program, [...words, "-o", probed, "--", file ?? original], { stdio: ["ignore", "ignore", "pipe"] });
    if (status !== 0) {
      fs.writeFileSync(refusal, error?.message ?? stderr);
      return source;
    }
  }
  return fs.readFileSync(probed);
}

/**
 * Another thread sees all of the file, or none.
 *
 * @param {string} file
 * @param {string | Uint8Array} content
 */
function writeWhole(file, content) {
  fs.writeFileSync(ofThread(threadId, ".writing"), content);
  fs.renameSync(ofThread(threadId, ".writing"), file);
}

/** @param {typeof WebAssembly} api */
function intercept(api) {
  if (settings.event !== "cpu") wasmheat.watch(undefined, api);
  /** @type {(parameters: any[]) => any[]} */
  const prepared = (parameters) => parameters.map((value, at) => (at === 0 ? prepare(value, callers()) : value));
  api.Module = new Proxy(api.Module, {
    construct: (target, parameters, newTarget) => Reflect.construct(target, prepared(parameters), newTarget),
  });
  /** @type {ProxyHandler<any>} */
  const ofBytes = { apply: (target, self, parameters) => Reflect.apply(target, self, prepared(parameters)) };
  /** @type {ProxyHandler<any>} */
  const ofResponse = {
    async apply(target, self, [source, ...rest]) {
      const callerFiles = callers();
      let response = await source;
      if (response instanceof Response && response.ok && !response.bodyUsed) {
        response = new Response(/** @type {BufferSource} */ (prepare(await response.arrayBuffer(), callerFiles)), response);
      }
      return Reflect.apply(target, self, [response, ...rest]);
    },
  };
  for (const name of /** @type {const} */ (["compile", "instantiate"])) {
    api[name] = new Proxy(api[name], ofBytes);
    api[`${name}Streaming`] &&= new Proxy(api[`${name}Streaming`], ofResponse);
  }
}

/** Each context of `vm`, such as those of Jest, has a WebAssembly of its own. */
function interceptContexts() {
  const { runInContext } = vm.Script.prototype;
  const [script, known] = [new vm.Script("globalThis.WebAssembly"), new WeakSet([WebAssembly])];
  const enter = (/** @type {vm.Context} */ context) => {
    const api = attempt(() => runInContext.call(script, context));
    if (api && !known.has(api) && known.add(api)) attempt(() => intercept(api));
    return context;
  };
  vm.createContext = new Proxy(vm.createContext, { apply: (...call) => enter(Reflect.apply(...call)) });
  vm.Script.prototype.runInContext = new Proxy(runInContext, {
    apply: (target, self, [context, ...rest]) => Reflect.apply(target, self, [enter(context), ...rest]),
  });
}

/** How many results were written before the thread ended. */
let earlyResults = 0;
let hasSampler = true;

/** Starts to record. Returns a function that gives the results. */
function start() {
  const open = () => fs.writeFileSync(ofThread(threadId, ".open"), "");
  if (settings.event !== "cpu") {
    const resultOf = (/** @type {import("./wasmheat.mjs").Found} */ { module, instance }) =>
      settings.event === "pgo" ? wasmheat.extractProfile(module, instance) : wasmheat.dump(instance);
    wasmheat.watch(() => attempt(() => {
      open();
      if (wasmheat.instances.length <= KEPT_INSTANCES.all) return;
      const [oldest] = wasmheat.instances.splice(KEPT_INSTANCES.first, 1);
      if (earlyResults === 0) fs.writeFileSync(inFolder(`${process.pid}.crowded`), "");
      writeWhole(ofThread(threadId, `-early-${earlyResults++}.result`), resultOf(oldest));
    }));
    return () => wasmheat.instances.map(resultOf);
  }
  // A session with the same thread answers at once.
  const session = attempt(() => {
    const connected = new (require("node:inspector").Session)();
    connected.connect();
    return connected;
  });
  // The runner of `node --test` has no inspector. Its tests run in other processes.
  if (!session) {
    hasSampler = false;
    return () => [];
  }
  const before = cpuMicroseconds();
  session.post("Profiler.enable");
  session.post("Profiler.setSamplingInterval", { interval: settings.microseconds });
  session.post("Profiler.start");
  open();
  return () => {
    /** @type {string[]} */
    const results = [];
    session.post("Profiler.stop", (error, answer) => error || results.push(JSON.stringify(answer.profile)));
    writeWhole(ofThread(threadId, "-0.busy"), String(cpuMicroseconds() - before));
    return results;
  };
}

/** That of this thread. An older Node only tells that of the whole process, which is no less. */
function cpuMicroseconds() {
  const { user, system } = (Reflect.get(process, "threadCpuUsage") ?? process.cpuUsage)();
  return user + system;
}

/** @type {Set<import("node:worker_threads").Worker>} */
const workers = new Set();
const channel = new BroadcastChannel(__dirname);

/**
 * A worker that is ended from outside runs no more code, so it is asked for its results first. One
 * that is busy cannot answer, and its file says that it is open for good.
 *
 * @param {import("node:worker_threads").Worker[]} ending
 */
function collectFrom(ending) {
  const ids = ending.map((worker) => worker.threadId).filter((thread) => thread > 0);
  const exists = (/** @type {string} */ ending) => (/** @type {number} */ thread) => fs.existsSync(ofThread(thread, ending));
  if (!ids.some(exists(".open"))) return;
  channel.postMessage(ids);
  const started = Date.now();
  const patience = () => (ids.some(exists(".finishing")) ? PATIENCE_MS.write : PATIENCE_MS.answer);
  while (ids.some(exists(".open")) && Date.now() - started < patience()) {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 2);
  }
}

function finish() {
  const [open, finishing] = [".open", ".finishing"].map((ending) => ofThread(threadId, ending));
  // The folder is gone if the program has outlived the recording.
  attempt(() => {
    fs.writeFileSync(finishing, "");
    if (fs.existsSync(open)) writeResults();
    collectFrom([...workers]);
    fs.rmSync(open, { force: true });
  });
  attempt(() => fs.rmSync(finishing));
}

/** Without a handler, a signal would end the process before anything is written. */
function handleSignals() {
  for (const signal of SIGNALS) {
    process.on(signal, function own() {
      // A program's own handler may count the listeners, to tell whether the process is to end.
      process.off(signal, own);
      if (process.listenerCount(signal) > 0) {
        // It may also send the signal again, and nothing would run after that.
        if (settings.event !== "cpu") attempt(writeResults);
        setImmediate(() => process.prependListener(signal, own));
        return;
      }
      finish();
      process.kill(process.pid, signal);
    });
  }
  process.on("newListener", (event) => {
    if (SIGNALS.some((signal) => signal === event)) attempt(() => fs.writeFileSync(inFolder(`${process.pid}.listens`), ""));
  });
}

function writeResults() {
  results().forEach((result, at) => writeWhole(ofThread(threadId, `-${at}.result`), result));
}

/** The program's own handlers of `exit` may still run wasm, or may not return. */
function finishAfterExitHandlers() {
  process.emit = new Proxy(process.emit, {
    apply(target, self, parameters) {
      try {
        return Reflect.apply(target, self, parameters);
      } finally {
        if (parameters[0] === "exit") finish();
      }
    },
  });
  const exits = /** @type {{reallyExit: () => never}} */ (/** @type {unknown} */ (process));
  exits.reallyExit = new Proxy(exits.reallyExit, { apply: (...call) => (finish(), Reflect.apply(...call)) });
}

intercept(WebAssembly);
interceptContexts();
const results = start();
channel.onmessage = (/** @type {any} */ { data }) => data.includes(threadId) && finish();
channel.unref();
finishAfterExitHandlers();
process.on("worker", (worker) => {
  workers.add(worker);
  worker.once("exit", () => workers.delete(worker));
});
Worker.prototype.terminate = new Proxy(Worker.prototype.terminate, {
  apply(target, self, parameters) {
    collectFrom([self]);
    return Reflect.apply(target, self, parameters);
  },
});
// A worker takes its options from its own environment.
const { NODE_OPTIONS } = process.env;
threads.Worker = new Proxy(Worker, {
  construct(target, [file, options], newTarget) {
    const env = typeof options?.env === "object" ? { env: { NODE_OPTIONS, ...options.env } } : {};
    return Reflect.construct(target, [file, { ...options, ...env }], newTarget);
  },
});
if (isMainThread) handleSignals();
