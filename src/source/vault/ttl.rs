//! The clock of anything that expires: when to renew it, and when to replace it.

use std::time::{Duration, Instant};

use super::error::{VaultError, VaultErrorKind};
use crate::config::{Command, Config, OnChange, Template, Window, duration};

/// Allows for fetching the replacement, and for the new task to start.
const FETCH_AND_START: Duration = Duration::from_secs(10);
/// Longer terms are cut to this, so that no sum of times overflows.
pub const LONGEST: Duration = Duration::from_secs(20 * 365 * 86_400);
/// Vault counts in whole seconds.
const SECOND: Duration = Duration::from_secs(1);

/// How long it can take from asking for new credentials until nothing uses the old ones.
pub fn lead(config: &Config) -> Duration {
    let limit = |command: Option<&Command>| {
        command.map_or(Duration::ZERO, |command| command.timeout.unwrap_or(Command::DEFAULT_TIMEOUT))
    };
    let of_template = |template: &Template| {
        let task = config.task.as_ref().filter(|_| template.on_change == OnChange::Restart);
        let usual = if task.is_some() { Window::BEFORE_RESTART } else { Window::OTHERWISE };
        let stop = task.map_or(Duration::ZERO, |task| limit(task.pre_stop.as_ref()) + task.kill_timeout);
        template.settle.unwrap_or(usual).max
            + template.splay.unwrap_or(config.splay)
            + limit(template.validate.as_ref())
            + limit(template.command.as_ref())
            + stop
    };
    config.templates.iter().map(of_template).max().unwrap_or_default() + FETCH_AND_START
}

/// Seconds, days, or one of Go's durations. Zero asks for the default.
pub fn parse_duration(text: &str) -> Option<Duration> {
    let (number, unit) = text.strip_suffix('d').map_or((text, 1), |days| (days, 86_400));
    let whole = number.parse::<u64>().ok().map(|count| Duration::from_secs(count.saturating_mul(unit)));
    whole.or_else(|| duration::parse(text).ok()).filter(|ttl| !ttl.is_zero())
}

/// What Vault grants: a time to live, and whether more can be asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    /// What is left.
    pub left: Duration,
    /// The whole of one term. More than `left` for something that was made earlier.
    pub length: Duration,
    pub renewable: bool,
}

impl Grant {
    pub fn new(length: Duration, renewable: bool) -> Self {
        Self { left: length, length, renewable }
    }

    /// The same, for one who can't renew it.
    pub fn fixed(self) -> Self {
        Self { renewable: false, ..self }
    }

    /// Whether a term that can't be renewed is too near its end to be worth starting on.
    pub fn is_nearly_due(&self, lead: Duration) -> bool {
        self.left <= lead.max(self.length / 5).min(self.length / 2) + self.length / 20
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Renewal {
    Possible,
    /// Vault is up but fails to renew, so a replacement may do better.
    Failing,
    Spent,
}

#[derive(Clone, Debug)]
pub struct Ttl {
    /// When the grant was asked for. Times count from requests, not answers, so they err on the early side.
    asked: Instant,
    ends: Instant,
    length: Duration,
    /// How much of its life had passed when it was first seen.
    age: Duration,
    wanted_lead: Duration,
    /// The least part of the term that is left at replacement. Random, so that a fleet's replacements spread out.
    spare: f64,
    renewal: Renewal,
    /// The last renewal granted less than was asked.
    was_short: bool,
}

impl Ttl {
    pub fn new(asked: Instant, grant: Grant, lead: Duration, rng: &mut fastrand::Rng) -> Self {
        let length = grant.length.max(grant.left).clamp(SECOND, LONGEST);
        let left = grant.left.min(length);
        Self {
            asked,
            ends: asked + left,
            length,
            age: length - left,
            wanted_lead: lead,
            spare: 0.1 + rng.f64() / 10.0,
            renewal: if grant.renewable { Renewal::Possible } else { Renewal::Spent },
            was_short: false,
        }
    }

    pub fn set_lead(&mut self, lead: Duration) {
        self.wanted_lead = lead;
    }

    pub fn ends(&self) -> Instant {
        self.ends
    }

    pub fn left(&self, now: Instant) -> Duration {
        self.ends.saturating_duration_since(now)
    }

    /// What a renewal asks for.
    pub fn length(&self) -> Duration {
        self.length
    }

    /// Always before the lead begins: only a renewal shows that the maximum is near, and the lead must be left then.
    pub fn renew_at(&self) -> Option<Instant> {
        let left = (self.lead() + self.length / 10).max(self.length / 3);
        (self.renewal != Renewal::Spent).then(|| self.before_end(left))
    }

    /// While a renewal may yet succeed nothing is replaced, so that an outage costs no restart.
    pub fn replace_at(&self) -> Instant {
        if self.renewal == Renewal::Possible { self.ends } else { self.replace_unrenewed_at() }
    }

    /// When to replace it if it will not be renewed again.
    pub fn replace_unrenewed_at(&self) -> Instant {
        self.before_end(self.lead())
    }

    pub fn is_renewable(&self) -> bool {
        self.renewal != Renewal::Spent
    }

    /// Whether it ends later than `other`, by more than the time that a request can take.
    pub fn outlasts(&self, other: &Self) -> bool {
        self.ends > other.ends + (other.length / 8).min(SECOND * 5)
    }

    pub fn renewed(&mut self, asked: Instant, granted: Duration) {
        let granted = granted.min(LONGEST);
        let before = std::mem::replace(&mut self.ends, asked + granted);
        let slack = SECOND + (self.length / 20).min(SECOND * 10);
        let stands_still = self.ends <= before + slack && before <= self.ends + slack;
        let is_short = granted < self.length;
        self.renewal = if granted.is_zero() || (is_short && stands_still) { Renewal::Spent } else { Renewal::Possible };
        // One short grant may be the maximum. A second that moves the end again shows that the role's term was changed.
        if self.renewal == Renewal::Possible && (!is_short || self.was_short || self.ends < before) {
            self.length = granted;
        }
        self.was_short = granted < self.length;
    }

    pub fn renewal_failed(&mut self, fault: &VaultError) {
        self.renewal = match fault.kind {
            VaultErrorKind::Down => Renewal::Possible,
            VaultErrorKind::Failed => Renewal::Failing,
            _ => Renewal::Spent,
        };
    }

    /// Takes note of the time that is left, as when someone else has renewed it or it was revoked.
    pub fn observe(&mut self, asked: Instant, left: Duration) {
        self.ends = asked + left.min(LONGEST);
    }

    /// A short lease can't spare all that is wanted, or credentials would be replaced as soon as they came.
    fn lead(&self) -> Duration {
        let life = self.age + self.left(self.asked);
        let most = (self.length * 2 / 3).min(life / 2);
        self.wanted_lead.max(self.length.mul_f64(self.spare)).min(most)
    }

    fn before_end(&self, left: Duration) -> Instant {
        self.asked + self.left(self.asked).saturating_sub(left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Task, TemplateSource};

    fn seconds(count: u64) -> Duration {
        Duration::from_secs(count)
    }

    fn term(start: Instant, length: u64, renewable: bool, seed: u64) -> Ttl {
        Ttl::new(start, Grant::new(seconds(length), renewable), seconds(50), &mut fastrand::Rng::with_seed(seed))
    }

    /// Renews as Vault would until the term is spent. Gives the time of replacement, and the number of renewals.
    fn run_out(length: u64, maximum: u64) -> (Duration, u32) {
        let start = Instant::now();
        let mut term = term(start, length, true, 1);
        let (mut now, mut renewals) = (start, 0);
        while let Some(at) = term.renew_at() {
            now = now.max(at);
            term.renewed(now, seconds(length.min(maximum - (now - start).as_secs())));
            renewals += 1;
        }
        (term.replace_at().max(now) - start, renewals)
    }

    #[test]
    fn the_lead_covers_settling_splay_pre_stop_and_the_stop() {
        let mut config =
            Config { templates: vec![Template::new(TemplateSource::File("a".into()))], ..Config::default() };
        assert_eq!(lead(&config), seconds(1) + FETCH_AND_START);
        config.splay = seconds(100);
        config.task = Some(Task { pre_stop: Some(Command::shell("drain")), ..Task::new(vec!["app".into()]) });
        assert_eq!(lead(&config), seconds(10 + 100 + 30 + 30) + FETCH_AND_START);
    }

    #[test]
    fn a_lease_is_replaced_a_lead_before_any_maximum() {
        for (length, lead) in [(6, 3), (30, 15), (120, 50), (3600, 360)] {
            for maximum in (length..length * 4).step_by(length as usize / 6) {
                let (replaced, renewals) = run_out(length, maximum);
                let left = seconds(maximum).saturating_sub(replaced);
                assert!(left + SECOND >= seconds(lead), "{length}/{maximum}: {left:?} left");
                assert!(replaced * 2 >= seconds(maximum), "{length}/{maximum}: replaced after {replaced:?}");
                assert!(renewals <= 20, "{length}/{maximum}: {renewals} renewals");
            }
        }
    }

    #[test]
    fn a_term_that_the_operator_shortens_is_still_renewed() {
        for shortened in [60, 600, 1500, 3000] {
            let mut term = term(Instant::now(), 3600, true, 1);
            let mut last = term.asked;
            for _ in 0..20 {
                let at = term.renew_at().expect("not spent");
                assert!(at >= last + seconds(10), "{shortened}");
                term.renewed(at, seconds(shortened));
                last = at;
            }
        }
    }

    #[test]
    fn replacements_of_a_long_term_are_spread_over_a_tenth_of_it() {
        let start = Instant::now();
        let times = (0..200).map(|seed| (term(start, 100_000, false, seed).replace_at() - start).as_secs());
        let (first, last) = (times.clone().min().unwrap(), times.max().unwrap());
        assert!((80_000..81_000).contains(&first) && (89_000..=90_000).contains(&last), "{first} {last}");
    }

    #[test]
    fn absurd_grants_overflow_nothing() {
        let start = Instant::now();
        let mut term = term(start, u64::MAX, true, 1);
        term.renewed(start, Duration::MAX);
        assert!(term.renew_at() < Some(term.replace_at()));
        term.renewed(start, Duration::ZERO);
        assert_eq!((term.renew_at(), term.replace_at()), (None, start));
    }
}
