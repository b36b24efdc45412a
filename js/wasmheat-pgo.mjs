// The part of `wasmheat.mjs` that is for the optimizer.
export { extractProfile } from "./wasmheat.mjs";
