about: The phases of drifts A, B and C on TPC-H, in the order that lets C start from w4.
data: {kind: tpch, scale: 1}
model: lm-mlp
arms: [stock, static, fine-tune, warper, tiny, huge, oracle]
settings: [spill, join-type, build-side, plan]
workload: {train: w1}
timeline:
  - {workload: w2}
  - {workload: w4, shape: short-lived}
  - workload: w4
    changes:
      - {kind: update, table: lineitem, column: l_shipdate, fraction: 0.95, top: 0.05}
      - {kind: update, table: lineitem, column: l_extendedprice, fraction: 0.95, top: 0.05}
      - {kind: update, table: orders, column: o_orderdate, fraction: 0.95, top: 0.05}
      - {kind: update, table: orders, column: o_totalprice, fraction: 0.95, top: 0.05}
  - workload: w1
    changes:
      - {kind: sort-and-truncate, table: lineitem, column: l_shipdate}
expect:
  max_worse_settings: 0
  min_coverage: 0.85
  max_coverage: 0.97
  max_failures: 0
