CREATE TABLE orders (id INTEGER PRIMARY KEY, customer, item, price);
WITH RECURSIVE draws (n, state) AS (
  SELECT 1, 1 UNION ALL SELECT n + 1, state * 48271 % 2147483647 FROM draws WHERE n < ?1
)
INSERT INTO orders SELECT n, state % (?1 / 10), 'item-' || (state % 997), state % 4096 / 100.0 FROM draws;
CREATE INDEX by_customer ON orders (customer);
SELECT item, count(*), round(sum(price)) FROM orders GROUP BY item ORDER BY 3 DESC, 1 LIMIT 3;
SELECT count(*) FROM orders a JOIN orders b USING (customer) WHERE a.price < b.price;
UPDATE orders SET price = price * 1.1 WHERE item LIKE '%7%';
SELECT round(avg(price), 2) FROM orders;
