//! All that is decided about Vault, with no I/O: events come in with their time, and jobs and updates go out.

use std::collections::BTreeMap;
use std::time::Instant;

use foldhash::HashMap;

use super::attempts::VaultTiming;
use super::call::{Outcome, Owner, Revocation, VaultJob};
use super::entry::SecretEntry;
use super::error::{VaultError, VaultErrorKind};
use super::handover::{HandedTerm, Handover};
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
    watches: HashMap<WatchId, Query>,
    pub most_requests: usize,
    requests: usize,
    /// What an earlier run left, until this one has a token.
    inherited: Option<Handover>,
}

impl Scheduler {
    pub fn new(config: &Config, most_requests: usize, seed: u64) -> Self {
        Self {
            timing: VaultTiming::new(config, seed),
            session: Session::new(config),
            entries: BTreeMap::new(),
            watches: HashMap::default(),
            most_requests,
            requests: 0,
            inherited: None,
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
        self.take_up_leases(now);
    }

    /// Takes what an earlier run left. To be called before the first offer.
    pub fn inherit(&mut self, now: Instant, handover: Handover) {
        if let Some(token) = handover.token.clone() {
            self.session.inherit(token, handover.term.map(|term| term.grant(now)));
        }
        self.inherited = Some(handover);
    }

    /// What the next run should have.
    pub fn handover(&self, now: Instant) -> Handover {
        let Some(held) = self.session.current_token() else { return self.inherited.clone().unwrap_or_default() };
        // To check it would take its last use.
        if held.is_spent() {
            return Handover::default();
        }
        let leases = self.entries.values().filter_map(|entry| entry.hand_over(now, &self.session)).collect();
        Handover { token: held.token.clone(), term: held.term.as_ref().map(HandedTerm::of), leases }
    }

    /// The leases of an earlier run hold only if this one has come to the same token.
    fn take_up_leases(&mut self, now: Instant) {
        let Some(id) = self.session.current() else { return };
        let Some(handover) = self.inherited.take().filter(|it| it.token == self.session.token(id)) else { return };
        for lease in handover.leases {
            let entry = self.entries.entry(lease.query.clone());
            let entry = entry.or_insert_with(|| SecretEntry::new(now, lease.query.clone()));
            entry.inherit(now, lease, id, &mut self.timing);
        }
    }

    pub fn has_token(&self) -> bool {
        self.session.current().is_some()
    }

    /// Asks now whether any lease has been revoked.
    pub fn check_leases(&mut self, now: Instant) {
        self.entries.values_mut().for_each(|entry| entry.check(now));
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
        let (before, was_in_doubt) = (session.current(), session.is_in_doubt());
        if let (Some(id), Err(VaultError { kind: VaultErrorKind::Down, .. })) = (job.spends(), &outcome) {
            session.refund(id);
        }
        if let (Owner::Secret { token: Some(id), .. } | Owner::Lease { token: Some(id), .. }, Err(fault)) =
            (&job.owner, &mut outcome)
        {
            session.note_error(now, *id, fault, timing);
            if fault.kind == VaultErrorKind::Denied && job.token.is_none() {
                fault.cause = "permission denied, and no token is set: set VAULT_TOKEN".to_owned();
            } else if matches!(job.owner, Owner::Lease { .. })
                && fault.kind == VaultErrorKind::BadToken
                && session.token(*id).is_some()
            {
                *fault = VaultError::new(VaultErrorKind::Failed, "a node does not know the token yet");
            }
        }
        match &job.owner {
            &Owner::NextToken { offers } => session.acquire_finished(now, job, offers, outcome, timing),
            Owner::Token(id) => session.upkeep_finished(now, &job, *id, outcome, timing),
            Owner::Secret { query, .. } => {
                if let Some(entry) = self.entries.get_mut(query) {
                    entry.fetched(now, &job, outcome, session, timing);
                }
            }
            Owner::Lease { query, serial, .. } => {
                if let Some(entry) = self.entries.get_mut(query) {
                    entry.upkeep_finished(now, &job, *serial, outcome, timing);
                }
            }
        }
        let entries = self.entries.values_mut();
        match self.session.current() {
            None if before.is_some() => entries.for_each(|entry| entry.token_died(now)),
            current if current != before => entries.for_each(|entry| entry.token_changed(now)),
            _ if was_in_doubt && !self.session.is_in_doubt() => entries.for_each(SecretEntry::token_proven),
            _ => {}
        }
        self.take_up_leases(now);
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
            job.spends().into_iter().for_each(|id| self.session.spend(id));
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
        let is_due = |entry: &SecretEntry, session: &Session| entry.fetch_at(session).filter(|at| *at <= now);
        if !self.session.may_fetch()
            && self.entries.values().any(|it| is_due(it, &self.session).is_some() && !it.may_fetch(now, &self.session))
        {
            self.session.want_uses(now);
        }
        let upkeep = self.session.next_job(now);
        let upkeep =
            upkeep.or_else(|| self.entries.values_mut().find_map(|entry| entry.next_upkeep(now, &self.session)));
        // Slow fetches must leave room for renewals.
        if upkeep.is_some() || self.requests >= self.most_requests - self.most_requests / 4 {
            return upkeep;
        }
        let due = self.entries.values_mut().filter_map(|entry| Some((is_due(entry, &self.session)?, entry)));
        let ready = due.filter(|(_, entry)| entry.may_fetch(now, &self.session));
        ready.min_by_key(|(at, _)| *at).map(|(_, entry)| entry.fetch(now, &self.session))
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
