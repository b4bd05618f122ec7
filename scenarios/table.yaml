# simulate table --set data.path=FILE
about: A workload drift on one Parquet or CSV file, measured by accuracy alone.
data: {kind: file}
model: lm-mlp
arms: [static, fine-tune, warper]
workload: {train: w12, drift: w345, clauses: [2, 6]}
measure_gap: true
expect:
  min_speedup: 6
  max_gmq_ratio: 1
