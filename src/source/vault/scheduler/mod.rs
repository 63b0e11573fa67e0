//! All that is decided about Vault, with no I/O: events come in with their time, and jobs and updates go out.

use std::collections::BTreeMap;
use std::time::Instant;

use super::attempts::VaultTiming;
use super::call::{Outcome, Owner, Revocation, VaultJob};
use super::entry::SecretEntry;
use super::error::{VaultError, VaultErrorKind};
use super::session::{Offer, Session};
use crate::config::Config;
use crate::model::vault::Query;
use crate::model::{Update, WatchId};

/// How many results are remembered for queries that nothing watches.
const MOST_UNWATCHED: usize = 1000;

pub struct Scheduler {
    timing: VaultTiming,
    session: Session,
    entries: BTreeMap<Query, SecretEntry>,
    watches: BTreeMap<WatchId, Query>,
    pub most_requests: usize,
    requests: usize,
}

impl Scheduler {
    pub fn new(config: &Config, most_requests: usize, seed: u64) -> Self {
        Self {
            timing: VaultTiming::new(config, seed),
            session: Session::new(config.vault.renew_token),
            entries: BTreeMap::new(),
            watches: BTreeMap::new(),
            most_requests,
            requests: 0,
        }
    }

    /// Applies new timing to what is held, too.
    pub fn retime(&mut self, now: Instant, timing: VaultTiming) {
        self.session.retime(&timing);
        self.entries.values_mut().for_each(|entry| entry.retime(now, &timing));
        self.timing = timing;
    }

    pub fn offer(&mut self, now: Instant, offer: Offer) {
        self.session.offer(now, offer, &mut self.timing);
    }

    pub fn watch(&mut self, now: Instant, id: WatchId, query: Query) {
        let entry = self.entries.entry(query.clone()).or_insert_with(|| SecretEntry::new(now, query.clone()));
        entry.prune(now, &self.session);
        entry.watch(now, id);
        self.watches.insert(id, query);
    }

    pub fn unwatch(&mut self, now: Instant, id: WatchId) {
        if let Some(entry) = self.watches.remove(&id).and_then(|query| self.entries.get_mut(&query)) {
            entry.unwatch(now, id);
        }
    }

    /// Fetches again now, whatever is held.
    pub fn refresh(&mut self, now: Instant, id: WatchId) {
        if let Some(entry) = self.watches.get(&id).and_then(|query| self.entries.get_mut(query)) {
            entry.refresh(now);
        }
    }

    /// The host was suspended.
    pub fn resumed(&mut self) {
        self.entries.values_mut().for_each(SecretEntry::resumed);
    }

    /// What becalm holds that Vault can revoke: the leases, and the tokens of its own logins.
    pub fn revocations(&self, now: Instant) -> [Vec<Revocation>; 2] {
        let leases = self.entries.values().flat_map(|entry| entry.revocations(now, &self.session));
        [leases.collect(), self.session.revocations()]
    }

    pub fn finish(&mut self, now: Instant, job: VaultJob, mut outcome: Outcome) {
        self.requests -= 1;
        let (session, timing) = (&mut self.session, &mut self.timing);
        if let (Owner::Secret { token: Some(id), .. } | Owner::Lease { token: Some(id), .. }, Err(fault)) =
            (&job.owner, &mut outcome)
        {
            session.note_error(now, *id, fault, timing);
            if fault.kind == VaultErrorKind::Denied && job.token.is_none() {
                *fault =
                    VaultError::new(VaultErrorKind::Denied, "permission denied, and no token is set: set VAULT_TOKEN");
            }
        }
        match &job.owner {
            &Owner::NextToken { offers } => {
                let before = session.current();
                session.acquire_finished(now, job, offers, outcome, timing);
                if session.current() != before {
                    self.entries.values_mut().for_each(|entry| entry.token_changed(now));
                }
            }
            Owner::Token(id) => session.upkeep_finished(now, &job, *id, outcome, timing),
            Owner::Secret { query, .. } => {
                if let Some(entry) = self.entries.get_mut(query) {
                    entry.fetched(now, &job, outcome, session, timing);
                }
            }
            Owner::Lease { query, serial, .. } => {
                if let Some(entry) = self.entries.get_mut(query) {
                    entry.renewed(now, &job, *serial, outcome, timing);
                }
            }
        }
    }

    /// To be called after events, and at the time that it last returned. Each job must be given to `finish`.
    pub fn advance(
        &mut self,
        now: Instant,
        mut start: impl FnMut(VaultJob),
        mut send: impl FnMut(WatchId, Update),
    ) -> Option<Instant> {
        self.prune(now);
        while let Some(job) = self.next_job(now) {
            self.requests += 1;
            start(job);
        }
        for entry in self.entries.values_mut() {
            entry.notify(now, &self.session, &mut send);
        }
        // What is due and not started waits for a token or a free request, and an event brings either.
        let times = self.entries.values().flat_map(|entry| entry.times(&self.session));
        times.chain(self.session.times()).filter(|at| *at > now).min()
    }

    fn next_job(&mut self, now: Instant) -> Option<VaultJob> {
        if self.requests >= self.most_requests {
            return None;
        }
        let upkeep = self.session.next_job(now);
        let upkeep =
            upkeep.or_else(|| self.entries.values_mut().find_map(|entry| entry.next_renewal(now, &self.session)));
        // Slow fetches must leave room for renewals.
        if upkeep.is_some() || self.requests >= self.most_requests - self.most_requests / 4 {
            return upkeep;
        }
        let token = self.session.usable(now);
        let ready = self.entries.values_mut().filter(|entry| token.is_some() || entry.may_reuse());
        let due = ready.filter_map(|entry| Some((entry.fetch_at(&self.session).filter(|at| *at <= now)?, entry)));
        due.min_by_key(|(at, _)| *at).map(|(_, entry)| entry.fetch(now, &self.session, token))
    }

    fn prune(&mut self, now: Instant) {
        self.entries.retain(|_, entry| entry.prune(now, &self.session));
        let mut unwatched: Vec<_> =
            self.entries.values().filter(|entry| entry.is_idle()).map(|entry| entry.touched).collect();
        if unwatched.len() > MOST_UNWATCHED {
            let oldest_kept = *unwatched.select_nth_unstable_by(MOST_UNWATCHED - 1, |a, b| b.cmp(a)).1;
            self.entries.retain(|_, entry| !entry.is_idle() || entry.touched >= oldest_kept);
        }
        self.session.retain(|token| self.entries.values().any(|entry| entry.needs(token)));
    }
}

#[cfg(test)]
mod simulation;
#[cfg(test)]
mod tests;
