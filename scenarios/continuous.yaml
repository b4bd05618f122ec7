about: Drifts A, B and C in a row, on lineitem JOIN orders.
data: {kind: tpch, scale: 1}
model: lm-mlp
arms: [stock, static, fine-tune, warper, oracle]
settings: [spill, join-type, build-side]
workload: {train: w1}
timeline:
  - {workload: w2}
  - {workload: w3}
  - {workload: w4, shape: short-lived}
  - workload: w1
    changes:
      - {kind: sort-and-truncate, table: lineitem, column: l_shipdate}
expect:
  max_failures: 0
