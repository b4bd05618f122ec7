about: Table 7d of the paper. MSCN adapts from w4 to w1 on joins of IMDb.
data: {kind: imdb, scale: 0.01}
model: mscn
arms: [fine-tune, aug, paper, warper]
adapt:
  # Every arm spends its whole budget of labels, and aims at the lowest GMQ.
  all: {min_gain: 0, for_plans: false}
workload: {train: w4, drift: w1}
measure_gap: true
expect:
  max_gmq_ratio: 1.05
