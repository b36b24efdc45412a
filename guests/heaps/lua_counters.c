// Runs a Lua script without closing the state, and prints what Lua's allocator has counted:
// objects and bytes allocated, objects and bytes in use, and bytes at the peak.
// Usage: heap-lua.wasm SCRIPT SIZE
#include <stdio.h>
#include <stdlib.h>

#include "lauxlib.h"
#include "lua.h"
#include "lualib.h"

static long long objects, bytes, live_objects, live_bytes, peak_bytes;

static void *counting_allocator(void *unused, void *block, size_t old_size, size_t size) {
  (void)unused;
  if (block) {
    live_objects--;
    live_bytes -= (long long)old_size;
  }
  if (size == 0) {
    free(block);
    return NULL;
  }
  objects++;
  live_objects++;
  bytes += (long long)size;
  live_bytes += (long long)size;
  peak_bytes = live_bytes > peak_bytes ? live_bytes : peak_bytes;
  return realloc(block, size);
}

int main(int argc, char **argv) {
  if (argc < 3) return 2;
  lua_State *lua = lua_newstate(counting_allocator, NULL);
  luaL_requiref(lua, LUA_GNAME, luaopen_base, 1);
  luaL_requiref(lua, LUA_TABLIBNAME, luaopen_table, 1);
  luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, 1);
  luaL_requiref(lua, LUA_MATHLIBNAME, luaopen_math, 1);
  if (luaL_loadfile(lua, argv[1]) != LUA_OK) return 1;
  lua_pushinteger(lua, strtol(argv[2], NULL, 10));
  lua_call(lua, 1, 0);
  // The collector keeps a count of its own.
  if (live_bytes != 1024LL * lua_gc(lua, LUA_GCCOUNT) + lua_gc(lua, LUA_GCCOUNTB)) return 3;
  printf("%lld %lld %lld %lld %lld\n", objects, bytes, live_objects, live_bytes, peak_bytes);
  return 0;
}
