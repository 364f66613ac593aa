//! A median, its confidence interval, and what they say about a target.

use std::fmt;

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
    None,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Met,
    Missed,
    Inconclusive,
    NoTarget,
}

#[derive(Clone, Copy)]
pub struct Estimate {
    pub median: f64,
    /// At least 95% sure to hold the true median, whatever the distribution. It takes six values.
    pub interval: Option<(f64, f64)>,
    pub count: usize,
}

impl Estimate {
    /// Of one to a thousand values.
    pub fn of(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.collect();
        values.sort_by(f64::total_cmp);
        let count = values.len();
        // How many values lie below the true median is like the heads among so many tosses.
        let (mut chance, mut tail) = (0.5_f64.powi(count as i32), 0.0);
        let unlikely = (0..count).take_while(|&heads| {
            tail += chance;
            chance *= (count - heads) as f64 / (heads + 1) as f64;
            tail <= 0.025
        });
        let interval = unlikely.last().map(|rank| (values[rank], values[count - 1 - rank]));
        Self { median: (values[count / 2] + values[(count - 1) / 2]) / 2.0, interval, count }
    }

    pub fn against(self, target: Target) -> Verdict {
        match (target, self.interval) {
            (Target::None, _) => Verdict::NoTarget,
            (Target::AtMost(most), Some((_, high))) if high <= most => Verdict::Met,
            (Target::AtMost(most), Some((low, _))) if low > most => Verdict::Missed,
            (Target::AtLeast(least), Some((low, _))) if low >= least => Verdict::Met,
            (Target::AtLeast(least), Some((_, high))) if high < least => Verdict::Missed,
            _ => Verdict::Inconclusive,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(most) => write!(f, "≤ {most}"),
            Self::AtLeast(least) => write!(f, "≥ {least}"),
            Self::None => f.write_str("none"),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Met => "met",
            Self::Missed => "missed",
            Self::Inconclusive => "inconclusive",
            Self::NoTarget => "",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn up_to(count: u32) -> Estimate {
        Estimate::of((1..=count).rev().map(f64::from))
    }

    #[test]
    fn the_intervals_are_those_of_the_sign_test() {
        let intervals = [5, 6, 9, 20, 100].map(|count| up_to(count).interval);
        let ranks = [(1.0, 6.0), (2.0, 8.0), (6.0, 15.0), (40.0, 61.0)].map(Some);
        assert_eq!((intervals[0], &intervals[1..]), (None, &ranks[..]));
        assert_eq!((up_to(5).median, up_to(6).median), (3.0, 3.5));
    }

    #[test]
    fn an_interval_that_spans_the_target_is_inconclusive() {
        use Verdict::{Inconclusive, Met, Missed};
        let verdicts =
            |target: fn(f64) -> Target| [1.0, 7.0, 9.0].map(|it| up_to(9).against(target(it)));
        assert_eq!(verdicts(Target::AtMost), [Missed, Inconclusive, Met]);
        assert_eq!(verdicts(Target::AtLeast), [Met, Inconclusive, Missed]);
    }
}
