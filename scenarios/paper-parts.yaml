# simulate paper-parts --set data.path=FILE, or --set data.kind=poker
about: Table 10 of the paper, at Warper's budget of labels. Each arm swaps a generator or a picker.
data: {kind: file}
arms: [fine-tune, warper, gan, gan-random, gan-entropy, noise, both, recombine-picked]
adapt:
  all: {min_gain: 0}  # Every arm spends its whole budget of labels.
  gan: {like: warper, generators: [gan], picker: warper}
  gan-random: {like: warper, generators: [gan], picker: random}
  gan-entropy: {like: warper, generators: [gan], picker: entropy}
  noise: {like: warper, generators: [noise], picker: warper}
  both: {like: warper, generators: [gan, recombine], picker: warper}
  recombine-picked: {like: warper, generators: [recombine], picker: warper}
