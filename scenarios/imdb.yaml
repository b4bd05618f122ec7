about: Join queries on IMDb drift in their filters and their tables, while titles arrive by year.
data: {kind: imdb, scale: 0.01, until: 2000}
model: mscn
arms: [stock, static, fine-tune, warper, hybrid, oracle]
settings: [joins]
workload:
  train: w1
  train_tables: [title, movie_companies, company_name, movie_info_idx, movie_info]
timeline:
  - workload: w4
    changes: [{kind: arrive, until: 2007}]
  - workload: w3
    changes: [{kind: arrive, until: 2020}]
timing: {min_tables: 3, timeout_seconds: 2}
expect:
  min_speedup: 4
  max_regret_ratio: 0.5
  max_failures: 0
