# simulate paper-networks --set data.path=FILE, or --set data.kind=poker
about: Figure 10 of the paper. The encoder and generator vary in size.
data: {kind: file}
arms: [fine-tune, gan]
adapt:
  all: {min_gain: 0}  # Every arm spends its whole budget of labels.
  gan: {like: warper, generators: [gan], picker: warper}
sweep:
  - adapt.gan.gan.width: [32, 128, 128, 256]
    adapt.gan.gan.layers: [3, 1, 3, 3]
