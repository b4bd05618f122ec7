about: The paper's drift C on TPC-H. A model adapted to w4 meets w1 again, as half of lineitem goes.
data: {kind: tpch, scale: 1}
model: lm-mlp
arms: [stock, static, fine-tune, warper, tiny, huge, oracle]
settings: [spill, join-type, build-side, plan]
workload: {train: w1, adapted_to: w4}
timeline:
  - workload: w1
    changes:
      - {kind: sort-and-truncate, table: lineitem, column: l_shipdate}
expect:
  max_worse_settings: 0
  min_coverage: 0.85
  max_coverage: 0.97
  max_failures: 0
