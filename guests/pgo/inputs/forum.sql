CREATE TABLE members (id INTEGER PRIMARY KEY, name TEXT UNIQUE, country TEXT);
CREATE TABLE posts (id INTEGER PRIMARY KEY, author INTEGER, day INTEGER, score INTEGER, title TEXT);
CREATE INDEX by_author ON posts (author, day);
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1 / 8)
INSERT INTO members SELECT n, 'member' || (n * 7919 % 100003), substr('DEFRGBUSJPBR', n % 6 * 2 + 1, 2) FROM numbers;
WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?1)
INSERT INTO posts SELECT n, n * n % 65521 % (?1 / 8) + 1, n * 31 % 365, n * 17 % 101 - 20, 'On topic ' || (n % 211) FROM numbers;
SELECT country, count(*), max(score) FROM posts JOIN members ON author = members.id GROUP BY country;
SELECT name, (SELECT sum(score) FROM posts WHERE author = members.id AND day > 100) AS karma
  FROM members ORDER BY karma DESC, name LIMIT 5;
SELECT count(DISTINCT title) FROM posts WHERE author IN (SELECT id FROM members WHERE country = 'JP');
DELETE FROM posts WHERE score < 0;
SELECT day / 30, count(*), min(upper(title)) FROM posts GROUP BY 1 HAVING count(*) > 2;
