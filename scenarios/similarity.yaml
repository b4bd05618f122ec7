about: Distance searches of TPC-H parts drift in their vectors and thresholds, while parts arrive in new clusters.
data: {kind: vectors, scale: 0.5, until: 60}
model: vector
arms: [stock, static, fine-tune, warper, oracle]
settings: [joins]
training_steps: 3000
workload:
  train: rows
timeline:
  - workload: blends
    changes: [{kind: arrive, until: 80}]
  - workload: wide
    changes: [{kind: arrive, until: 100}]
expect:
  min_speedup: 2
  max_failures: 0
