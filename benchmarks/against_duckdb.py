#!/usr/bin/env python3
"""Times queries on stock DataFusion, Warper and DuckDB, over the same Parquet tables.

Prints each query's median seconds as CSV, planning included, and then the totals. Fails if a
result is not stock's, or if Warper takes over 1.15 times stock's time plus 3 ms on some query.
"""

import argparse
import csv
import os
import re
import statistics
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import duckdb

MAX_SLOWDOWN = 1.15
SPARE_SECONDS = 0.003
# As in `warper bench`, a query that has run this long is not run again.
ENOUGH_SECONDS = 2.0

SQL_TOKEN = re.compile(r"""--[^\n]*|/\*.*?\*/|'[^']*'|"[^"]*"|.""", re.DOTALL)
OWN_SETTING = re.compile(r"set\s+(datafusion|warper)\.", re.IGNORECASE)
INSERT = re.compile(r"insert\s", re.IGNORECASE)

# Seconds for each query's number, or None where it failed or timed out.
Times = dict[int, float | None]


class Options(argparse.Namespace):
    data: Path
    queries: Path
    warper: str
    threads: int
    timeout: float
    runs: int
    in_memory: bool
    cache: str | None
    without: list[str]


@dataclass(frozen=True)
class Statement:
    name: str
    sql: str


@dataclass(frozen=True)
class Bench:
    stock: Times
    warper: Times
    differing: list[int]


def parse_options() -> Options:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("data", type=Path, help="a folder whose Parquet files and folders are the tables")
    add("queries", type=Path, help="a file of SQL, or a folder of .sql files")
    add("--warper", default="warper", help="the command (default: warper)")
    add("--threads", type=int, default=2, help="for each engine (default: 2)")
    add("--timeout", type=float, default=10, help="seconds for a run (default: 10)")
    add("--runs", type=int, default=5, help="the most runs of a query (default: 5)")
    add("--in-memory", action="store_true", help="load the tables first, in every engine")
    add("--cache", metavar="SIZE", help="the size of Warper's cache of columns, such as 2G")
    add(
        "--without",
        action="append",
        default=[],
        metavar="NAME",
        help="add a column for Warper with warper.NAME = false; may be repeated",
    )
    options = parser.parse_args(namespace=Options())
    if not tables_in(options.data):
        parser.error(f"{options.data} holds no Parquet file")
    return options


def tables_in(data: Path) -> dict[str, list[str]]:
    """Each table's files. A folder may have partitions, in folders named like `day=2024-06-01`."""
    tables = {file.stem: [str(file)] for file in data.glob("*.parquet") if file.is_file()}
    for folder in filter(Path.is_dir, data.glob("*")):
        if files := sorted(map(str, folder.rglob("*.parquet"))):
            tables[folder.stem] = files
    return tables


def split_statements(script: str) -> Iterator[str]:
    tokens: list[str] = []
    for token in [*SQL_TOKEN.findall(script), ";"]:
        if token != ";":
            tokens.append(" " if token.startswith(("--", "/*")) else token)
            continue
        if sql := "".join(tokens).strip():
            yield sql
        tokens = []


def natural_order(path: Path) -> list[str | int]:
    parts = re.split(r"(\d+)", path.name)
    return [int(part) if part.isdigit() else part for part in parts]


def read_statements(path: Path) -> dict[int, Statement]:
    """The statements, numbered as `warper bench` numbers them."""
    files = sorted(path.glob("*.sql"), key=natural_order) if path.is_dir() else [path]
    statements: list[Statement] = []
    for file in files:
        parts = list(split_statements(file.read_text(encoding="utf-8-sig")))
        for number, sql in enumerate(parts, 1):
            name = file.stem if len(parts) == 1 else f"{file.stem}.{number}"
            statements.append(Statement(name, sql))
    return dict(enumerate(statements, 1))


def run_bench(options: Options, *settings: str) -> Bench:
    command = [options.warper, "bench", f"--data={options.data}", f"--file={options.queries}"]
    command += [f"--partitions={options.threads}", f"--timeout={options.timeout}"]
    command += [f"--runs={options.runs}", *(f"--set={setting}" for setting in settings)]
    command += ["--in-memory"] if options.in_memory else []
    command += [f"--cache={options.cache}"] if options.cache else []
    threads = {"TOKIO_WORKER_THREADS": str(options.threads)}
    try:
        done = subprocess.run(
            command, env=os.environ | threads, stdout=subprocess.PIPE, text=True, check=False
        )
    except OSError as error:
        sys.exit(f"cannot run {options.warper}: {error.strerror}; name it with --warper")
    rows = {int(row["query"]): row for row in csv.DictReader(done.stdout.splitlines())}
    # `bench` times an INSERT's query alone, while each run on DuckDB would write its rows again.
    statements = read_statements(options.queries) if rows else {}
    rows = {query: row for query, row in rows.items() if not INSERT.match(statements[query].sql)}
    differing = [query for query, row in rows.items() if row["same"] == "false"]
    if done.returncode != 0 and not differing:
        sys.exit("warper bench failed")

    def times(column: str) -> Times:
        return {query: float(row[column]) if row[column] else None for query, row in rows.items()}

    return Bench(times("stock_s"), times("warper_s"), differing)


def open_duckdb(options: Options) -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"threads": options.threads})
    # DataFusion keeps the footers of Parquet files too.
    connection.execute("SET parquet_metadata_cache = true")
    for name, files in tables_in(options.data).items():
        table = connection.read_parquet(files, hive_partitioning=True)
        if options.in_memory:
            table.create('"' + name.replace('"', '""') + '"')
        else:
            table.create_view(name)
    return connection


def time_on_duckdb(
    connection: duckdb.DuckDBPyConnection, sql: str, options: Options
) -> float | None:
    runs: list[float] = []
    while len(runs) < options.runs and sum(runs) < ENOUGH_SECONDS:
        alarm = threading.Timer(options.timeout, connection.interrupt)
        alarm.start()
        started = time.perf_counter()
        try:
            connection.sql(sql).to_arrow_table()
        except (duckdb.Error, OSError):
            # An interruption can reach Arrow's reader, which reports it as an OSError.
            if time.perf_counter() - started < options.timeout * 0.99:
                raise
            return None
        finally:
            alarm.cancel()
        runs.append(time.perf_counter() - started)
    return statistics.median(runs)


def run_duckdb(options: Options, statements: dict[int, Statement], queries: set[int]) -> Times:
    """Leaves out the queries that DuckDB refuses."""
    times: Times = {}
    with open_duckdb(options) as connection:
        for number, statement in statements.items():
            try:
                if number in queries:
                    times[number] = time_on_duckdb(connection, statement.sql, options)
                elif not OWN_SETTING.match(statement.sql):
                    connection.execute(statement.sql)
            except (duckdb.Error, OSError) as error:
                print(f"{statement.name} on DuckDB: {str(error).splitlines()[0]}", file=sys.stderr)
    return times


def print_times(columns: dict[str, Times], statements: dict[int, Statement]) -> None:
    table = csv.writer(sys.stdout, lineterminator="\n")
    table.writerow(["query", *columns])
    for query in columns["stock"]:
        cells = (times.get(query) for times in columns.values())
        table.writerow([statements[query].name, *("" if s is None else f"{s:.4f}" for s in cells)])
    sys.stdout.flush()


def print_totals(columns: dict[str, Times], timeout: float) -> None:
    queries = columns["duckdb"].keys()
    totals = {
        name: sum(times[query] or timeout for query in queries) for name, times in columns.items()
    }
    print(f"{len(queries)} queries that DuckDB accepts:", file=sys.stderr)
    for name, total in totals.items() if queries else []:
        line = f"  {name}: {total:.2f} s, {total / totals['duckdb']:.2f} times DuckDB's"
        if unfinished := sum(columns[name][query] is None for query in queries):
            line += f" ({unfinished} unfinished, counted as {timeout:g} s each)"
        print(line, file=sys.stderr)


def faults(bench: Bench) -> Iterator[tuple[int, str]]:
    for query in bench.differing:
        yield query, "the result is not stock's"
    for query, stock in bench.stock.items():
        ours = bench.warper[query]
        if stock is None:
            continue
        if ours is None:
            yield query, "only stock finished"
        elif ours > MAX_SLOWDOWN * stock + SPARE_SECONDS:
            yield query, f"{ours * 1e3:.1f} ms against stock's {stock * 1e3:.1f} ms"


def main() -> None:
    options = parse_options()
    bench = run_bench(options)
    statements = read_statements(options.queries)
    columns = {
        "stock": bench.stock,
        "warper": bench.warper,
        "duckdb": run_duckdb(options, statements, set(bench.stock)),
    }
    for name in options.without:
        columns[f"without_{name}"] = run_bench(options, f"warper.{name}=false").warper
    print_times(columns, statements)
    print_totals(columns, options.timeout)
    if found := [f"{statements[query].name}: {fault}" for query, fault in faults(bench)]:
        sys.exit("\n".join(found))


if __name__ == "__main__":
    main()
