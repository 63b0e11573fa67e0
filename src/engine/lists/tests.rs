use super::*;
use crate::engine::fixtures::{instance, listing, secs, service};
use crate::model::Status;

const EPOCH: u64 = 1_000_000;

/// One list, and a server behind it. Instances are written `a` (passing) and `a!` (critical).
struct Scene {
    lists: Lists,
    watch: Option<WatchId>,
    served: Option<Served>,
    now: Time,
}

impl Scene {
    fn new(epoch: u64, stored: Vec<StoredList>) -> Self {
        let mut lists = Lists::new(Damping::default(), Server::Consul, epoch);
        lists.restore(Time::ZERO, stored);
        lists.open(Time::ZERO, &service("web"));
        let mut scene = Self { lists, watch: None, served: None, now: Time::ZERO };
        scene.poll();
        scene
    }

    fn poll(&mut self) {
        while let Some(effect) = self.lists.poll_effect() {
            match effect {
                Effect::Watch(id, _) => self.watch = Some(id),
                Effect::Unwatch(_) => self.watch = None,
                _ => {}
            }
        }
        while let Some((_, served)) = self.lists.poll_served() {
            self.served = served;
        }
    }

    fn wait(&mut self, time: Duration) -> &mut Self {
        self.now += time;
        while let Some(at) = self.lists.poll_timeout().filter(|at| *at <= self.now) {
            self.lists.tick(at);
        }
        self.poll();
        self
    }

    fn send(&mut self, update: Update) -> &mut Self {
        self.lists.update(self.now, self.watch.unwrap(), update);
        self.poll();
        self
    }

    fn set(&mut self, text: &str) -> &mut Self {
        let one =
            |word: &str| instance(&word[..1], if word.ends_with('!') { Status::Critical } else { Status::Passing });
        self.send(Update::Answer(listing(text.split_whitespace().map(one))))
    }

    fn shown(&self) -> Option<String> {
        let Answer::Instances(list) = self.served.as_ref()?.answer.as_ref()? else { panic!() };
        let mut ids: Vec<_> = list.iter().map(|it| &*it.id).collect();
        ids.sort_unstable();
        Some(ids.concat())
    }

    fn index(&self) -> u64 {
        self.served.as_ref().unwrap().index
    }

    /// Another agent takes over from what this one has stored, by way of the stored form.
    fn restart(&self) -> Self {
        let stored = serde_json::to_string(&self.lists.stored(self.now)).unwrap();
        Self::new(self.lists.index_at(self.now) + 100, serde_json::from_str(&stored).unwrap())
    }
}

#[test]
fn the_index_moves_only_when_the_damped_list_does() {
    let mut scene = Scene::new(EPOCH, Vec::new());
    assert!(scene.served.as_ref().unwrap().is_pending);
    let first = scene.set("a").index();
    scene.wait(secs(5.0)).set("").wait(secs(2.0)).set("b").wait(secs(1.0)).set("b!").wait(secs(3.0));
    assert_eq!((scene.shown().unwrap(), scene.index()), ("a".to_owned(), first));
    assert_eq!((scene.set("b").shown().unwrap(), scene.index()), ("b".to_owned(), EPOCH + 11_000));
}

#[test]
fn an_outage_keeps_the_answer_and_a_refusal_takes_it_and_its_history() {
    let mut scene = Scene::new(EPOCH, Vec::new());
    scene.set("a").set("").send(Update::Unreachable("down".into())).wait(secs(600.0));
    assert_eq!(scene.shown().unwrap(), "a");
    assert_eq!(scene.send(Update::Refused("denied".into())).shown(), None);
    assert_eq!(scene.set("").shown().unwrap(), "");

    scene.set("a").wait(secs(2.0)).set("");
    scene.lists.read_anew(scene.now, &service("web"));
    assert_eq!(scene.wait(Duration::ZERO).shown(), None);
    assert_eq!(scene.set("").shown().unwrap(), "");
}

#[test]
fn a_list_ends_a_minute_after_its_last_request() {
    let mut scene = Scene::new(EPOCH, Vec::new());
    let is_watched_after = |scene: &mut Scene, seconds| {
        scene.wait(secs(seconds));
        scene.lists.prune(scene.now);
        scene.wait(Duration::ZERO).watch.is_some()
    };
    assert!(is_watched_after(scene.set("a"), 600.0));
    scene.lists.close(scene.now, &service("web"));
    assert!(is_watched_after(&mut scene, 59.0));
    assert!(!is_watched_after(&mut scene, 1.0) && scene.served.is_none() && scene.lists.is_empty());
}

#[test]
fn a_hold_goes_on_through_restarts_and_ends_on_time() {
    let mut scene = Scene::new(EPOCH, Vec::new());
    scene.set("a").set("");
    let quarter = Damping::default().hold / 4;
    for _ in 0..3 {
        scene = scene.wait(quarter).restart();
        assert_eq!(scene.set("").shown().unwrap(), "a");
    }
    assert_eq!(scene.wait(quarter).shown().unwrap(), "");
}

/// A restart may lengthen a hold, but changes no answer, and no index goes back.
#[test]
fn random_histories_lose_nothing_to_a_restart() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut words = ["a", "b", ""];
        let mut scene = Scene::new(EPOCH, Vec::new());
        scene.set(&words.join(" "));
        for _ in 0..20 {
            let (shown, index) = (scene.shown(), scene.index());
            if rng.u8(..4) == 0 {
                scene = scene.restart();
                assert_eq!(scene.set(&words.join(" ")).shown(), shown, "seed {seed}");
            } else {
                let at = rng.usize(..3);
                words[at] = rng.choice([["a", "a!", ""], ["b", "b!", ""], ["c", "c!", ""]][at]).unwrap();
                scene.set(&words.join(" ")).wait(secs(rng.choice([0.1, 0.5, 1.5, 3.0, 30.0]).unwrap()));
            }
            assert!(scene.index() > index || scene.index() == index && scene.shown() == shown, "seed {seed}");
        }
        let passing: String = words.into_iter().filter(|word| !word.ends_with('!')).collect();
        assert_eq!(scene.wait(secs(300.0)).shown().unwrap(), passing, "seed {seed}");
    }
}
