# simulate paper-costs --set data.path=FILE, or --set data.kind=poker
about: Figure 11 and Tables 6 and 11 of the paper. Generated queries for each arrival, against speed-up and cost.
data: {kind: file}
arms: [fine-tune, aug, paper, warper]
adapt:
  all: {min_gain: 0}  # Every arm spends its whole budget of labels.
sweep:
  - adapt.aug.generated_per_arrival: [0.1, 1, 3, 10, 50]
    adapt.paper.generated_per_arrival: [0.1, 1, 3, 10, 50]
    adapt.warper.generated_per_arrival: [0.1, 1, 3, 10, 50]
