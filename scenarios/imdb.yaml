about: Join queries on IMDb drift in their filters and spread from five tables to twelve, while titles arrive by year.
data: {kind: imdb, scale: 0.02, until: 2007}
model: mscn
arms: [stock, static, fine-tune, warper, sketch, hybrid, feedback, feedback-fine-tune, tiny, huge, oracle]
settings: [joins]
workload:
  train: w1
  train_tables: [title, movie_companies, company_name, movie_info_idx, movie_info]
  clauses: [0, 1]
  max_tables: 6
timeline:
  - workload: w4
    changes: [{kind: arrive, until: 2010}]
  - workload: w3
    changes: [{kind: arrive, until: 2020}]
timing: {min_tables: 4, timeout_seconds: 2}
expect:
  min_speedup: 4
  max_regret_ratio: 0.5
  max_latency_to_stock: 0.8
  min_coverage: 0.85
  max_coverage: 0.97
  max_failures: 0
