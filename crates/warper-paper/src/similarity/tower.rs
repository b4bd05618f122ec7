use candle_core::{Device, Result, Tensor};
use warper_core::{Network, Random};

use super::inputs::Input;
use crate::trainer::Trainer;

/// The widths of the embeddings and of the head's hidden layers. The slides give none.
const QUERY_WIDTHS: [usize; 2] = [128, 32];
const THRESHOLD_WIDTH: usize = 16;
const ANCHOR_WIDTH: usize = 32;
const HEAD_WIDTHS: [usize; 2] = [64, 32];

/// How the query vector is embedded.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Embedding {
    Mlp,
    /// Query segmentation. A first convolution reads one segment at a time, with shared weights.
    /// A second merges neighbouring segments, and `pooled` of its outputs are then averaged.
    Cnn {
        segments: usize,
        channels: usize,
        pooled: usize,
    },
}

/// Some query points with one threshold. A search is a set of one.
pub struct QuerySet<'a> {
    pub members: Vec<&'a Input>,
    pub threshold: f32,
}

/// The paper's basic model: E1 for the query, E2 for the threshold, E3 for the distances to some
/// anchors, and F on all three.
///
/// For a join, the members' embeddings are summed and F runs once. The sum is handed over as the
/// mean and the logarithm of the count, which keeps it on the scale that searches trained F for.
#[derive(Clone, Debug)]
pub struct Tower {
    embedding: Embedding,
    /// Two layers of E1, then E2, E3 and F.
    pub networks: Vec<Network>,
    weights: usize,
}

impl Tower {
    pub fn new(embedding: Embedding, like: &Input, outputs: usize, random: &mut Random) -> Self {
        let (width, [hidden, narrow]) = (like.vector.len(), QUERY_WIDTHS);
        let (first, second, embedded) = match embedding {
            Embedding::Mlp => ([width, hidden], [hidden, narrow], narrow),
            Embedding::Cnn {
                segments,
                channels,
                pooled,
            } => (
                [width / segments, channels],
                [2 * channels, channels],
                segments / 2 / pooled * channels,
            ),
        };
        let joined = embedded + THRESHOLD_WIDTH + ANCHOR_WIDTH + 1;
        let sizes: [&[usize]; 5] = [
            &first,
            &second,
            &[1, THRESHOLD_WIDTH, THRESHOLD_WIDTH],
            &[like.anchors.len(), ANCHOR_WIDTH],
            &[joined, HEAD_WIDTHS[0], HEAD_WIDTHS[1], outputs],
        ];
        let layers = sizes.iter().flat_map(|sizes| sizes.windows(2));
        Self {
            embedding,
            networks: sizes
                .iter()
                .map(|sizes| Network::new(sizes, random))
                .collect(),
            weights: layers.map(|layer| (layer[0] + 1) * layer[1]).sum(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.weights * size_of::<f32>()
    }

    fn pooled(&self) -> usize {
        match self.embedding {
            Embedding::Mlp => 1,
            Embedding::Cnn { pooled, .. } => pooled,
        }
    }

    /// The outputs for one set. A network processes its input in pieces of its own width, which
    /// makes it a convolution whose stride is that width.
    pub fn infer(&self, set: &QuerySet) -> Vec<f32> {
        let layer = |at: usize, rows: &[f32]| {
            let mut outputs = self.networks[at].infer(rows);
            outputs
                .iter_mut()
                .for_each(|output| *output = output.max(0.0));
            outputs
        };
        let (vectors, anchors) = stacked(set.members.iter().copied());
        let embedded = layer(1, &layer(0, &vectors));
        let windows = embedded.chunks(self.pooled() * self.networks[1].outputs());
        let embedded: Vec<_> = windows
            .flat_map(|window| mean(window, self.pooled()))
            .collect();
        let members = set.members.len();
        let joined = [
            mean(&embedded, members),
            self.networks[2].infer(&[set.threshold]),
            mean(&layer(3, &anchors), members),
            vec![(members as f32).ln()],
        ];
        self.networks[4].infer(&joined.concat())
    }

    /// [`Self::infer`] for a batch of sets, through the `trainers` of its networks.
    pub fn forward(&self, trainers: &[Trainer], sets: &[&QuerySet]) -> Result<Tensor> {
        let rows = |values: Vec<f32>, width| Tensor::from_vec(values, ((), width), &Device::Cpu);
        let layer = |at: usize, input: Tensor| {
            trainers[at]
                .forward(&input.reshape(((), self.networks[at].inputs()))?)?
                .relu()
        };
        let (vectors, anchors) = stacked(sets.iter().flat_map(|set| &set.members).copied());
        let members: usize = sets.iter().map(|set| set.members.len()).sum();
        let mut embedded = layer(1, layer(0, rows(vectors, 1)?)?)?;
        if self.pooled() > 1 {
            embedded = embedded
                .reshape(((), self.pooled(), self.networks[1].outputs()))?
                .mean(1)?;
        }
        let pool = |each: Tensor| -> Result<Tensor> {
            if members == sets.len() {
                return Ok(each);
            }
            let sizes = || sets.iter().map(|set| set.members.len());
            let owners = sizes()
                .enumerate()
                .flat_map(|(set, size)| std::iter::repeat_n(set as u32, size));
            let zeros = Tensor::zeros((sets.len(), each.dim(1)?), each.dtype(), &Device::Cpu)?;
            let sums = zeros.index_add(&Tensor::from_iter(owners, &Device::Cpu)?, &each, 0)?;
            sums.broadcast_div(&rows(sizes().map(|size| size as f32).collect(), 1)?)
        };
        let joined = [
            pool(embedded.reshape((members, ()))?)?,
            trainers[2].forward(&rows(sets.iter().map(|set| set.threshold).collect(), 1)?)?,
            pool(layer(3, rows(anchors, 1)?)?)?,
            rows(
                sets.iter()
                    .map(|set| (set.members.len() as f32).ln())
                    .collect(),
                1,
            )?,
        ];
        trainers[4].forward(&Tensor::cat(&joined, 1)?)
    }
}

fn stacked<'a>(inputs: impl Iterator<Item = &'a Input>) -> (Vec<f32>, Vec<f32>) {
    let (mut vectors, mut anchors) = (Vec::new(), Vec::new());
    for input in inputs {
        vectors.extend_from_slice(&input.vector);
        anchors.extend_from_slice(&input.anchors);
    }
    (vectors, anchors)
}

/// The mean of `count` rows that follow each other.
fn mean(rows: &[f32], count: usize) -> Vec<f32> {
    let mut mean = vec![0.0; rows.len() / count];
    for row in rows.chunks_exact(mean.len()) {
        mean.iter_mut()
            .zip(row)
            .for_each(|(sum, value)| *sum += value / count as f32);
    }
    mean
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;

    use super::*;

    #[test]
    fn inference_agrees_with_training() {
        let input = |seed: f32| Input {
            vector: (0..32).map(|i| (seed * i as f32).sin()).collect(),
            anchors: vec![seed, -seed],
        };
        let inputs = [input(1.0), input(2.0), input(3.0)];
        let sets = [(&inputs[..1], 0.5), (&inputs[1..], -1.0)];
        let sets = sets.map(|(members, threshold)| QuerySet {
            members: members.iter().collect(),
            threshold,
        });
        for embedding in [
            Embedding::Mlp,
            Embedding::Cnn {
                segments: 8,
                channels: 4,
                pooled: 2,
            },
        ] {
            let tower = Tower::new(embedding, &inputs[0], 3, &mut Random::seed_from_u64(1));
            let trainers: Vec<_> = tower
                .networks
                .iter()
                .map(|n| Trainer::new(n).unwrap())
                .collect();
            let trained = tower.forward(&trainers, &[&sets[0], &sets[1]]).unwrap();
            for (set, trained) in sets.iter().zip(trained.to_vec2::<f32>().unwrap()) {
                assert!(
                    tower
                        .infer(set)
                        .iter()
                        .zip(trained)
                        .all(|(a, b)| (a - b).abs() < 1e-4)
                );
            }
        }
    }
}
