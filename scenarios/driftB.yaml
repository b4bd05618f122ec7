about: The paper's drift B on TPC-H. w4 replaces w1 in the first half of each phase.
data: {kind: tpch, scale: 1}
model: lm-mlp
arms: [stock, static, fine-tune, warper, tiny, huge, oracle]
settings: [spill, join-type, build-side, plan]
workload: {train: w1}
timeline:
  - {workload: w4, shape: short-lived}
  - {workload: w4, shape: short-lived}
expect:
  max_worse_settings: 0
  min_coverage: 0.85
  max_coverage: 0.97
  max_failures: 0
