//! Confidence intervals.

use crate::recording::Estimate;

/// Estimates means from a fixed number of independent samples.
#[derive(Clone, Copy)]
pub struct Estimator {
    samples: f64,
    student_t: f64,
}

impl Estimator {
    /// It takes at least two.
    pub fn over(samples: usize) -> Option<Self> {
        let samples = (samples >= 2).then_some(samples as f64)?;
        Some(Self { samples, student_t: distrs::StudentsT::ppf(0.975, samples - 1.0) })
    }

    /// The mean, with its 95% interval. Samples of zero may be left out.
    pub fn mean(self, values: impl Iterator<Item = f64> + Clone) -> Estimate {
        let value = values.clone().sum::<f64>() / self.samples;
        let zeros = self.samples - values.clone().count() as f64;
        let squares =
            values.map(|each| (each - value).powi(2)).sum::<f64>() + zeros * value.powi(2);
        let variance = squares / (self.samples - 1.0);
        Estimate { value, margin: self.student_t * (variance / self.samples).sqrt() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_count_whether_or_not_they_are_given() {
        let estimator = Estimator::over(4).unwrap();
        let sparse = estimator.mean([8.0].into_iter());
        assert_eq!(sparse, estimator.mean([0.0, 8.0, 0.0, 0.0].into_iter()));
        // The standard error is 2, and the tables give a t of 3.182.
        assert!(sparse.value == 2.0 && (sparse.margin - 6.364).abs() < 0.002, "{sparse:?}");
    }

    #[test]
    fn the_interval_holds_the_true_mean_95_times_in_100() {
        let mut random = fastrand::Rng::with_seed(4);
        let covers = |_: &u32| {
            let samples: Vec<f64> = (0..10).map(|_| (0..4).map(|_| random.f64()).sum()).collect();
            let mean = Estimator::over(10).unwrap().mean(samples.into_iter());
            (mean.value - 2.0).abs() <= mean.margin
        };
        assert!((1860..1940).contains(&(0..2000).filter(covers).count()));
    }
}
