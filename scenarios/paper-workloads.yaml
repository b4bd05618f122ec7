# simulate paper-workloads --set data.path=FILE, or --set data.kind=poker
about: Table 8 of the paper. LM-mlp adapts between ten pairs of workloads.
data: {kind: file}
arms: [fine-tune, aug, paper, warper]
adapt:
  all: {min_gain: 0}  # Every arm spends its whole budget of labels.
measure_gap: true
sweep:
  - workload.train: [w1, w1, w1, w2, w2, w5, w5, w34, w35, w125]
    workload.drift: [w2, w3, w4, w3, w4, w3, w4, w125, w124, w34]
expect:
  max_gmq_ratio: 1.05
