# simulate paper-data-drift --set data.path=FILE, or --set data.kind=poker
about: Table 7c of the paper, c1. Half the table goes, and every arm may count the same number of queries.
data: {kind: file}
arms: [fine-tune, paper, picked, imputed, warper]
workload: {train: w12345, drift: w12345}
arrivals: {counted: false}
timeline:
  - changes: [{kind: sort-and-truncate}]
adapt:
  all: {labels_per_arrival: 3, generated_per_arrival: 0, canaries: 0}
  picked: {like: warper, impute: false}
  imputed: {like: warper, picker: random}
measure_gap: true
expect:
  max_gmq_ratio: 1.05
