//! Random histories of a cluster whose servers lag, are cut off, restored and rebuilt, behind an agent that may stream,
//! for a token whose rights change. The machine follows one service in virtual time.

use std::collections::BTreeMap;

use super::*;

const MS: Duration = Duration::from_millis(1);
const SECOND: Duration = Duration::from_secs(1);
const TICK: Duration = Duration::from_millis(50);
const MAX_STALE: Duration = Duration::from_secs(2);

/// What the service is at one index. Each change has a higher `value`, and zero is an empty list.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Version {
    index: u64,
    value: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Streaming {
    Off,
    On,
    /// The agent has it on, and the servers have it off.
    Broken,
}

struct Cluster {
    now: Instant,
    rng: fastrand::Rng,
    streaming: Streaming,
    /// The leader's history, oldest first, and its last index.
    log: Vec<Version>,
    raft_index: u64,
    values: u64,
    /// What the server that gives stale reads has, while it is cut off from the leader, and since when.
    follower: Option<(Version, Instant)>,
    /// The agent's copy, while no server updates it.
    frozen_stream: Option<Version>,
    may_read: bool,
    /// When the leader last went back to older data, or to none.
    reset_at: Option<Instant>,
}

impl Cluster {
    fn leader(&self) -> Version {
        *self.log.last().unwrap()
    }

    fn write(&mut self, is_empty: bool) {
        self.raft_index += self.rng.u64(1..4);
        self.values += 1;
        self.log.push(Version { index: self.raft_index, value: if is_empty { 0 } else { self.values } });
    }

    fn incident(&mut self, is_calm: bool) {
        match self.rng.u8(..if is_calm { 8 } else { 18 }) {
            0..8 => self.write(false),
            8 => self.write(true),
            9 => {
                self.log.truncate(self.rng.usize(1..=self.log.len()));
                self.reset_at = Some(self.now);
            }
            10 => {
                // The servers are rebuilt, and the agent keeps its copy for a while.
                self.frozen_stream = self.frozen_stream.or(Some(self.leader()));
                (self.raft_index, self.follower, self.reset_at) = (1, None, Some(self.now));
                self.log.clear();
                self.write(false);
            }
            11 => self.frozen_stream = self.frozen_stream.or(Some(self.leader())),
            // The agent turns to a server that is behind.
            12 => self.frozen_stream = Some(self.log[self.rng.usize(..self.log.len())]),
            13 => self.follower = self.follower.or(Some((self.leader(), self.now))),
            14 => self.may_read = false,
            _ => self.heal(),
        }
    }

    fn heal(&mut self) {
        (self.follower, self.frozen_stream, self.may_read) = (None, None, true);
    }

    fn reply(&self, streamed: bool, stale: bool) -> ReplyMeta {
        let follower = self.follower.filter(|_| stale && !streamed);
        let version = if streamed { self.frozen_stream } else { follower.map(|(version, _)| version) };
        let Version { index, value } = version.unwrap_or(self.leader());
        let value = if self.may_read { value } else { 0 };
        let lag = follower.map_or(Duration::ZERO, |(_, since)| self.now - since);
        ReplyMeta {
            index: Some(index),
            // A stream puts the same objects in another order.
            digest: value * 2 + u64::from(streamed && value != 0),
            content: value,
            leaderless: lag > MAX_STALE,
            lag,
            streamed,
            empty_list: value == 0,
            bytes: 100,
        }
    }
}

struct History {
    cluster: Cluster,
    machine: WatchMachine,
    health: ServerHealth,
    /// Incidents end here, and the history one confirmation later.
    quiet_from: Instant,
    is_calm: bool,
    /// What the owner was last told: a value, or a fault.
    told: Option<Result<u64, Fault>>,
    /// The last value that was not an empty list, and when it was read.
    newest: Option<(u64, Instant)>,
    /// When each value was last what the token should see.
    true_at: BTreeMap<u64, Instant>,
    server_reads: u32,
}

impl History {
    fn new(seed: u64) -> Self {
        let (now, mut rng) = (Instant::now(), fastrand::Rng::with_seed(seed));
        let wait = SECOND * [3, 20, 60][rng.usize(..3)];
        let options = ReadOptions { server: Server::Consul, wait, max_stale: MAX_STALE, once: false };
        let (is_calm, streaming) = (rng.u8(..5) == 0, rng.u8(..6));
        let mut cluster = Cluster {
            now,
            rng,
            streaming: [Streaming::Off, Streaming::Broken]
                .get(usize::from(streaming))
                .copied()
                .unwrap_or(Streaming::On),
            log: Vec::new(),
            raft_index: 50,
            values: 0,
            follower: None,
            frozen_stream: None,
            may_read: true,
            reset_at: None,
        };
        cluster.write(false);
        Self {
            cluster,
            machine: WatchMachine::new(now, WatchKind::Plain, options, Retry::default(), seed),
            health: ServerHealth::default(),
            quiet_from: now + wait * 20,
            is_calm,
            told: None,
            newest: None,
            true_at: BTreeMap::new(),
            server_reads: 0,
        }
    }

    fn is_true(&self) -> bool {
        self.cluster.may_read && self.told == Some(Ok(self.cluster.leader().value))
    }

    fn pass(&mut self, time: Duration) {
        self.cluster.now += time;
        if self.cluster.may_read {
            self.true_at.insert(self.cluster.leader().value, self.cluster.now);
        }
        // Bursts and long silences.
        let ticks_apart =
            if self.cluster.values.is_multiple_of(4) { 10 } else { self.machine.options.wait.as_secs() * 12 };
        if self.cluster.now >= self.quiet_from {
            self.cluster.heal();
        } else if time >= TICK && self.cluster.rng.u64(..ticks_apart) == 0 {
            self.cluster.incident(self.is_calm);
            // A value counts from when it is written.
            self.true_at.entry(self.cluster.leader().value).or_insert(self.cluster.now);
        }
        if let Some(Ok(value)) = self.told {
            let wrong_for = self.cluster.now - self.true_at[&value];
            assert!(wrong_for <= self.machine.confirmation_limit(), "{value} has passed for fresh too long");
        }
    }

    fn step(&mut self, event: WatchEvent) -> WatchAction {
        self.machine.step(self.cluster.now, event, &mut self.health)
    }

    fn call(&mut self) {
        let retry_at = self.machine.schedule(RefetchState::default(), &self.health).fetch.map(|(at, ..)| at);
        let start = self.machine.not_before(self.cluster.now).max(retry_at.filter(|_| self.machine.is_retrying()));
        while start.is_some_and(|start| self.cluster.now < start) {
            self.pass(TICK);
        }
        let (started, stale) = (self.cluster.now, self.machine.allows_stale());
        let blocking = self.machine.blocking(started);
        let streamed =
            blocking.is_some() && self.cluster.streaming != Streaming::Off && self.machine.may_stream(started);
        if streamed && self.cluster.streaming == Streaming::Broken {
            let action = self.step(WatchEvent::Failed(FailureKind::Stream, Fault::Unreachable("no stream".into())));
            assert_eq!(action, WatchAction::Call);
            return;
        }
        self.server_reads += u32::from(!streamed);
        let mut reply = self.cluster.reply(streamed, stale);
        match blocking {
            None => _ = self.step(WatchEvent::FetchStarted),
            Some((index, wait)) => {
                let end = started + wait.mul_f64(1.0 + self.cluster.rng.f64() / 16.0);
                while reply.index <= Some(index) && self.cluster.now < end {
                    self.pass(TICK);
                    // A server that is not woken gives what it found at the start. An agent gives its copy.
                    let latest = self.cluster.reply(streamed, stale);
                    if streamed || latest.index > Some(index) {
                        reply = latest;
                    }
                }
            }
        }
        self.pass(MS);
        let wait = blocking.map(|(_, wait)| wait);
        let mut action = self.step(WatchEvent::Replied { started, wait, recheck: false, reply });
        if action == WatchAction::Probe {
            action = self.step(WatchEvent::Probed(Some(self.cluster.leader().index)));
        }
        match action {
            WatchAction::Read { .. } => self.read(reply),
            WatchAction::Report(fault) => {
                assert!(self.cluster.follower.is_some() || reply.leaderless, "{fault:?}");
                self.told = Some(Err(fault));
            }
            _ => {}
        }
    }

    /// As the task of a Consul query does.
    fn read(&mut self, reply: ReplyMeta) {
        let (value, now) = (reply.content, self.cluster.now);
        if reply.empty_list {
            assert!(!reply.streamed, "a streamed empty list was believed");
            if !self.cluster.may_read {
                let denial = Fault::Refused("denied".into());
                self.step(WatchEvent::Failed(FailureKind::Other, denial.clone()));
                self.told = Some(Err(denial));
                return;
            }
            self.machine.reread_later(now);
            if self.told != Some(Ok(0)) && self.cluster.leader().value != 0 {
                self.step(WatchEvent::Accepted);
                self.machine.forget();
                self.step(WatchEvent::Refresh);
                return;
            }
        } else if let Some((before, at)) = self.newest.replace((value, now)) {
            let since = at.checked_sub(self.machine.confirmation_limit());
            let was_reset = self.cluster.reset_at.is_some_and(|reset| Some(reset) >= since) || !self.has(before);
            assert!(value >= before || was_reset, "{before} was followed by the older {value}");
        }
        self.step(WatchEvent::Accepted);
        self.told = Some(Ok(value));
    }

    fn has(&self, value: u64) -> bool {
        self.cluster.log.iter().any(|version| version.value == value)
    }

    fn play(mut self) {
        let end = self.quiet_from + self.machine.confirmation_limit();
        while self.cluster.now < end {
            self.call();
        }
        assert!(self.is_true(), "it ends on {:?}, not on {:?}", self.told, self.cluster.leader());
        if self.is_calm && self.cluster.streaming == Streaming::On {
            let waits = 20 + self.machine.confirmation_limit().as_secs() / self.machine.options.wait.as_secs();
            assert!(u64::from(self.server_reads) <= waits + 5, "servers were read {} times", self.server_reads);
        }
    }
}

#[test]
fn a_fresh_answer_was_true_a_stated_time_ago_and_never_gives_way_to_an_older_one() {
    let number = |name| std::env::var(name).ok().map(|text| text.parse::<u64>().unwrap());
    let seeds = number("BECALM_SEED").map_or(0..number("BECALM_HISTORIES").unwrap_or(600), |seed| seed..seed + 1);
    for seed in seeds {
        let outcome = std::panic::catch_unwind(|| History::new(seed).play());
        assert!(outcome.is_ok(), "BECALM_SEED={seed}");
    }
}
