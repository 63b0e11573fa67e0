use super::*;
use crate::source::watch::refetch::{SWEEP, Staleness};

const MS: Duration = Duration::from_millis(1);
const WAIT: Duration = Duration::from_secs(60);
const READ: WatchAction = WatchAction::Read { after_upset: false };
const READ_AFTER_UPSET: WatchAction = WatchAction::Read { after_upset: true };

struct Rig {
    machine: WatchMachine,
    health: ServerHealth,
    now: Instant,
}

fn reply(index: u64, body: u64) -> ReplyMeta {
    ReplyMeta { index: Some(index), digest: body << 32, content: body, ..ReplyMeta::default() }
}

fn streamed(index: u64, body: u64) -> ReplyMeta {
    ReplyMeta { streamed: true, ..reply(index, body) }
}

impl Rig {
    fn new(kind: WatchKind) -> Self {
        let options = ReadOptions { server: Server::Consul, wait: WAIT, max_stale: 2000 * MS, once: false };
        let now = Instant::now() + WAIT;
        Self {
            machine: WatchMachine::new(now, kind, options, Retry::default(), 1),
            health: ServerHealth::default(),
            now,
        }
    }

    /// Has read body 1 at index 10.
    fn synced() -> Self {
        let mut rig = Self::new(WatchKind::Plain);
        assert_eq!(rig.call(MS, reply(10, 1)), READ);
        rig
    }

    /// A reply that is to be read is accepted.
    fn step(&mut self, event: WatchEvent) -> WatchAction {
        let action = self.machine.step(self.now, event, &mut self.health);
        if matches!(action, WatchAction::Read { .. }) {
            self.machine.step(self.now, WatchEvent::Accepted, &mut self.health);
        }
        action
    }

    /// The call blocks if the machine would have it so.
    fn call(&mut self, takes: Duration, reply: ReplyMeta) -> WatchAction {
        let (started, wait) = (self.now, self.machine.blocking(self.now).map(|(_, wait)| wait));
        if wait.is_none() {
            self.step(WatchEvent::FetchStarted);
        }
        self.now += takes;
        self.step(WatchEvent::Replied { started, wait, recheck: false, reply })
    }

    fn fail(&mut self, kind: FailureKind) -> WatchAction {
        self.now += MS;
        self.step(WatchEvent::Failed(kind, Fault::Unreachable("down".into())))
    }

    fn plan(&self, change: impl FnOnce(&mut RefetchState)) -> CallPlan {
        let mut reported = RefetchState::default();
        change(&mut reported);
        self.machine.schedule(reported, &self.health)
    }

    fn index(&self) -> Option<u64> {
        self.machine.blocking(self.now).map(|(index, _)| index)
    }

    fn asks_leader(&self) -> bool {
        self.index().is_none() && !self.machine.allows_stale()
    }
}

#[test]
fn the_first_call_is_a_fetch_and_the_next_blocks_or_joins_the_sweep() {
    let mut rig = Rig::new(WatchKind::Plain);
    let start = rig.now;
    assert_eq!(rig.plan(|_| {}), CallPlan { fetch: Some((start, Use::Fetch, None)), ..CallPlan::default() });
    rig.call(MS, reply(10, 1));
    let plan = rig.plan(|_| {});
    assert_eq!((plan.hold, rig.index()), (Some((start, Use::Hold)), Some(10)));
    assert_eq!(plan.fetch, Some((start + SWEEP, Use::Routine, Some(Pacing::Sweep))));
    assert_eq!(rig.plan(|told| told.staleness = Staleness::Changed).fetch, Some((start, Use::Fetch, None)));
}

#[test]
fn a_process_that_renders_once_puts_off_its_first_blocking_query() {
    let mut rig = Rig::new(WatchKind::Plain);
    rig.machine.options.once = true;
    let start = rig.now;
    rig.call(MS, reply(10, 1));
    assert_eq!(rig.plan(|_| {}).hold, Some((start + ONCE_DELAY, Use::Hold)));
}

#[test]
fn a_deferred_subscription_fetches_after_its_stand_in_and_does_not_block() {
    assert_eq!(Rig::new(WatchKind::Plain).plan(|told| told.deferral = Deferral::Starting), CallPlan::default());
    let rig = Rig::synced();
    let plan = rig.plan(|told| told.deferral = Deferral::Active);
    assert_eq!((plan.hold, plan.fetch.unwrap().0), (None, rig.now - MS + WAIT));
}

#[test]
fn what_cannot_block_is_polled_from_the_leader() {
    let mut rig = Rig::new(WatchKind::Polled(WAIT));
    rig.call(Duration::ZERO, reply(10, 1));
    assert_eq!(rig.plan(|_| {}), CallPlan { fetch: Some((rig.now + WAIT, Use::Routine, None)), ..CallPlan::default() });
    assert!(!rig.machine.allows_stale());
}

#[test]
fn a_new_body_is_news_whatever_its_index_and_a_new_index_is_news_only_to_a_hint() {
    let mut rig = Rig::synced();
    assert_eq!([rig.call(MS, reply(11, 1)), rig.call(WAIT, reply(11, 2))], [WatchAction::Call, READ]);
    let mut hint = Rig::new(WatchKind::Hint);
    assert_eq!([hint.call(MS, reply(10, 1)), hint.call(MS, reply(11, 1))], [READ, READ]);
}

#[test]
fn the_end_of_a_wait_costs_no_fetch() {
    let mut rig = Rig::synced();
    assert_eq!((rig.call(WAIT + MS, reply(10, 1)), rig.index()), (WatchAction::Call, Some(10)));
}

#[test]
fn a_sweep_reads_in_full_only_if_the_index_has_moved_or_a_whole_wait_has_passed() {
    let mut rig = Rig::synced();
    rig.now += SWEEP;
    let started = rig.now;
    assert!(rig.machine.may_check_index(started) && !rig.machine.may_check_index(started + WAIT));
    let replies = [reply(11, 0), reply(9, 0), ReplyMeta { lag: WAIT, ..reply(10, 0) }, reply(10, 0)];
    let actions = replies.map(|reply| rig.step(WatchEvent::IndexChecked { started, reply }));
    assert_eq!(actions, [WatchAction::Fetch, WatchAction::Fetch, WatchAction::Fetch, WatchAction::Call]);
    assert_eq!(rig.plan(|_| {}).fetch.unwrap().0, started + SWEEP);
}

#[test]
fn a_server_that_lags_is_passed_over_and_is_a_fault_if_it_has_no_leader() {
    let mut rig = Rig::synced();
    assert!(rig.call(MS, ReplyMeta { lag: WAIT, ..reply(11, 2) }) == WatchAction::Call && rig.asks_leader());
    assert_eq!(rig.call(MS, reply(12, 3)), READ);
    assert_eq!(
        rig.call(MS, ReplyMeta { lag: WAIT, leaderless: true, ..reply(13, 4) }),
        WatchAction::Report(no_leader())
    );
}

#[test]
fn an_older_answer_from_another_server_never_replaces_a_newer_one() {
    let mut rig = Rig::synced();
    assert!(rig.call(WAIT, reply(8, 0)) == WatchAction::Call && rig.asks_leader());
    assert_eq!((rig.call(MS, reply(10, 1)), rig.health), (WatchAction::Call, ServerHealth::default()));
}

/// Has read body 2 at index 11, which a stream has given too.
fn streaming() -> Rig {
    let mut rig = Rig::synced();
    assert_eq!((rig.call(MS, streamed(11, 2)), rig.index()), (WatchAction::Call, None));
    assert_eq!((rig.call(MS, reply(11, 2)), rig.index()), (READ, Some(11)));
    rig
}

#[test]
fn a_stream_that_agreed_with_a_server_is_followed_with_no_other_call() {
    let mut rig = streaming();
    assert_eq!([rig.call(MS, streamed(12, 3)), rig.call(MS, streamed(15, 4))], [READ, READ]);
    assert_eq!(rig.index(), Some(15));
}

#[test]
fn a_server_confirms_a_streamed_answer_once_in_each_wait_however_busy_the_stream_is() {
    let mut rig = streaming();
    assert_eq!(rig.call(WAIT / 4, streamed(12, 3)), READ);
    assert_eq!(rig.machine.blocking(rig.now), Some((12, WAIT * 3 / 4 - MS)));
    assert_eq!((rig.call(WAIT * 3 / 4, streamed(13, 4)), rig.index()), (READ, None));
    assert_eq!((rig.call(MS, reply(13, 4)), rig.index()), (WatchAction::Call, Some(13)));
}

#[test]
fn a_streamed_step_back_or_to_an_empty_list_is_left_to_a_server() {
    for doubtful in [streamed(9, 0), streamed(11, 3), ReplyMeta { empty_list: true, ..streamed(12, 3) }] {
        let mut rig = streaming();
        assert_eq!((rig.call(MS, doubtful), rig.index()), (WatchAction::Call, None));
    }
}

#[test]
fn a_stream_that_does_not_catch_up_with_a_server_is_bypassed_for_a_while() {
    let mut rig = Rig::synced();
    assert_eq!([rig.call(MS, streamed(500, 0)), rig.call(MS, reply(10, 1))], [WatchAction::Call, WatchAction::Call]);
    assert_eq!(rig.machine.blocking(rig.now), Some((500, 1000 * MS)));
    assert_eq!(rig.call(1000 * MS, streamed(500, 0)), WatchAction::Call);
    assert_eq!((rig.machine.blocking(rig.now), rig.machine.may_stream(rig.now)), (Some((10, WAIT)), false));
    assert!(rig.machine.may_stream(rig.now + 2 * WAIT));
}

#[test]
fn a_stream_that_fails_is_bypassed_with_no_report() {
    let mut rig = Rig::synced();
    assert_eq!([rig.fail(FailureKind::Stream), rig.call(MS, reply(10, 1))], [WatchAction::Call, WatchAction::Call]);
    assert!(!rig.machine.may_stream(rig.now) && matches!(rig.fail(FailureKind::Stream), WatchAction::Report(_)));
}

#[test]
fn only_the_leader_takes_streamed_data_back() {
    let mut rig = streaming();
    assert_eq!([rig.call(MS, streamed(20, 3)), rig.call(WAIT, streamed(15, 2))], [READ, WatchAction::Call]);
    assert!(rig.call(MS, reply(15, 2)) == WatchAction::Call && rig.asks_leader());
    assert_eq!(
        [rig.call(MS, reply(15, 2)), rig.step(WatchEvent::Probed(Some(15)))],
        [WatchAction::Probe, READ_AFTER_UPSET]
    );
}

#[test]
fn an_answer_that_no_server_confirms_in_time_is_reported_once_and_then_read_again() {
    let mut rig = Rig::synced();
    assert_eq!(rig.machine.overdue_at(), Some(rig.now - MS + Duration::from_secs(150)));
    assert!(matches!(rig.step(WatchEvent::Overdue), WatchAction::Report(Fault::Unreachable(_))));
    assert_eq!((rig.machine.overdue_at(), rig.call(MS, reply(10, 1))), (None, READ));
}

#[test]
fn one_querys_index_going_back_is_no_loss_of_data_while_the_stores_has_not() {
    for (store, action) in [(Some(11), READ), (Some(9), READ_AFTER_UPSET), (None, READ_AFTER_UPSET)] {
        let mut rig = Rig::synced();
        assert_eq!([rig.call(WAIT, reply(4, 2)), rig.call(MS, reply(4, 2))], [WatchAction::Call, WatchAction::Probe]);
        assert_eq!(rig.step(WatchEvent::Probed(store)), action);
        assert_eq!((rig.health.resync_before.is_some(), rig.index()), (action != READ, Some(4)));
    }
}

#[test]
fn a_wake_for_nothing_and_then_a_lower_index_is_a_restored_snapshot() {
    let mut rig = Rig::synced();
    assert_eq!((rig.call(MS, reply(10, 1)), rig.index()), (WatchAction::Call, None));
    assert_eq!([rig.call(MS, reply(4, 2)), rig.call(MS, reply(4, 2))], [WatchAction::Call, READ_AFTER_UPSET]);
    assert!(rig.health.resync_before < rig.machine.fetch_started() && rig.health.resync_before.is_some());
}

#[test]
fn changes_that_others_find_soon_after_an_upset_are_put_down_to_it() {
    let mut rig = Rig::synced();
    rig.health.upset_at = Some(rig.now);
    assert_eq!([rig.call(MS, reply(11, 2)), rig.call(AFTERMATH, reply(12, 3))], [READ_AFTER_UPSET, READ]);
}

#[test]
fn one_cut_connection_is_not_reported_but_makes_a_change_suspect() {
    for (body, action) in [(1, WatchAction::Call), (2, READ_AFTER_UPSET)] {
        let mut rig = Rig::synced();
        assert_eq!((rig.fail(FailureKind::Cut), rig.index()), (WatchAction::Call, None));
        assert_eq!(rig.plan(|_| {}).fetch, Some((rig.now, Use::Routine, None)));
        assert_eq!(rig.call(MS, reply(11, body)), action);
    }
}

#[test]
fn the_first_answer_after_a_fault_is_read_even_if_it_is_the_same() {
    let mut rig = Rig::synced();
    assert!(matches!(rig.fail(FailureKind::Other), WatchAction::Report(_)) && !rig.machine.has_use_for_hold());
    assert_eq!((rig.call(MS, reply(10, 1)), rig.health.recovered_at), (READ_AFTER_UPSET, Some(rig.now)));
}

#[test]
fn a_retry_waits_its_turn_unless_another_subscription_has_recovered_since() {
    let mut rig = Rig::synced();
    rig.health.recovered_at = Some(rig.now);
    rig.fail(FailureKind::Other);
    assert!(matches!(rig.plan(|_| {}).fetch, Some((at, _, Some(Pacing::Retry))) if at > rig.now + 100 * MS));
    rig.health.recovered_at = Some(rig.now + MS);
    assert_eq!(rig.plan(|_| {}).fetch, Some((rig.now + MS, Use::Routine, None)));
}

#[test]
fn a_rate_limit_keeps_the_blocking_query_and_is_no_upset() {
    let mut rig = Rig::synced();
    assert_eq!((rig.fail(FailureKind::RateLimited), rig.index()), (WatchAction::Call, Some(10)));
    assert!(matches!(rig.fail(FailureKind::Overloaded), WatchAction::Report(_)));
    assert_eq!(rig.call(MS, reply(11, 2)), READ);
}

#[test]
fn a_refresh_fetches_at_once_even_in_a_pause() {
    let mut rig = Rig::synced();
    rig.fail(FailureKind::Other);
    rig.step(WatchEvent::Refresh);
    assert!(rig.plan(|_| {}).fetch.is_some_and(|(at, ..)| at <= rig.now) && rig.index().is_none());
}
