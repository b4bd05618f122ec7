CREATE TABLE users AS SELECT value AS id, value % 500 AS city FROM range(1000);
CREATE TABLE posts AS SELECT value % 1000 AS author, value AS words FROM range(300000);
CREATE TABLE votes AS SELECT value * 7 % 1000 AS voter, value AS weight FROM range(300000);

SELECT sum(words * weight)
FROM posts JOIN votes ON author = voter JOIN users ON id = author
WHERE city = 7
