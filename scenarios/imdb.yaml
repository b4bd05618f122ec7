about: Joins of JOB-light's six IMDb tables drift in their filters and their shapes, while titles arrive by year.
data: {kind: imdb, scale: 0.04, until: 2005}
model: mscn
arms: [stock, static, fine-tune, warper, hybrid, oracle]
settings: [joins]
workload:
  train: w1
  train_tables: [title, movie_companies, movie_info, movie_info_idx]
timeline:
  - workload: w4
    tables: &six [title, cast_info, movie_companies, movie_info, movie_info_idx, movie_keyword]
    changes: [{kind: arrive, until: 2009}]
  - workload: w3
    tables: *six
    changes: [{kind: arrive, until: 2020}]
adapt:
  warper: {labels_per_arrival: 25}
timing: {min_tables: 4, max_rows: 1000000, timeout_seconds: 2}
expect:
  min_speedup: 4
  max_regret_ratio: 0.5
  max_latency_to_stock: 1
  max_failures: 0
