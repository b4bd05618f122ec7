about: The paper's drift A on TPC-H, from w1 to w2. Then w4 follows, as dates and prices rise.
data: {kind: tpch, scale: 1}
model: lm-mlp
arms: [stock, static, fine-tune, warper, hybrid, feedback, tiny, huge, oracle]
# In `spill` and `join-type`, always answering one row does as well as true counts.
settings: [build-side, plan]
seeds: 2
arrivals: {per_minute: 12, period_seconds: 90}
workload: {train: w1}
timeline:
  - {workload: w2, minutes: 30}
  # No workload but w2 doubles the stale model's GMQ, and w2 causes overestimates. These changes
  # double it with underestimates.
  - workload: w4
    minutes: 30
    changes:
      - {kind: update, table: lineitem, column: l_shipdate, fraction: 0.95, top: 0.05}
      - {kind: update, table: lineitem, column: l_extendedprice, fraction: 0.95, top: 0.05}
      - {kind: update, table: orders, column: o_orderdate, fraction: 0.95, top: 0.05}
      - {kind: update, table: orders, column: o_totalprice, fraction: 0.95, top: 0.05}
expect:
  max_regret_ratio: 0.5
  max_regret_to_static: 0.5
  min_static_regret: 0.15
  max_worse_settings: 0
  min_coverage: 0.85
  max_coverage: 0.97
  max_failures: 0
