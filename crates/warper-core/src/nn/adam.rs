use super::network::Network;

/// Adam's decay rates and its guard against division by zero (Kingma and Ba).
const BETAS: (f32, f32) = (0.9, 0.999);
const EPSILON: f32 = 1e-8;

/// The average of the weights spans about this share of the steps so far. Arbitrary.
const AVERAGED_SHARE: f32 = 0.1;

/// A [`Network`] in training, with the state of the Adam optimiser.
#[derive(Debug)]
pub struct Adam {
    network: Network,
    momentum: Vec<f32>,
    variance: Vec<f32>,
    average: Vec<f32>,
    steps: i32,
}

impl Adam {
    /// Starts from `network`'s weights.
    pub fn new(network: &Network) -> Self {
        Self {
            momentum: vec![0.0; network.weights.len()],
            variance: vec![0.0; network.weights.len()],
            average: network.weights.clone(),
            network: network.clone(),
            steps: 0,
        }
    }

    /// Takes one step down a gradient that [`Network::gradient`] gave.
    pub fn step(&mut self, gradient: &[f32], learning_rate: f32) {
        self.steps = self.steps.saturating_add(1);
        let unbias = |beta: f32| 1.0 - beta.powi(self.steps);
        let rate = learning_rate * unbias(BETAS.1).sqrt() / unbias(BETAS.0);
        let blend = 1.0 / (1.0 + AVERAGED_SHARE * (self.steps - 1) as f32);
        let moments = self.momentum.iter_mut().zip(&mut self.variance);
        let weights = self.network.weights.iter_mut().zip(&mut self.average);
        for (((weight, average), (m, v)), g) in weights.zip(moments).zip(gradient) {
            *m += (1.0 - BETAS.0) * (g - *m);
            *v += (1.0 - BETAS.1) * (g * g - *v);
            *weight -= rate * *m / (v.sqrt() + EPSILON);
            *average += blend * (*weight - *average);
        }
    }

    /// The network after the last step.
    pub fn latest(&self) -> &Network {
        &self.network
    }

    /// The network with its recent weights averaged, which has the effect of a decaying learning
    /// rate.
    pub fn averaged(&self) -> Network {
        Network {
            shape: self.network.shape.clone(),
            weights: self.average.clone(),
        }
    }
}
