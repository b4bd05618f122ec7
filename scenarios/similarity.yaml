about: Distance searches of TPC-H parts drift to wider thresholds, and then to new vectors as parts arrive in new clusters.
data: {kind: vectors, scale: 0.5, until: 60}
model: vector
arms: [stock, static, fine-tune, warper, oracle]
settings: [joins]
training_steps: 3000
workload:
  train: rows
timeline:
  - workload: wide
  - workload: blends
    changes: [{kind: arrive, until: 100}]
expect:
  min_speedup: 2
  max_failures: 0
