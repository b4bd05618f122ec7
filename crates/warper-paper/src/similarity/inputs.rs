use warper_core::{Metric, Point, fingerprint};
use warper_vector::Points;
use warper_vector::kernels::{Block, from_raw};

/// Sets and strings are hashed into this many numbers. The paper's BMS has 512.
const HASHED_WIDTH: usize = 512;

/// Vectors are padded to a multiple of this, so that every tried number of segments divides them.
const PADDING: usize = 16;

/// What the networks see of a query point: the paper's x_q and x_D.
#[derive(Clone)]
pub struct Input {
    pub vector: Vec<f32>,
    pub anchors: Vec<f32>,
}

/// Shifts and scales numbers to about the standard normal.
#[derive(Clone, Copy, Debug)]
pub struct Standardiser {
    mean: f32,
    spread: f32,
}

impl Standardiser {
    const NONE: Self = Self {
        mean: 0.0,
        spread: 1.0,
    };

    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        let count = values.clone().count().max(1) as f64;
        let mean = values.clone().sum::<f64>() / count;
        let variance = values.map(|v| (v - mean).powi(2)).sum::<f64>() / count;
        Self {
            mean: mean as f32,
            spread: if variance > 0.0 {
                variance.sqrt() as f32
            } else {
                1.0
            },
        }
    }

    pub fn apply(self, value: f32) -> f32 {
        (value - self.mean) / self.spread
    }
}

/// Turns query points into [`Input`]s.
#[derive(Clone, Debug)]
pub struct Encoder {
    /// An empty set of points, which records their metric and width.
    pub like: Points,
    /// The centres of the segments, or else some sampled rows.
    anchors: Block,
    anchor_count: usize,
    items: Standardiser,
    distances: Standardiser,
}

impl Encoder {
    /// Fits the scales to `queries`.
    pub fn new(anchors: &Points, queries: &Points) -> Self {
        let mut encoder = Self {
            like: anchors.take([]),
            anchors: Block::of(anchors),
            anchor_count: anchors.len(),
            items: Standardiser::NONE,
            distances: Standardiser::NONE,
        };
        let inputs: Vec<_> = queries.all().map(|q| encoder.input(queries, q)).collect();
        encoder.distances =
            Standardiser::of(inputs.iter().flat_map(|i| &i.anchors).map(|&v| v.into()));
        // Hashed items are sparse and small, and are best left unscaled.
        if !matches!(queries.metric(), Metric::Jaccard | Metric::Edit) {
            encoder.items =
                Standardiser::of(inputs.iter().flat_map(|i| &i.vector).map(|&v| v.into()));
        }
        encoder
    }

    pub fn input(&self, queries: &Points, query: usize) -> Input {
        let mut vector = match queries.get(query) {
            Point::Dense(items) => items.to_vec(),
            Point::Bits(bytes) => {
                // A code is padded with zeros to whole 64-bit words.
                let mut bytes = bytes.to_vec();
                bytes.resize(bytes.len().next_multiple_of(8), 0);
                let bits = |byte: u8| (0..8).map(move |bit| f32::from(byte >> bit & 1));
                bytes.into_iter().flat_map(bits).collect()
            }
            Point::Set(items) => hashed(items.iter().map(fingerprint)),
            Point::Text(text) => hashed(Vec::from_iter(text.chars()).windows(2).map(fingerprint)),
        };
        vector
            .iter_mut()
            .for_each(|item| *item = self.items.apply(*item));
        vector.resize(vector.len().next_multiple_of(PADDING), 0.0);

        let (mut anchors, all) = (Vec::new(), 0..self.anchor_count);
        self.anchors.distances(&[all], queries, query, &mut anchors);
        for distance in &mut anchors {
            *distance = self
                .distances
                .apply(from_raw(queries.metric(), (*distance).into()) as f32);
        }
        Input { vector, anchors }
    }

    pub fn bytes(&self) -> usize {
        self.anchors.bytes()
    }
}

fn hashed(hashes: impl Iterator<Item = u64>) -> Vec<f32> {
    let mut counts = vec![0.0; HASHED_WIDTH];
    hashes.for_each(|hash| counts[hash as usize % HASHED_WIDTH] += 1.0);
    counts
}
