// Fills an in-memory database and queries it. Usage: sqlite.wasm ROWS
#include <stdio.h>
#include <stdlib.h>

#include "sqlite3.h"

static int print_row(void *unused, int count, char **values, char **names) {
  (void)unused;
  (void)names;
  for (int i = 0; i < count; i++) {
    printf("%s%c", values[i] ? values[i] : "NULL", i + 1 < count ? '|' : '\n');
  }
  return 0;
}

static void execute(sqlite3 *db, const char *sql) {
  char *error = NULL;
  if (sqlite3_exec(db, sql, print_row, NULL, &error) != SQLITE_OK) {
    fprintf(stderr, "%s\n", error);
    exit(1);
  }
}

static void insert_orders(sqlite3 *db, long rows) {
  sqlite3_stmt *insert = NULL;
  sqlite3_prepare_v2(db, "INSERT INTO orders VALUES (?1, ?2, 'item-' || ?3, ?4)", -1, &insert, NULL);
  unsigned state = 1;
  for (long row = 0; row < rows; row++) {
    state = state * 1664525U + 1013904223U;
    sqlite3_bind_int64(insert, 1, row);
    sqlite3_bind_int64(insert, 2, (state >> 8) % (rows / 10 + 1));
    sqlite3_bind_int64(insert, 3, (state >> 12) % 997);
    sqlite3_bind_double(insert, 4, (state >> 20) / 100.0);
    sqlite3_step(insert);
    sqlite3_reset(insert);
  }
  sqlite3_finalize(insert);
}

int main(int argc, char **argv) {
  sqlite3 *db = NULL;
  if (sqlite3_open(":memory:", &db) != SQLITE_OK) {
    return 1;
  }
  execute(db, "CREATE TABLE orders (id INTEGER PRIMARY KEY, customer, item, price); BEGIN");
  insert_orders(db, argc > 1 ? strtol(argv[1], NULL, 10) : 100000);
  execute(db,
          "COMMIT; CREATE INDEX by_customer ON orders (customer);"
          "SELECT item, count(*), round(sum(price)) FROM orders"
          "  GROUP BY item ORDER BY 3 DESC, 1 LIMIT 3;"
          "SELECT count(*) FROM orders a JOIN orders b USING (customer) WHERE a.price < b.price;"
          "UPDATE orders SET price = price * 1.1 WHERE item LIKE '%7%';"
          "SELECT round(avg(price), 2) FROM orders");
  sqlite3_close(db);
  return 0;
}
