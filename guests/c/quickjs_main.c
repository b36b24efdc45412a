// Prints what a script's `main(size, mode)` returns. Usage: quickjs.wasm SCRIPT SIZE [MODE]
//
// The exports `engine_*` make it the library of a module that has the script, as Javy's plugin is.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "quickjs.h"

static char source[1 << 16];

static JSValue print(JSContext *context, JSValueConst self, int count, JSValueConst *arguments) {
  const char *text = JS_ToCString(context, arguments[0]);
  puts(text);
  fflush(stdout);
  JS_FreeCString(context, text);
  return JS_UNDEFINED;
}

// The engine's own count of the blocks that are in use.
static JSValue blocks(JSContext *context, JSValueConst self, int count, JSValueConst *arguments) {
  JSMemoryUsage usage;
  JS_ComputeMemoryUsage(JS_GetRuntime(context), &usage);
  return JS_NewInt64(context, usage.malloc_count);
}

// Runs the source of a file after a round trip through bytecode.
static JSValue load(JSContext *context, JSValueConst self, int count, JSValueConst *arguments) {
  const char *text = JS_ToCString(context, arguments[0]), *file = JS_ToCString(context, arguments[1]);
  JSValue code = JS_Eval(context, text, strlen(text), file, JS_EVAL_FLAG_COMPILE_ONLY);
  size_t length;
  uint8_t *bytes = JS_WriteObject(context, &length, code, JS_WRITE_OBJ_BYTECODE);
  JS_FreeValue(context, code);
  JS_FreeCString(context, text);
  JS_FreeCString(context, file);
  code = JS_ReadObject(context, bytes, length, JS_READ_OBJ_BYTECODE);
  js_free(context, bytes);
  return JS_EvalFunction(context, code);
}

static void define(JSContext *context, const char *name, JSCFunction *function) {
  JS_SetPropertyStr(context, JS_GetGlobalObject(context), name, JS_NewCFunction(context, function, name, 2));
}

// In a component, WASI's adapter would otherwise take pages that Debian's malloc takes too.
__attribute__((export_name("cabi_realloc"))) void *resize(void *block, size_t old, size_t alignment, size_t size) {
  return realloc(block, size);
}

__attribute__((export_name("engine_buffer"))) char *buffer(void) { return source; }

__attribute__((export_name("engine_run"))) int run(const char *file, int size, const char *mode) {
  JSContext *context = JS_NewContext(JS_NewRuntime()), *other;
  define(context, "print", print);
  define(context, "blocks", blocks);
  define(context, "load", load);
  JSValue result = JS_Eval(context, source, strlen(source), file, JS_EVAL_TYPE_GLOBAL);
  if (!JS_IsException(result)) {
    JSValue entry = JS_GetPropertyStr(context, JS_GetGlobalObject(context), "main");
    JSValue arguments[] = {JS_NewInt32(context, size), JS_NewString(context, mode)};
    result = JS_Call(context, entry, JS_UNDEFINED, 2, arguments);
  }
  int failed = JS_IsException(result);
  while (!failed && JS_ExecutePendingJob(JS_GetRuntime(context), &other) > 0) {
  }
  puts(JS_ToCString(context, failed ? JS_GetException(context) : result));
  return failed;
}

int main(int argc, char **argv) {
  FILE *script = argc > 2 ? fopen(argv[1], "r") : NULL;
  if (!script) {
    fputs("usage: quickjs.wasm SCRIPT SIZE [MODE]\n", stderr);
    return 2;
  }
  fread(source, 1, sizeof source - 1, script);
  fclose(script);
  return run(argv[1], strtol(argv[2], NULL, 10), argc > 3 ? argv[3] : "");
}
