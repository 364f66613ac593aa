//! Any number of durations, in fixed memory.

use std::fmt;
use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;

/// The mean and the extremes are exact, and percentiles have three significant digits.
#[derive(Debug)]
pub struct Timings {
    nanos: Histogram<u64>,
    total: Duration,
    min: Duration,
    max: Duration,
}

impl Timings {
    pub fn new() -> Self {
        let nanos = Histogram::new_with_max(1 << 47, 3).expect("the bounds are valid");
        Self { nanos, total: Duration::ZERO, min: Duration::MAX, max: Duration::ZERO }
    }

    #[inline]
    pub fn record(&mut self, time: Duration) {
        self.nanos.saturating_record(time.as_nanos() as u64);
        self.total += time;
        (self.min, self.max) = (self.min.min(time), self.max.max(time));
    }

    pub fn summary(&self) -> Summary {
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        let (min_us, max_us) = (micros(self.min.min(self.max)), micros(self.max));
        let at = |share| (self.nanos.value_at_quantile(share) as f64 / 1e3).clamp(min_us, max_us);
        let mean_us = (self.total.as_nanos() / u128::from(self.nanos.len().max(1))) as f64 / 1e3;
        Summary { min_us, mean_us, p50_us: at(0.5), p99_us: at(0.99), max_us }
    }
}

/// All zeros if nothing was recorded.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Summary {
    pub min_us: f64,
    pub mean_us: f64,
    pub p50_us: f64,
    pub p99_us: f64,
    pub max_us: f64,
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { min_us, mean_us, p50_us, p99_us, max_us } = self;
        write!(f, "min {min_us:.1}, mean {mean_us:.1}, median {p50_us:.1}, ")?;
        write!(f, "p99 {p99_us:.1}, max {max_us:.1} µs")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_has_exact_extremes_and_close_percentiles() {
        let mut timings = Timings::new();
        assert_eq!(timings.summary().p99_us, 0.0);
        (1..=1000).for_each(|micros| timings.record(Duration::from_micros(micros)));
        let summary = timings.summary();
        assert_eq!((summary.min_us, summary.mean_us, summary.max_us), (1.0, 500.5, 1000.0));
        assert!((summary.p50_us - 500.0).abs() < 1.0 && (summary.p99_us - 990.0).abs() < 1.0);
    }
}
