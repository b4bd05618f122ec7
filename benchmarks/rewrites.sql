-- One query for each rewrite, on which it pays. The tables are those of `warper generate tpch`.

-- name: windows, first rows
SELECT sum(o_totalprice) FROM (
  SELECT o_totalprice, row_number() OVER (PARTITION BY o_clerk ORDER BY o_orderdate DESC, o_orderkey) AS r FROM orders
) WHERE r <= 2;

-- name: windows, by batches
SELECT sum(gap) FROM (
  SELECT o_orderkey - lag(o_orderkey) OVER (PARTITION BY o_custkey ORDER BY o_orderkey) AS gap FROM orders
);

-- name: range_join, or
SELECT count(*) FROM supplier JOIN customer ON s_suppkey = c_custkey OR s_phone = c_phone WHERE c_mktsegment = 'BUILDING';

-- name: range_join, key and range
SELECT count(*) FROM supplier JOIN customer
  ON s_nationkey = c_nationkey AND c_acctbal BETWEEN s_acctbal AND s_acctbal + 5;

-- name: range_join, as of
SELECT sum(s_suppkey) FROM (
  SELECT s_suppkey, row_number() OVER (PARTITION BY c_custkey ORDER BY s_acctbal DESC, s_suppkey) AS r
  FROM customer JOIN supplier ON s_nationkey = c_nationkey AND s_acctbal <= c_acctbal
  WHERE c_mktsegment = 'BUILDING'
) WHERE r = 1;

-- name: outer_join_order, chain
SELECT sum(l_quantity) FROM lineitem
  LEFT JOIN orders ON l_orderkey = o_orderkey
  LEFT JOIN customer ON o_custkey = c_custkey
  LEFT JOIN nation ON c_nationkey = n_nationkey
WHERE n_name = 'PERU';

-- name: key_filters, window
SELECT max(r) FROM part JOIN (
  SELECT l_partkey, rank() OVER (PARTITION BY l_partkey ORDER BY l_shipdate) AS r FROM lineitem
) ON l_partkey = p_partkey WHERE p_size = 7 AND p_container = 'SM BOX';

-- name: key_filters, bound
SELECT count(*) FROM orders JOIN lineitem ON o_custkey = l_partkey AND l_orderkey > o_orderkey WHERE o_orderkey > 5800000;

-- name: key_filters, wide top-k
SELECT * FROM orders ORDER BY o_totalprice DESC, o_orderkey LIMIT 5;

-- name: early_grouping, distinct
SELECT sum(a), sum(b) FROM (
  SELECT count(DISTINCT ps_supplycost) AS a, count(DISTINCT ps_comment) AS b FROM partsupp GROUP BY ps_partkey
);

-- name: early_grouping, rollup
SELECT l_returnflag, l_linestatus, l_shipmode, sum(l_quantity) FROM lineitem GROUP BY ROLLUP (l_returnflag, l_linestatus, l_shipmode);

-- name: shared_subplans, scans
SELECT (SELECT sum(l_extendedprice) FROM lineitem WHERE l_shipmode = 'AIR') AS air,
  (SELECT sum(l_extendedprice) FROM lineitem WHERE l_shipmode = 'RAIL') AS rail,
  (SELECT avg(l_extendedprice) FROM lineitem WHERE l_shipmode = 'SHIP') AS ship,
  (SELECT max(l_extendedprice) FROM lineitem WHERE l_shipmode = 'MAIL') AS mail;

-- name: batch_top_k, list key
SELECT ps_partkey, ps_suppkey FROM partsupp ORDER BY [ps_availqty, ps_partkey, ps_suppkey] LIMIT 100;
