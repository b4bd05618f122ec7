#!/usr/bin/env python3
"""Times everyday vector queries in Warper, DuckDB and NumPy, and prints a Markdown table.

    python vector_queries.py WARPER FILE [--lists] [--on-disk]

FILE is a Parquet file with a column `vector`, or `generated` for 30,000 generated embeddings of
768 floats.
"""

import argparse
import re
import statistics
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa  # type: ignore[import-untyped]
import pyarrow.parquet as pq  # type: ignore[import-untyped]
from numpy.typing import NDArray

Vectors = NDArray[np.float32]

QUERY_ROWS = 100
DEDUPLICATED_ROWS = 4000
RUNS = 5

# `g` has all rows, `q` some random ones, and `s` the first.
QUERIES = {
    "`row_number`": "SELECT qid, gid FROM (SELECT q.id qid, g.id gid, row_number() OVER "
    "(PARTITION BY q.id ORDER BY {distance}(q.vector, g.vector)) r FROM q CROSS JOIN g) "
    "WHERE r <= 10",
    "`LATERAL`": "SELECT q.id, n.id FROM q, LATERAL "
    "(SELECT g.id FROM g ORDER BY {distance}(q.vector, g.vector) LIMIT 10) n",
    "`min`": "SELECT q.id, min({distance}(q.vector, g.vector)) FROM q JOIN g ON q.id <> g.id "
    "GROUP BY 1",
    "`NOT EXISTS`": "SELECT count(*) FROM s a WHERE NOT EXISTS "
    "(SELECT 1 FROM s b WHERE b.id < a.id AND {distance}(a.vector, b.vector) < {close})",
    "`LEFT JOIN`": "SELECT q.id, count(g.id) FROM q LEFT JOIN g "
    "ON {distance}(q.vector, g.vector) <= {near} GROUP BY 1",
    "With a key": "SELECT count(*) FROM q JOIN g ON q.cat % 2 = g.cat % 2 "
    "AND {distance}(q.vector, g.vector) <= {near}",
}


def read(file: str) -> NDArray[np.generic]:
    if file != "generated":
        column = pq.read_table(file)["vector"].combine_chunks()
        return np.asarray(column.flatten()).reshape(len(column), -1)
    random = np.random.default_rng(0)
    centres = random.normal(size=(200, 768))[random.integers(200, size=30_000)]
    points = centres + random.normal(size=centres.shape) * random.uniform(0.5, 1.5, (30_000, 1))
    return np.asarray(points / np.linalg.norm(points, axis=1, keepdims=True), dtype=np.float32)


def as_column(vectors: NDArray[np.generic], lists: bool) -> pa.Array:
    column = pa.FixedSizeListArray.from_arrays(pa.array(vectors.ravel()), vectors.shape[1])
    return column.cast(pa.list_(pa.float64())) if lists else column


def squared_distances(a: Vectors, b: Vectors) -> Vectors:
    squares = a @ b.T
    squares *= -2
    squares += np.einsum("ij,ij->i", a, a)[:, None]
    squares += np.einsum("ij,ij->i", b, b)
    return squares


def numpy_queries(
    g: Vectors,
    rows: NDArray[np.int64],
    cat: NDArray[np.int64],
    near: float,
    close: float,
) -> list[Callable[[], object]]:
    """In the order of `QUERIES`. They work in 32 bits, and so are not exact."""
    q, s = g[rows], g[:DEDUPLICATED_ROWS]

    def nearest() -> object:
        return np.argpartition(squared_distances(q, g), 10)[:, :10]

    def least() -> object:
        squares = squared_distances(q, g)
        squares[np.arange(len(q)), rows] = np.inf
        return squares.min(axis=1)

    return [
        nearest,
        nearest,
        least,
        lambda: (~np.tril(squared_distances(s, s) < close**2, -1).any(axis=1)).sum(),
        lambda: (squared_distances(q, g) <= near**2).sum(axis=1),
        lambda: ((squared_distances(q, g) <= near**2) & (cat[rows, None] % 2 == cat % 2)).sum(),
    ]


def median_seconds(run: Callable[[], object]) -> float:
    """Of `RUNS` runs, or of as many as start within half a second."""
    times: list[float] = []
    while len(times) < RUNS and sum(times) < 0.5:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def duckdb_ms(connection: duckdb.DuckDBPyConnection, sql: str, limit: float) -> str:
    def run() -> None:
        timer = threading.Timer(limit, connection.interrupt)
        timer.start()
        try:
            connection.execute(sql).fetchall()
        finally:
            timer.cancel()

    try:
        return f"{median_seconds(run) * 1e3:.0f}"
    except duckdb.InterruptException:
        return f"over {limit * 1e3:.0f}"


def warper_seconds(warper: str, folder: Path, queries: list[str], on_disk: bool) -> list[float]:
    """By the session's own clock, since `warper bench` would wait minutes for stock DataFusion."""
    clock = "SELECT concat('clock=', CAST(now() AS BIGINT)) AS time;\n"
    script = "".join(f"{clock}{sql};\n" for sql in queries for _ in range(RUNS)) + clock
    command = [warper, "sql", f"--data={folder}", "--format=csv", "--quiet"]
    command += [] if on_disk else ["--in-memory"]
    done = subprocess.run(command, input=script, stdout=subprocess.PIPE, text=True, check=True)
    nanoseconds = np.diff([int(time) for time in re.findall(r"clock=(\d+)", done.stdout)])
    return [float(median) / 1e9 for median in np.median(nanoseconds.reshape(-1, RUNS), axis=1)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("warper", help="the `warper` command")
    parser.add_argument("file")
    parser.add_argument("--lists", action="store_true", help="store lists of 64-bit floats")
    parser.add_argument("--on-disk", action="store_true", help="query the Parquet files")
    args = parser.parse_args()

    vectors, random = read(args.file), np.random.default_rng(1)
    floats = vectors.astype(np.float32)
    rows = np.sort(random.choice(len(vectors), QUERY_ROWS, replace=False))
    cat = random.integers(100, size=len(vectors))
    # `near` keeps 0.05% of the pairs, and `close` a fifth of the first rows' nearest neighbours.
    squares = squared_distances(floats[rows], floats)
    near = float(np.quantile(squares, 0.0005)) ** 0.5
    close = float(np.quantile(np.sort(squares[:, :DEDUPLICATED_ROWS])[:, 1], 0.2)) ** 0.5
    spelled = [partial(sql.format, near=near, close=close) for sql in QUERIES.values()]

    with tempfile.TemporaryDirectory() as name:
        folder, connection = Path(name), duckdb.connect()
        fixed = f"FLOAT[{vectors.shape[1]}]"
        for table, ids in [
            ("g", range(len(cat))),
            ("q", rows),
            ("s", range(DEDUPLICATED_ROWS)),
        ]:
            path, own = folder / f"{table}.parquet", np.asarray(ids)
            columns = {
                "id": own,
                "vector": as_column(vectors[own], args.lists),
                "cat": cat[own],
            }
            pq.write_table(pa.table(columns), path)
            connection.execute(
                f"CREATE {'VIEW' if args.on_disk else 'TABLE'} {table} AS SELECT id, cat, "
                f"vector::{'DOUBLE[]' if args.lists else fixed} AS vector FROM '{path}'"
            )
        queries = [spell(distance="array_distance") for spell in spelled]
        ours = warper_seconds(args.warper, folder, queries, args.on_disk)
        peers = numpy_queries(floats, rows, cat, near, close)
        print("| Query | Warper, ms | DuckDB | NumPy |\n| --- | --- | --- | --- |")
        for title, spell, seconds, peer in zip(QUERIES, spelled, ours, peers, strict=True):
            sql = spell(distance="list_distance" if args.lists else "array_distance")
            duck = duckdb_ms(connection, sql, max(0.5, 4.5 * seconds))
            numpy = "" if args.on_disk else f"{median_seconds(peer) * 1e3:.0f}"
            print(f"| {title} | {seconds * 1e3:.1f} | {duck} | {numpy} |")


if __name__ == "__main__":
    main()
