// Runs a file of SQL on an in-memory database, with SIZE as its parameter ?1.
// Usage: sqlite.wasm SCRIPT SIZE
#include <stdio.h>
#include <stdlib.h>

#include "sqlite3.h"

static char script[1 << 16];

static void print_rows(sqlite3_stmt *statement) {
  int columns = sqlite3_column_count(statement);
  while (sqlite3_step(statement) == SQLITE_ROW) {
    for (int i = 0; i < columns; i++) {
      const char *text = (const char *)sqlite3_column_text(statement, i);
      printf("%s%c", text ? text : "NULL", i + 1 < columns ? '|' : '\n');
    }
  }
}

int main(int argc, char **argv) {
  FILE *file = argc > 2 ? fopen(argv[1], "r") : NULL;
  sqlite3 *db = NULL;
  if (!file || sqlite3_open(":memory:", &db) != SQLITE_OK) {
    fputs("usage: sqlite.wasm SCRIPT SIZE\n", stderr);
    return 2;
  }
  script[fread(script, 1, sizeof script - 1, file)] = 0;
  fclose(file);

  for (const char *rest = script; *rest;) {
    sqlite3_stmt *statement = NULL;
    int status = sqlite3_prepare_v2(db, rest, -1, &statement, &rest);
    if (statement) {
      sqlite3_bind_int64(statement, 1, strtol(argv[2], NULL, 10));
      print_rows(statement);
      status = sqlite3_finalize(statement);
    }
    if (status != SQLITE_OK) {
      fprintf(stderr, "%s\n", sqlite3_errmsg(db));
      return 1;
    }
  }
  sqlite3_close(db);
  return 0;
}
