// Prints what a script's `main(size)` returns. Usage: quickjs.wasm SCRIPT SIZE
#include <stdio.h>
#include <stdlib.h>

#include "quickjs.h"

static char source[1 << 16];

int main(int argc, char **argv) {
  FILE *script = argc > 2 ? fopen(argv[1], "r") : NULL;
  if (!script) {
    fputs("usage: quickjs.wasm SCRIPT SIZE\n", stderr);
    return 2;
  }
  size_t length = fread(source, 1, sizeof source - 1, script);
  fclose(script);

  JSContext *context = JS_NewContext(JS_NewRuntime());
  JSValue result = JS_Eval(context, source, length, argv[1], JS_EVAL_TYPE_GLOBAL);
  if (!JS_IsException(result)) {
    JSValue entry = JS_GetPropertyStr(context, JS_GetGlobalObject(context), "main");
    JSValue size = JS_NewInt32(context, strtol(argv[2], NULL, 10));
    result = JS_Call(context, entry, JS_UNDEFINED, 1, &size);
  }
  int failed = JS_IsException(result);
  puts(JS_ToCString(context, failed ? JS_GetException(context) : result));
  return failed;
}
