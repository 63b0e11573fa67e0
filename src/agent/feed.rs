//! The lists of one caller, kept current from their source, for requests to wait on.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{Notify, watch};

use super::encode;
use super::news::{Clock, News, NewsSender};
use crate::engine::{Effect, Lists, Served, Time};
use crate::model::{Query, Update, WatchId};
use crate::source::{Rights, Source};
use crate::telemetry::health::ListKey;

/// If Consul takes longer to say what a token may read, it counts as away, and the last answer stands.
const RIGHTS_TIMEOUT: Duration = Duration::from_secs(2);

static FEEDS_MADE: AtomicU64 = AtomicU64::new(0);

pub struct Feed {
    /// See [`ListKey::caller`].
    number: u64,
    state: Mutex<FeedState>,
    /// Unset for Nomad's services, which are read with the agent's own token.
    rights: Option<Rights>,
    clock: Clock,
    news: NewsSender,
    timer_moved: Notify,
}

struct FeedState {
    lists: Lists,
    source: Box<dyn Source + Send>,
    published: HashMap<Query, Arc<Published>>,
}

struct Published {
    page: watch::Sender<Arc<Page>>,
    /// When the last question about rights that was answered with a yes began, and the index that it was about.
    /// Locked during one.
    allowed: tokio::sync::Mutex<Option<(Instant, u64)>>,
}

/// A list at one moment. Its body is made once, however many requests get it.
pub struct Page {
    pub served: Served,
    pub body: Option<Bytes>,
}

/// One request's hold on a list.
pub struct Reading {
    feed: Arc<Feed>,
    query: Query,
    published: Arc<Published>,
}

impl Feed {
    pub fn new(
        lists: Lists,
        source: Box<dyn Source + Send>,
        rights: Option<Rights>,
        clock: Clock,
        news: NewsSender,
    ) -> Self {
        let state = Mutex::new(FeedState { lists, source, published: HashMap::default() });
        let number = FEEDS_MADE.fetch_add(1, Ordering::Relaxed);
        Self { number, state, rights, clock, news, timer_moved: Notify::new() }
    }

    /// Takes in the source's news, and keeps the timers.
    pub async fn run(self: Arc<Self>, mut updates: UnboundedReceiver<(WatchId, Update)>) {
        loop {
            let wake = self.look(|lists, _| lists.poll_timeout());
            tokio::select! {
                Some((id, update)) = updates.recv() => self.act(|lists, now| lists.update(now, id, update)),
                () = self.clock.sleep_until(wake) => self.act(Lists::tick),
                () = self.timer_moved.notified() => {}
            }
        }
    }

    pub fn open(self: &Arc<Self>, query: &Query) -> Option<Reading> {
        self.act(|lists, now| lists.open(now, query));
        let published = self.state.lock().published.get(query)?.clone();
        Some(Reading { feed: self.clone(), query: query.clone(), published })
    }

    pub fn look<T>(&self, look: impl FnOnce(&Lists, Time) -> T) -> T {
        look(&self.state.lock().lists, self.clock.now())
    }

    /// Changes the lists, and carries out what follows.
    pub fn act(&self, change: impl FnOnce(&mut Lists, Time)) {
        let FeedState { lists, source, published } = &mut *self.state.lock();
        let wake = lists.poll_timeout();
        change(lists, self.clock.now());
        if lists.poll_timeout() != wake {
            self.timer_moved.notify_one();
        }
        while let Some(effect) = lists.poll_effect() {
            match effect {
                Effect::Watch(id, query) => source.watch(id, query),
                Effect::Unwatch(id) => source.unwatch(id),
                Effect::Note(note) => _ = self.news.send(News::Note(note)),
                Effect::Generation(generation) => _ = self.news.send(News::Generation(generation)),
                Effect::Health(query, health) => {
                    let _ = self.news.send(News::Health(ListKey { query, caller: self.number }, health));
                }
                _ => {}
            }
        }
        while let Some((query, served)) = lists.poll_served() {
            let _ = self.news.send(News::ListsChanged);
            match (served, published.get(&query)) {
                (None, _) => _ = published.remove(&query),
                (Some(served), Some(list)) => _ = list.page.send_replace(Page::after(served, list.page())),
                (Some(served), None) => {
                    let page = Arc::new(Page { body: served.answer.as_ref().map(encode::body), served });
                    published
                        .insert(query, Arc::new(Published { page: watch::Sender::new(page), allowed: None.into() }));
                }
            }
        }
    }
}

impl Published {
    fn page(&self) -> Arc<Page> {
        self.page.borrow().clone()
    }
}

impl Page {
    /// One index always stands for the same bytes.
    fn after(served: Served, last: Arc<Self>) -> Arc<Self> {
        let same = last.body.clone().filter(|_| last.served.index == served.index);
        let body = served.answer.as_ref().map(|answer| same.unwrap_or_else(|| encode::body(answer)));
        Arc::new(Self { served, body })
    }
}

impl Reading {
    /// The list once it is `wanted`, or as it is after `patience`.
    pub async fn until(&self, patience: Duration, wanted: impl Fn(&Served) -> bool) -> Arc<Page> {
        let mut pages = self.published.page.subscribe();
        let _ = tokio::time::timeout(patience, pages.wait_for(|page| wanted(&page.served))).await;
        self.published.page()
    }

    /// A change of rights wakes no watch, so Consul is asked before each answer. Requests that come together share one
    /// question. After a no, the list is read anew.
    pub async fn may_have(&self, page: &Page) -> bool {
        let (Some(rights), Query::Consul(query), Some(answer)) = (&self.feed.rights, &self.query, &page.served.answer)
        else {
            return true;
        };
        if page.served.fault.is_some() {
            return true;
        }
        let (called, index) = (Instant::now(), page.served.index);
        let ask = async {
            let mut allowed = self.published.allowed.lock().await;
            if allowed.is_some_and(|(at, about)| at >= called && about == index) {
                return true;
            }
            let (began, may_read) = (Instant::now(), rights.may_read(query, answer).await);
            *allowed = may_read.then_some((began, index));
            let current = self.published.page();
            if !may_read && current.body.is_some() && current.served.index == index {
                self.feed.act(|lists, now| lists.read_anew(now, &self.query));
            }
            may_read
        };
        tokio::time::timeout(RIGHTS_TIMEOUT, Box::pin(ask)).await.unwrap_or(true)
    }
}

impl Drop for Reading {
    fn drop(&mut self) {
        self.feed.act(|lists, now| lists.close(now, &self.query));
    }
}
