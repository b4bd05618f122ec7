about: The paper's drift A on lineitem JOIN orders, from w1 to w2, and then on to w3.
data: {kind: tpch, scale: 1}
model: lm-mlp
arms: [stock, static, fine-tune, warper, oracle]
settings: [spill, join-type, build-side]
seeds: 3
arrivals: {per_minute: 12, period_seconds: 90}
workload: {train: w1}
timeline:
  - {workload: w2, minutes: 30}
  - {workload: w3, minutes: 30}
expect:
  max_regret_ratio: 0.75
  max_failures: 0
