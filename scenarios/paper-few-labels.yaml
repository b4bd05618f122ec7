# simulate paper-few-labels --set data.path=FILE, or --set data.kind=poker
about: Table 7c of the paper, c3. Queries arrive uncounted, ten times faster than any arm may count them.
data: {kind: file}
arms: [fine-tune, paper, picked, imputed, warper]
arrivals: {per_minute: 240, counted: false}
adapt:
  all: {labels_per_arrival: 0.1, generated_per_arrival: 0, canaries: 0, window: 8000}
  picked: {like: warper, impute: false}
  imputed: {like: warper, picker: random}
measure_gap: true
expect:
  max_gmq_ratio: 1.05
