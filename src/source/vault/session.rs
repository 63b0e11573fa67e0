//! Which token to use: when to log in, unwrap, look up and renew.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tracing::{debug, info, warn};

use super::attempts::{Attempts, VaultTiming};
use super::call::{Outcome, Owner, Revocation, TokenFacts, TokenId, VaultCall, VaultJob, VaultReply};
use super::error::{VaultError, VaultErrorKind};
use super::lifetime::Renewable;
use super::token::HeldToken;
use super::ttl::Grant;
use crate::config::{Config, Token, duration};

/// For this long a new token that Vault does not know is put down to a node that lags. It doubles, up to the second,
/// while one token after another dies young.
const LAG: (Duration, Duration) = (Duration::from_secs(5), Duration::from_secs(60));

/// What the settings, or a file that they name, give for a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Offer {
    /// The credentials for a login are there, or have changed.
    Login,
    Plain(Token),
    Wrapped(Token),
    /// Requests go without a token, which suits a proxy that adds its own.
    Anonymous,
    /// Why there is none just now.
    Missing(String),
}

pub struct Session {
    renew: bool,
    /// The run ends as soon as it has rendered, so the term of a token is not worth one of its uses.
    is_brief: bool,
    /// Where the next token comes from.
    offer: Option<Offer>,
    /// Counts offers, so that a late answer about an earlier one is known.
    offers: u64,
    /// Since when the offer has been waiting to be taken up.
    wanted: Option<Instant>,
    attempts: Attempts,
    current: Option<TokenId>,
    /// The current token, and the earlier ones that leases still hang on.
    held: BTreeMap<TokenId, HeldToken>,
    taken: u64,
    /// The last current token that was found dead.
    last_dead: Option<Token>,
    /// See [`LAG`].
    lag: Duration,
    /// The token of an earlier run's login, which is tried before a new login.
    inherited: Option<(Token, Option<Grant>)>,
}

impl Session {
    pub fn new(config: &Config) -> Self {
        let is_stored = config.state.as_ref().is_some_and(|state| state.with_secrets);
        Self {
            renew: config.vault.renew_token,
            is_brief: config.once && config.task.is_none() && !is_stored,
            offer: None,
            offers: 0,
            wanted: None,
            attempts: Attempts::default(),
            current: None,
            held: BTreeMap::new(),
            taken: 0,
            last_dead: None,
            lag: LAG.0,
            inherited: None,
        }
    }

    pub fn inherit(&mut self, token: Token, grant: Option<Grant>) {
        self.inherited = Some((token, grant));
    }

    /// The token in use stays so until the offered one has proved good.
    pub fn offer(&mut self, now: Instant, offer: Offer, timing: &mut VaultTiming) {
        let in_use = self.current.and_then(|id| self.held.get(&id)).map(|held| held.token.clone());
        if offer == Offer::Login && self.logs_in() {
            // New credentials are no reason to give up a good token, only to try again sooner.
            return self.attempts.credential_changed(now);
        }
        // An agent may remove its file for a moment, and whoever reads one may remove it for good.
        if matches!(offer, Offer::Anonymous | Offer::Missing(_)) && (in_use.is_some() || self.wanted.is_some()) {
            return;
        }
        (self.offers, self.attempts, self.wanted) = (self.offers + 1, Attempts::default(), None);
        match &offer {
            Offer::Plain(token) if in_use == Some(Some(token.clone())) => {}
            Offer::Plain(token) if self.is_brief && self.taken == 0 => {
                let held = self.take(now, now, Some(token.clone()), TokenFacts::default(), timing);
                (held.is_unproven, held.look_up_from) = (true, now);
            }
            Offer::Login | Offer::Plain(_) | Offer::Wrapped(_) => self.wanted = Some(now),
            // A proxy may add a token of its own, whose end is the end of the leases too.
            Offer::Anonymous => self.take(now, now, None, TokenFacts::default(), timing).suspect = true,
            Offer::Missing(cause) => {
                self.attempts.login_failed(now, VaultError::new(VaultErrorKind::Rejected, cause), timing)
            }
        }
        self.offer = Some(offer);
    }

    pub fn current(&self) -> Option<TokenId> {
        self.current
    }

    /// The token for a fetch. There is none while its successor is expected, as a lease would be replaced at once.
    pub fn usable(&self, now: Instant) -> Option<TokenId> {
        let held = self.held.get(&self.current?)?;
        let has_ended = self.logs_in() && held.term.as_ref().is_some_and(|term| term.ends() <= now);
        let is_awaited = self.attempts.fault().is_none()
            && (self.attempts.is_busy() || self.next_token_at().is_some_and(|at| at <= now));
        self.current.filter(|_| !has_ended && !is_awaited)
    }

    /// Whether a fetch may spend a use of the current token.
    pub fn may_fetch(&self) -> bool {
        self.current_token().is_none_or(HeldToken::may_fetch)
    }

    /// A fetch is due that the current token has no use for.
    pub fn want_uses(&mut self, now: Instant) {
        if self.logs_in() {
            self.wanted = self.wanted.or(Some(now));
        }
    }

    /// Counts a request against the token's uses.
    pub fn spend(&mut self, id: TokenId) {
        if let Some(held) = self.held.get_mut(&id) {
            (held.uses, held.may_use_up) = (held.uses.map(|uses| uses.saturating_sub(1)), false);
        }
    }

    /// The request did not reach Vault.
    pub fn refund(&mut self, id: TokenId) {
        if let Some(uses) = self.held.get_mut(&id).and_then(|held| held.uses.as_mut()) {
            *uses += 1;
        }
    }

    pub fn held(&self, id: TokenId) -> Option<&HeldToken> {
        self.held.get(&id)
    }

    pub fn current_token(&self) -> Option<&HeldToken> {
        self.held.get(&self.current?)
    }

    /// Whether it is the token of a login, and has no use to spare. Its leases stay until it nears its end.
    pub fn is_parked(&self, id: TokenId) -> bool {
        self.logs_in() && self.held.get(&id).is_some_and(HeldToken::is_spent)
    }

    /// Whether Vault is being asked if it knows the current token. Until it has said, a refusal means little.
    pub fn is_in_doubt(&self) -> bool {
        self.current_token().is_some_and(|held| held.is_unproven && held.suspect)
    }

    /// Why a fetch that is due has no token, and whether the retries are used up.
    pub fn obstacle(&self) -> Option<(VaultError, bool)> {
        if !self.may_fetch() && !self.logs_in() {
            let cause = "the token has one use left, and using it would revoke the token and its leases";
            return Some((VaultError::new(VaultErrorKind::Rejected, cause), false));
        }
        Some((self.attempts.fault()?.clone(), self.attempts.is_exhausted()))
    }

    pub fn token(&self, id: TokenId) -> Option<Token> {
        self.held.get(&id)?.token.clone()
    }

    pub fn is_alive(&self, id: TokenId) -> bool {
        self.held.contains_key(&id)
    }

    /// When a token ends unless it is renewed, if that is known.
    pub fn end_of(&self, id: TokenId) -> Option<Instant> {
        Some(self.held.get(&id)?.term.as_ref()?.ends())
    }

    /// The tokens that becalm logged in for. One that it was given may be in use elsewhere.
    pub fn revocations(&self) -> Vec<Revocation> {
        let own = self.held.values().filter_map(|held| held.token.clone()).filter(|_| self.logs_in());
        own.map(|token| Revocation { what: Renewable::Token(token.clone()), token: Some(token) }).collect()
    }

    /// Lets go of the earlier tokens that are not needed.
    pub fn retain(&mut self, is_needed: impl Fn(TokenId) -> bool) {
        self.held.retain(|id, _| self.current == Some(*id) || is_needed(*id));
        let logs_in = self.logs_in();
        for (id, held) in self.held.iter_mut().filter(|(_, held)| held.is_spent() && !logs_in) {
            held.may_use_up = !is_needed(*id);
        }
    }

    pub fn retime(&mut self, timing: &VaultTiming) {
        self.held.values_mut().filter_map(|held| held.term.as_mut()).for_each(|term| term.set_lead(timing.lead));
    }

    /// Every time at which a job comes due.
    pub fn times(&self) -> impl Iterator<Item = Instant> {
        let upkeep = self.held.iter().filter_map(|(id, held)| held.next(self.current == Some(*id)));
        upkeep.map(|(at, _)| at).chain(self.next_token_at())
    }

    pub fn next_job(&mut self, now: Instant) -> Option<VaultJob> {
        let current = self.current;
        for (id, held) in &mut self.held {
            if let Some((_, upkeep)) = held.next(current == Some(*id)).filter(|(at, _)| *at <= now) {
                held.attempts.start();
                let call = held.call(now, upkeep);
                return Some(VaultJob { owner: Owner::Token(*id), call, token: held.token.clone(), asked: now });
            }
        }
        self.next_token_at().filter(|at| *at <= now)?;
        let (call, token) = match self.offer.as_ref()? {
            Offer::Login if let Some((token, _)) = &self.inherited => (VaultCall::LookUp, Some(token.clone())),
            Offer::Login => (VaultCall::LogIn, None),
            Offer::Plain(token) => (VaultCall::LookUp, Some(token.clone())),
            Offer::Wrapped(token) => (VaultCall::Unwrap, Some(token.clone())),
            Offer::Anonymous | Offer::Missing(_) => return None,
        };
        self.attempts.start();
        Some(VaultJob { owner: Owner::NextToken { offers: self.offers }, call, token, asked: now })
    }

    /// The outcome of a step towards the next token.
    pub fn acquire_finished(
        &mut self,
        now: Instant,
        job: VaultJob,
        offers: u64,
        outcome: Outcome,
        timing: &mut VaultTiming,
    ) {
        if offers != self.offers {
            return;
        }
        let inherited = self.inherited.clone().filter(|_| self.logs_in());
        let (token, facts, looked_up) = match (&job.call, outcome) {
            // A wrapper opens once, so from here on the offer is what it held.
            (VaultCall::Unwrap, Ok(VaultReply::Token(token, _))) => {
                return self.offer(now, Offer::Plain(token), timing);
            }
            (VaultCall::LogIn, Ok(VaultReply::Token(token, facts))) => (Some(token), facts, false),
            (VaultCall::LookUp, Ok(VaultReply::Lookup(facts))) => (job.token, facts, true),
            (VaultCall::LookUp, Ok(VaultReply::Grant(grant))) => {
                (job.token, TokenFacts { grant, ..TokenFacts::default() }, true)
            }
            // A token need not have the right to look itself up.
            (VaultCall::LookUp, Err(fault)) if fault.kind == VaultErrorKind::Denied && job.token != self.last_dead => {
                debug!("the Vault token may not look itself up, so it is taken to last");
                let grant = inherited.as_ref().and_then(|(_, grant)| *grant);
                (job.token, TokenFacts { grant, ..TokenFacts::default() }, false)
            }
            (VaultCall::LookUp, Err(fault)) if inherited.is_some() && !fault.is_transient() => {
                info!("the stored Vault token has expired or was revoked");
                (self.inherited, self.attempts) = (None, Attempts::default());
                return;
            }
            (_, outcome) => return self.acquire_failed(now, &job.call, outcome.err(), timing),
        };
        let (is_first, is_login) = (self.taken == 0, job.call == VaultCall::LogIn);
        let was_spent = self.current_token().is_some_and(HeldToken::is_spent);
        let life = facts.grant.map_or_else(
            || "has no known end".to_owned(),
            |grant| format!("is good for {}", duration::display(grant.left)),
        );
        let is_worth_a_lookup = facts.uses.is_none() && !self.is_brief;
        let held = self.take(now, job.asked, token, facts, timing);
        (held.may_look_up, held.is_unproven, held.suspect) = (looked_up, is_login, is_login && is_worth_a_lookup);
        held.may_use_up = is_login && held.uses == Some(1);
        match job.call {
            VaultCall::LogIn if is_first => info!("logged in to Vault; the token {life}"),
            VaultCall::LogIn if was_spent => debug!("logged in to Vault again, as the token has no use to spare"),
            VaultCall::LogIn => {
                info!("logged in to Vault again, as the token was near or past its end; the new one {life}")
            }
            _ if inherited.is_some() => info!("going on with the stored Vault token, which {life}"),
            _ if is_first => debug!("the Vault token {life}"),
            _ => info!("using a new Vault token, which {life}"),
        }
    }

    /// The outcome of a renewal or a lookup of a token that is held.
    pub fn upkeep_finished(
        &mut self,
        now: Instant,
        job: &VaultJob,
        id: TokenId,
        outcome: Outcome,
        timing: &mut VaultTiming,
    ) {
        let is_replaceable = self.logs_in() || self.current != Some(id);
        let Some(held) = self.held.get_mut(&id) else { return };
        let is_lookup = matches!(job.call, VaultCall::LookUp | VaultCall::Probe);
        if is_lookup {
            held.looked_up(now);
        }
        held.is_unproven = false;
        let is_proxys = held.token.is_none();
        match outcome {
            Ok(VaultReply::Lookup(TokenFacts { grant, created, holder, .. }))
                if is_proxys && held.created != Some(created) =>
            {
                held.attempts.succeeded(now);
                held.suspect = false;
                if held.created.is_none() {
                    held.holder = holder;
                    (held.created, held.term) =
                        (Some(created), grant.map(|grant| timing.term(job.asked, grant.fixed())));
                } else if self.current == Some(id) {
                    info!("the proxy in front of Vault has a new token");
                    let facts = TokenFacts { grant: grant.map(Grant::fixed), holder, ..TokenFacts::default() };
                    self.take(now, job.asked, None, facts, timing).created = Some(created);
                }
                return;
            }
            Ok(reply) => {
                let grant = match reply {
                    VaultReply::Grant(grant) => grant,
                    VaultReply::Lookup(facts) => {
                        (held.holder, held.uses) = (facts.holder, facts.uses.filter(|_| !is_proxys));
                        facts.grant
                    }
                    _ => None,
                };
                let left = grant.map_or(Duration::ZERO, |grant| grant.left);
                held.attempts.succeeded(now);
                held.suspect = false;
                held.may_look_up |= job.call == VaultCall::LookUp && !is_proxys;
                match &mut held.term {
                    Some(term) if !is_lookup => {
                        debug!("renewed the Vault token for {}", duration::display(left));
                        term.renewed(job.asked, left);
                    }
                    Some(term) if term.renew_at().is_none() && job.call == VaultCall::LookUp => {
                        term.observe(job.asked, left)
                    }
                    _ => {}
                }
            }
            Err(fault)
                if (fault.kind == VaultErrorKind::BadToken && !is_proxys)
                    || (is_lookup && held.may_look_up && fault.kind == VaultErrorKind::Denied) =>
            {
                held.attempts.succeeded(now);
                held.attempts.resume_at(held.look_up_from.max(now + Duration::from_millis(500)));
                return self.unknown_to_vault(now, id, timing);
            }
            Err(fault) => {
                debug!("could not {} the Vault token: {}", if is_lookup { "look up" } else { "renew" }, fault.cause);
                held.suspect = if is_lookup { held.suspect && fault.is_transient() } else { !fault.is_transient() };
                let term = held.term.as_mut().filter(|_| !is_lookup);
                held.attempts.failed(now, fault.clone(), timing);
                if let Some(term) = term {
                    term.renewal_failed(&fault);
                    held.attempts.hurry(now, term);
                }
            }
        }
        // Whoever renews a token that we don't is trusted to replace it too.
        if self.renew && !is_replaceable && !is_proxys {
            held.announce_end(now);
        }
    }

    /// Takes note of a fault that a request with this token met.
    pub fn note_error(&mut self, now: Instant, id: TokenId, fault: &VaultError, timing: &mut VaultTiming) {
        match (fault.kind, self.held.get_mut(&id).filter(|held| held.token.is_some())) {
            (VaultErrorKind::BadToken, Some(_)) => self.unknown_to_vault(now, id, timing),
            (VaultErrorKind::Denied, Some(held)) => {
                held.suspect |= held.may_look_up || held.is_unproven || held.uses.is_some()
            }
            _ => {}
        }
    }

    fn logs_in(&self) -> bool {
        self.offer == Some(Offer::Login)
    }

    fn next_token_at(&self) -> Option<Instant> {
        let near_end = self.current_token().filter(|_| self.logs_in()).and_then(HeldToken::replace_at);
        self.attempts.allow(self.wanted.or(near_end)?)
    }

    fn take(
        &mut self,
        now: Instant,
        asked: Instant,
        token: Option<Token>,
        TokenFacts { grant, uses, holder, .. }: TokenFacts,
        timing: &mut VaultTiming,
    ) -> &mut HeldToken {
        let term = grant.map(|grant| timing.term(asked, Grant { renewable: grant.renewable && self.renew, ..grant }));
        self.taken += 1;
        let id = TokenId(self.taken);
        let mut held = HeldToken::new(now, token, term);
        (held.uses, held.holder) = (uses, holder);
        (self.current, self.wanted, self.inherited) = (Some(id), None, None);
        self.attempts.succeeded(now);
        self.held.entry(id).or_insert(held)
    }

    fn acquire_failed(&mut self, now: Instant, call: &VaultCall, fault: Option<VaultError>, timing: &mut VaultTiming) {
        let fault = fault.unwrap_or_else(VaultError::garbled);
        if self.attempts.forgive_lag(now, &fault) {
            return;
        }
        let fault = match (call, fault) {
            (VaultCall::LogIn, fault) if fault.kind == VaultErrorKind::BadCredential => {
                fault.during("can't log in, and won't try again soon unless the credential changes")
            }
            (VaultCall::LogIn, fault) => fault.during("can't log in"),
            (VaultCall::Unwrap, fault) => fault.during("can't unwrap the token"),
            (_, fault) if fault.kind == VaultErrorKind::Denied => VaultError::bad_token(),
            (_, fault) => fault,
        };
        // With no token at all, the secrets that wait for one report the fault.
        if self.current.is_some()
            && fault.kind != VaultErrorKind::Down
            && !self.attempts.fault().is_some_and(|last| *last == fault || last.is_like(&fault))
        {
            warn!("keeping the old Vault token, as there is no new one: {}", fault.cause);
        }
        let is_transient = fault.is_transient();
        self.attempts.login_failed(now, fault, timing);
        if !is_transient {
            // A wrapper won't open at a second try.
            self.wanted.take_if(|_| *call == VaultCall::Unwrap);
        } else if let Some(term) = self.current.and_then(|id| self.held.get(&id)?.term.as_ref()) {
            self.attempts.hurry(now, term);
        }
    }

    fn unknown_to_vault(&mut self, now: Instant, id: TokenId, timing: &mut VaultTiming) {
        let (lag, is_brief_given) = (self.lag, self.is_brief && !self.logs_in());
        let Some(held) = self.held.get_mut(&id) else { return };
        let may_be_alive = held.term.as_ref().is_none_or(|term| now < term.ends()) && held.uses != Some(0);
        if now < held.since + lag && may_be_alive && !is_brief_given {
            debug!("Vault does not know the new token; asking again, as a node may lag");
            (held.suspect, held.is_unproven) = (true, true);
            return;
        }
        let is_young = now < held.since + lag + LAG.1;
        self.lag = if is_young && self.logs_in() { (lag * 2).min(LAG.1) } else { LAG.0 };
        self.discard_dead(now, id, timing);
    }

    fn discard_dead(&mut self, now: Instant, id: TokenId, timing: &mut VaultTiming) {
        let Some(held) = self.held.remove(&id) else { return };
        if self.current.take_if(|current| *current == id).is_none() {
            return;
        }
        let what_next = if self.logs_in() { "logging in again" } else { "waiting for another" };
        warn!(topic = "source", "the Vault token has expired or was revoked, and its leases with it; {what_next}");
        self.last_dead = held.token;
        if self.wanted.is_some() || self.attempts.is_busy() || self.attempts.fault().is_some() {
            // The search for the next one is already on.
            self.wanted = self.wanted.or(self.logs_in().then_some(now));
            return;
        }
        // Without a login, the same token is tried now and then, in case Vault comes to know it again.
        self.wanted = Some(now);
        if !self.logs_in() {
            self.attempts.login_failed(now, VaultError::bad_token(), timing);
        }
    }
}
