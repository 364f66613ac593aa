//! All that decides a run, and its forms as text and as fuzz bytes.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use verbatim_core::Random;

macro_rules! troubles {
    ($($(#[$doc:meta])* $variant:ident = $name:literal,)*) => {
        /// A kind of thing that a simulation can do to its programs.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[non_exhaustive]
        pub enum Trouble {
            $($(#[$doc])* $variant,)*
        }

        impl Trouble {
            /// Every kind.
            pub const ALL: &[Self] = &[$(Self::$variant,)*];

            /// Its name in a plan.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

troubles! {
    /// A verb or a post fails. A destroy that fails leaks its object.
    FailCall = "fail",
    /// A verb takes effect late, or its result is late.
    DelayCall = "delay",
    /// Nothing passes between two hosts for a while.
    Partition = "partition",
    /// A port goes down, and later up.
    PortFlap = "port",
    /// A port loses its addresses, and gets them back at other places in its GID table.
    AddressChange = "address",
    /// A queue pair fails.
    QueuePairError = "qp",
    /// A completion queue fails.
    CompletionQueueError = "cq",
    /// A device is unplugged, and comes back as a new one. Now and then it is only renamed.
    DeviceRemoval = "unplug",
    /// A host can have no more of some resource for a while.
    Exhaustion = "exhaust",
    /// A host's programs are killed, and started again.
    Kill = "kill",
    /// A host loses power without a word to its peers, and its programs start again later.
    Crash = "crash",
    /// Events of earlier attempts arrive.
    StaleEvent = "stale",
    /// A program's connections are closed for it.
    Close = "close",
    /// A program's [token](super::Node::token) is cancelled.
    Cancel = "cancel",
}

impl Trouble {
    /// Those that a program must live through: all but closing and cancelling, after which it is
    /// not expected to finish.
    pub const FAULTS: &[Self] = Self::ALL.split_at(Self::Close as usize).0;

    pub(super) const fn counts_calls(self) -> bool {
        matches!(self, Self::FailCall | Self::DelayCall)
    }
}

/// One trouble, at one point of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Disturbance {
    pub trouble: Trouble,
    /// The step before which it comes, or the call that it strikes.
    pub at: u32,
    /// Picks the program, and from what is left over the device, error and so on.
    pub target: u16,
    pub lasts: Duration,
}

/// How a run's ordinary steps are timed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Default)]
pub(super) enum Pace {
    /// Verbs answer at once where real ones would, and programs poll at once.
    #[default]
    Calm,
    /// Every action takes two steps: one to run, one to answer.
    Stepwise,
    /// Some results are late, some steps are slow, and programs are slow to poll.
    Rough,
}

impl Pace {
    pub const ALL: [Self; 3] = [Self::Calm, Self::Stepwise, Self::Rough];

    const fn name(self) -> &'static str {
        ["calm", "stepwise", "rough"][self as usize]
    }
}

/// From less than a round trip to more than the default deadline.
pub(super) const SPANS: [Duration; 6] = [
    Duration::from_micros(10),
    Duration::from_millis(1),
    Duration::from_millis(300),
    Duration::from_secs(3),
    Duration::from_secs(12),
    Duration::from_secs(150),
];

/// Everything that decides a run: the same plan always gives the same run.
///
/// As text it is a seed, a pace and any number of `trouble@when/target/microseconds`, such as
/// `7,rough,crash@42/1/300000`. Decisions for the programs may follow, as `=` and hex digits.
#[derive(Clone, PartialEq, Eq, Hash, Default)]
pub struct Plan {
    pub(super) seed: u64,
    pub(super) pace: Pace,
    pub(super) disturbances: Vec<Disturbance>,
    /// The first answers of [`Node::random`](super::Node::random), so that a fuzzer steers them.
    pub(super) script: Vec<u8>,
}

impl Plan {
    /// A run with no trouble. The seed decides timing, the devices' habits and the programs' dice.
    pub fn calm(seed: u64) -> Self {
        Self { seed, ..Self::default() }
    }

    /// Adds a trouble that comes before step `at`, or strikes call `at`, and heals after `lasts`.
    ///
    /// `target`, modulo the number of programs, picks the victim in the order of spawning.
    #[must_use]
    pub fn with(mut self, trouble: Trouble, at: u32, target: u16, lasts: Duration) -> Self {
        let lasts = Duration::from_micros(lasts.as_micros().min(u32::MAX.into()) as u64);
        self.disturbances.push(Disturbance { trouble, at, target, lasts });
        self
    }

    /// Its seed.
    pub const fn seed(&self) -> u64 {
        self.seed
    }

    /// Each seed draws a few kinds of trouble and then uses only those, so that rare pairs meet.
    pub(super) fn draw(seed: u64, troubles: &[Trouble], horizon: Horizon) -> Self {
        let mut random = Random::new(!seed);
        let mut pick = |count: usize| random.below(count as u64) as usize;
        let mut plan = Self { seed, pace: Pace::ALL[pick(4).min(2)], ..Self::default() };
        let mix: Vec<_> =
            (0..=pick(3)).filter_map(|_| troubles.get(pick(troubles.len()))).collect();
        for _ in 0..pick(6) {
            let Some(&&trouble) = mix.get(pick(mix.len())) else { break };
            let at = pick(horizon.of(trouble, plan.pace) as usize * 3 / 2) as u32;
            plan = plan.with(trouble, at, pick(1 << 16) as u16, SPANS[pick(SPANS.len())]);
        }
        plan
    }

    /// Any bytes are a plan: two of seed, one of pace and count, five for each trouble, and the rest
    /// for the programs' decisions.
    pub(super) fn from_bytes(bytes: &[u8], troubles: &[Trouble]) -> Self {
        let mut bytes = bytes.iter().copied();
        let mut next = || bytes.next().unwrap_or(0);
        let mut plan = Self::calm(u16::from_le_bytes([next(), next()]).into());
        let shape = usize::from(next());
        plan.pace = Pace::ALL[shape % 3];
        for _ in 0..shape / 3 % 8 {
            let [kind, low, high, target, span] = [(); 5].map(|()| next());
            let Some(kind) = usize::from(kind).checked_rem(troubles.len()) else { break };
            let at = u16::from_le_bytes([low, high % 4]).into();
            plan = plan.with(
                troubles[kind],
                at,
                target.into(),
                SPANS[usize::from(span) % SPANS.len()],
            );
        }
        plan.script = bytes.take(4096).collect();
        plan
    }

    /// Plans that are a little simpler, the boldest first.
    pub(super) fn simplifications(&self) -> Vec<Self> {
        let mut simpler = Vec::new();
        let mut offer = |change: &dyn Fn(&mut Self)| {
            let mut plan = self.clone();
            change(&mut plan);
            simpler.extend((plan != *self).then_some(plan));
        };
        let places = 0..self.disturbances.len();
        places.clone().for_each(|place| offer(&|plan| _ = plan.disturbances.remove(place)));
        offer(&|plan| plan.pace = Pace::Calm);
        offer(&|plan| plan.script.truncate(self.script.len() / 2));
        for place in places {
            let Disturbance { at, lasts, .. } = self.disturbances[place];
            offer(&|plan| plan.disturbances[place].lasts = lasts.min(SPANS[1]));
            for earlier in [at / 2, at.saturating_sub(1)] {
                offer(&|plan| plan.disturbances[place].at = earlier);
            }
        }
        simpler
    }
}

/// How long a run with no trouble is.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Horizon {
    pub calls: u32,
    pub steps: u32,
}

impl Horizon {
    fn of(self, trouble: Trouble, pace: Pace) -> u32 {
        match pace {
            _ if trouble.counts_calls() => self.calls,
            Pace::Calm => self.steps,
            Pace::Stepwise => self.steps + 2 * self.calls,
            Pace::Rough => self.steps + self.calls / 2,
        }
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{},{}", self.seed, self.pace.name())?;
        for Disturbance { trouble, at, target, lasts } in &self.disturbances {
            write!(f, ",{}@{at}/{target}/{}", trouble.name(), lasts.as_micros())?;
        }
        if !self.script.is_empty() {
            f.write_str(",=")?;
        }
        self.script.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Text that is not a [`Plan`].
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{part:?} is no part of a plan: copy the whole of one, such as 7,rough,crash@42/1/300000")]
pub struct ParsePlanError {
    part: String,
}

impl FromStr for Plan {
    type Err = ParsePlanError;

    fn from_str(text: &str) -> Result<Self, ParsePlanError> {
        let bad = |part: &str| ParsePlanError { part: part.chars().take(40).collect() };
        let mut parts = text.trim().split(',');
        let seed = parts.next().unwrap_or_default();
        let seeded = Self::calm(seed.parse().map_err(|_| bad(seed))?);
        parts.try_fold(seeded, |plan, part| plan.with_part(part).ok_or_else(|| bad(part)))
    }
}

impl Plan {
    fn with_part(self, part: &str) -> Option<Self> {
        if let Some(pace) = Pace::ALL.into_iter().find(|pace| pace.name() == part) {
            return Some(Self { pace, ..self });
        }
        if let Some(hex) = part.strip_prefix('=') {
            let byte = |at| u8::from_str_radix(hex.get(at..at + 2)?, 16).ok();
            let script = (0..hex.len()).step_by(2).map(byte).collect::<Option<_>>()?;
            return Some(Self { script, ..self });
        }
        let (name, numbers) = part.split_once('@')?;
        let trouble = *Trouble::ALL.iter().find(|trouble| trouble.name() == name)?;
        let (at, numbers) = numbers.split_once('/')?;
        let (target, micros) = numbers.split_once('/')?;
        let lasts = Duration::from_micros(micros.parse::<u32>().ok()?.into());
        Some(self.with(trouble, at.parse().ok()?, target.parse().ok()?, lasts))
    }
}
