# simulate paper-models --set data.path=FILE, or --set data.kind=poker
about: Tables 7a and 7b of the paper. Each model adapts from w12 to w345, with few arrivals (c2).
data: {kind: file}
arms: [fine-tune, mix, hem, aug, paper, warper]
adapt:
  all: {min_gain: 0}  # Every arm spends its whole budget of labels.
measure_gap: true
sweep:
  - model: [lm-mlp, lm-gbt, lm-ply, lm-rbf, mscn]
expect:
  max_gmq_ratio: 1.05
