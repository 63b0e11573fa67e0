//! The scheduler beside a model of Vault's leases and tokens, on a clock that jumps from one event to the next.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::json;

use super::super::attempts::VaultTiming;
use super::super::call::{Outcome, TokenFacts, VaultCall, VaultJob, VaultReply};
use super::super::error::{VaultError, VaultErrorKind};
use super::super::lifetime::Lifetime;
use super::super::lifetime::Renewable;
use super::super::session::Offer;
use super::super::ttl::Grant;
use super::Scheduler;
use crate::config::{Config, Task, Template, TemplateSource, Token};
use crate::model::vault::{Query, Secret};
use crate::model::{Answer, Update, WatchId};

pub const MOST_REQUESTS: usize = 8;
const LATENCY: f64 = 0.02;

/// A term and a maximum, in seconds.
pub type Limits = (f64, f64);
pub const FOREVER: Limits = (1e8, 1e8);

/// A token or a lease.
pub struct Granted {
    pub ends: f64,
    term: f64,
    last_end: f64,
    parent: Option<String>,
    made: f64,
    /// For a token whose uses are limited.
    pub uses: Option<u64>,
}

/// Times are seconds from the start.
pub struct World {
    pub scheduler: Scheduler,
    config: Config,
    pub now: f64,
    start: Instant,
    under_way: Vec<(f64, VaultJob)>,
    pub most_under_way: usize,
    pub calls: Vec<(f64, VaultCall)>,
    pub updates: Vec<(f64, WatchId, Update)>,
    /// When each `Expires` came, and the end that it gave. They are not among the updates.
    pub ends: Vec<(f64, f64)>,
    /// The token that a proxy adds to a request that has none.
    pub proxy_token: &'static str,
    pub granted: BTreeMap<String, Granted>,
    pub lease_limits: Limits,
    pub login_limits: Limits,
    pub login_uses: Option<u64>,
    /// A node that lags does not know a token for this long.
    pub lag: f64,
    /// Whether a request goes to that node.
    pub meets_lag: fn(usize) -> bool,
    /// The version of `versioned` that a read gets.
    pub version: u64,
    /// No certificate outlasts this.
    pub ca_ends: f64,
    /// What `kv` holds.
    pub stored: Option<&'static str>,
    /// What becomes of a call, in place of its answer.
    pub fault: fn(&VaultCall) -> Option<VaultErrorKind>,
}

pub fn read(path: &str) -> Query {
    Query::Read { path: path.to_owned(), params: Default::default() }
}

pub fn write(path: &str) -> Query {
    Query::Write { path: path.to_owned(), data: Default::default() }
}

impl World {
    pub fn new(change: impl FnOnce(&mut Config)) -> Self {
        let (templates, task) =
            (vec![Template::new(TemplateSource::File("a".into()))], Some(Task::new(vec!["app".into()])));
        let mut config = Config { templates, task, ..Config::default() };
        change(&mut config);
        Self {
            scheduler: Scheduler::new(&config, MOST_REQUESTS, 7),
            config,
            now: 0.0,
            start: Instant::now(),
            under_way: Vec::new(),
            most_under_way: 0,
            calls: Vec::new(),
            updates: Vec::new(),
            ends: Vec::new(),
            proxy_token: "",
            granted: BTreeMap::new(),
            lease_limits: (6.0, 20.0),
            login_limits: FOREVER,
            login_uses: None,
            lag: 0.0,
            meets_lag: |_| true,
            version: 1,
            ca_ends: f64::MAX,
            stored: Some("one"),
            fault: |_| None,
        }
    }

    /// With a lasting token, and one watch.
    pub fn watching(query: Query) -> Self {
        let mut world = Self::new(|_| {});
        world.give_token("first", FOREVER);
        world.watch(1, query);
        world
    }

    pub fn give_token(&mut self, name: &str, limits: Limits) {
        self.grant(name, limits, None);
        self.offer(Offer::Plain(Token::new(name)));
    }

    /// becalm is away for `time` seconds, and comes back with what it had stored. It has no offer or watch yet.
    pub fn restart(&mut self, time: f64) {
        let handover = self.scheduler.handover(self.instant());
        self.under_way.clear();
        self.now += time;
        self.scheduler = Scheduler::new(&self.config, MOST_REQUESTS, 7);
        self.scheduler.inherit(self.instant(), handover);
    }

    pub fn check_leases(&mut self) {
        self.scheduler.check_leases(self.instant());
    }

    pub fn revoke(&mut self, name: &str) {
        self.granted.get_mut(name).unwrap().ends = self.now;
    }

    /// The last secret that a watch was told.
    pub fn last_secret(&self) -> String {
        let mut told =
            self.updates.iter().zip(self.told()).filter(|((.., update), _)| matches!(update, Update::Answer(_)));
        told.rfind(|((_, id, _), _)| *id == WatchId(1)).unwrap().1.1
    }

    pub fn offer(&mut self, offer: Offer) {
        self.scheduler.offer(self.instant(), offer);
    }

    pub fn watch(&mut self, id: u64, query: Query) {
        self.scheduler.watch(self.instant(), WatchId(id), query);
    }

    pub fn retime(&mut self, config: &Config) {
        self.scheduler.retime(self.instant(), VaultTiming::new(config, 7));
    }

    pub fn refresh(&mut self, id: u64) {
        self.scheduler.refresh(self.instant(), WatchId(id));
    }

    pub fn unwatch(&mut self, id: u64) {
        self.scheduler.unwatch(self.instant(), WatchId(id));
    }

    pub fn run_until(&mut self, end: f64) {
        loop {
            let (now, at) = (self.instant(), self.now);
            let start = |job| self.under_way.push((at + LATENCY, job));
            let wake = self.scheduler.advance(now, start, |id, update| match update {
                Update::Expires(left) => self.ends.push((at, at + left.as_secs_f64())),
                update => self.updates.push((at, id, update)),
            });
            self.most_under_way = self.most_under_way.max(self.under_way.len());
            let wake = wake.map_or(f64::MAX, |wake| (wake - self.start).as_secs_f64() + 1e-6);
            let answered = self.under_way.first().map_or(f64::MAX, |(at, _)| *at);
            self.now = wake.min(answered).min(end);
            if self.now == answered {
                let (_, job) = self.under_way.remove(0);
                let outcome = self.answer(&job);
                self.calls.push((self.now, job.call.clone()));
                self.scheduler.finish(self.instant(), job, outcome);
            } else if self.now == end {
                return;
            }
        }
    }

    /// When a lease really ends, which its token has a say in.
    pub fn end_of(&self, name: &str) -> f64 {
        let granted = &self.granted[name];
        granted.ends.min(granted.parent.as_ref().map_or(f64::MAX, |parent| self.end_of(parent)))
    }

    /// Each update's time, and its secret's value or its kind.
    pub fn told(&self) -> Vec<(f64, String)> {
        let describe = |update: &Update| match update {
            Update::Answer(Answer::Secret(secret)) => secret.data["value"].as_str().unwrap().to_owned(),
            Update::Answer(Answer::Absent) => "absent".to_owned(),
            other => format!("{other:?}").split('(').next().unwrap().to_lowercase(),
        };
        self.updates.iter().map(|(at, _, update)| (*at, describe(update))).collect()
    }

    pub fn story(&self) -> String {
        self.told().into_iter().map(|(_, what)| what).collect::<Vec<_>>().join(", ")
    }

    pub fn count(&self, is_counted: impl Fn(&VaultCall) -> bool) -> usize {
        self.calls.iter().filter(|(_, call)| is_counted(call)).count()
    }

    fn instant(&self) -> Instant {
        self.start + Duration::from_secs_f64(self.now)
    }

    pub fn grant(&mut self, name: &str, (term, maximum): Limits, parent: Option<String>) -> Grant {
        let (made, uses) = (self.now, None);
        self.granted
            .insert(name.to_owned(), Granted { ends: made + term, term, last_end: made + maximum, parent, made, uses });
        Grant::new(Duration::from_secs_f64(term), true)
    }

    fn next_name(&self, kind: &str) -> String {
        format!("{kind} {}", self.granted.keys().filter(|name| name.starts_with(kind)).count() + 1)
    }

    pub fn is_alive(&self, name: &str) -> bool {
        self.granted.contains_key(name) && self.now < self.end_of(name)
    }

    fn answer(&mut self, job: &VaultJob) -> Outcome {
        if let Some(kind) = (self.fault)(&job.call) {
            return Err(VaultError::new(kind, "fault"));
        }
        let token = job.token.as_ref().map_or(self.proxy_token, Token::expose);
        let is_new = self.granted.get(token).is_some_and(|granted| self.now < granted.made + self.lag);
        if is_new && (self.meets_lag)(self.calls.len()) {
            return Err(VaultError::bad_token());
        }
        let outcome = self.serve(job, token);
        let is_free = match &job.call {
            VaultCall::Fetch(query) => query.needs_no_request(),
            call => *call == VaultCall::Probe,
        };
        if let Some(Granted { uses: Some(uses @ 1..), ends, .. }) = self.granted.get_mut(token).filter(|_| !is_free) {
            *uses -= 1;
            *ends = if *uses == 0 { self.now } else { *ends };
        }
        outcome
    }

    fn serve(&mut self, job: &VaultJob, token: &str) -> Outcome {
        match &job.call {
            VaultCall::ReuseCert(_) => Ok(VaultReply::Nothing),
            VaultCall::LogIn => {
                let name = self.next_name("token");
                let grant = Some(self.grant(&name, self.login_limits, None));
                self.granted.get_mut(&name).unwrap().uses = self.login_uses;
                Ok(VaultReply::Token(
                    Token::new(&name),
                    TokenFacts { grant, uses: self.login_uses, ..Default::default() },
                ))
            }
            VaultCall::Unwrap if self.granted.contains_key("inner") => {
                Err(VaultError::new(VaultErrorKind::Rejected, "used"))
            }
            VaultCall::Unwrap => {
                self.grant("inner", (6.0, 1e6), None);
                Ok(VaultReply::Token(Token::new("inner"), TokenFacts::default()))
            }
            _ if !self.is_alive(token) => Err(VaultError::bad_token()),
            VaultCall::LookUp => {
                let Granted { ends, term, last_end, uses, .. } = self.granted[token];
                let left = Duration::from_secs((ends - self.now) as u64);
                let grant = Grant { left, length: Duration::from_secs_f64(term), renewable: true };
                let uses = uses.map(|uses| uses - 1);
                Ok(VaultReply::Lookup(TokenFacts { grant: Some(grant), uses, created: last_end as u64, holder: None }))
            }
            VaultCall::Probe => Ok(VaultReply::Nothing),
            VaultCall::LookUpLease(name) if self.is_alive(name.expose()) => {
                let left = Duration::from_secs((self.granted[name.expose()].ends - self.now) as u64);
                Ok(VaultReply::Grant(Some(Grant::new(left, false))))
            }
            VaultCall::LookUpLease(_) => Err(VaultError::new(VaultErrorKind::Gone, "gone")),
            VaultCall::Renew { what: Renewable::Lease(name) | Renewable::Token(name), .. } => {
                if !self.is_alive(name.expose()) {
                    return Err(VaultError::new(VaultErrorKind::Gone, "gone"));
                }
                let granted = self.granted.get_mut(name.expose()).unwrap();
                let term = granted.term.min(granted.last_end.floor() - self.now.floor()).max(0.0);
                granted.ends = self.now + term;
                Ok(VaultReply::Grant(Some(Grant::new(Duration::from_secs_f64(term), true))))
            }
            VaultCall::Fetch(query) => Ok(self.fetch(query, token)),
        }
    }

    fn fetch(&mut self, query: &Query, token: &str) -> VaultReply {
        let fetches = self.count(|call| matches!(call, VaultCall::Fetch(_))) + 1;
        let (mut data, lifetime) = match query.path() {
            _ if query.reads_own_token() => (json!({"value": token}), Lifetime::OF_OWN_TOKEN),
            "kv" => match self.stored {
                Some(value) => (json!({"value": value}), Lifetime::STATIC),
                None => return VaultReply::Fetched(Answer::Absent, Lifetime::STATIC),
            },
            // It is due every 100 seconds, and Vault gets to it 3 seconds late.
            "rotating" => {
                let turn = ((self.now - 3.0) / 100.0).max(0.0).floor();
                let ttl = ((turn + 1.0) * 100.0 - self.now).max(0.0).round() as u64;
                (json!({"value": format!("turn {turn}"), "ttl": ttl}), Lifetime::Rotating(Duration::from_secs(ttl)))
            }
            // The same, but the countdown starts again on time.
            "scheduled" => {
                let (turn, ttl) = (((self.now - 3.0) / 100.0).max(0.0).floor(), (100.0 - self.now % 100.0) as u64);
                (json!({"value": format!("turn {turn}"), "ttl": ttl}), Lifetime::Rotating(Duration::from_secs(ttl)))
            }
            "versioned" => {
                let metadata = json!({"version": self.version});
                (json!({"value": format!("version {}", self.version), "metadata": metadata}), Lifetime::STATIC)
            }
            "encrypt" => (json!({"value": format!("result {fetches}")}), Lifetime::Lasting),
            "pki/issue/web" => {
                let grant = Grant::new(Duration::from_secs_f64((self.ca_ends - self.now).clamp(1.0, 1000.0)), false);
                (json!({"value": format!("certificate {fetches}")}), Lifetime::fixed(grant))
            }
            _ => {
                let name = self.next_name("lease");
                let grant = self.grant(&name, self.lease_limits, Some(token.to_owned()));
                let renew = Some(Renewable::Lease(Token::new(&name)));
                (json!({"value": name}), Lifetime::Expiring { grant, renew, dies_with_token: true })
            }
        };
        let data = std::mem::take(data.as_object_mut().unwrap());
        let secret = Secret {
            versioned: data.contains_key("metadata"),
            data,
            request_id: fetches.to_string(),
            ..Secret::default()
        };
        VaultReply::Fetched(Answer::Secret(Arc::new(secret)), lifetime)
    }
}
