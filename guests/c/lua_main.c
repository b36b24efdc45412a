// Runs a Lua script's result with a size. Usage: lua.wasm SCRIPT SIZE
#include <stdio.h>
#include <stdlib.h>

#include "lauxlib.h"
#include "lua.h"
#include "lualib.h"

int main(int argc, char **argv) {
  if (argc < 3) {
    fputs("usage: lua.wasm SCRIPT SIZE\n", stderr);
    return 2;
  }
  lua_State *lua = luaL_newstate();
  // The other libraries need system calls that WASI lacks.
  luaL_requiref(lua, LUA_GNAME, luaopen_base, 1);
  luaL_requiref(lua, LUA_TABLIBNAME, luaopen_table, 1);
  luaL_requiref(lua, LUA_STRLIBNAME, luaopen_string, 1);
  luaL_requiref(lua, LUA_MATHLIBNAME, luaopen_math, 1);
  if (luaL_loadfile(lua, argv[1]) != LUA_OK) {
    fprintf(stderr, "%s\n", lua_tostring(lua, -1));
    return 1;
  }
  lua_pushinteger(lua, strtol(argv[2], NULL, 10));
  lua_call(lua, 1, 0);
  lua_close(lua);
  return 0;
}
