//! The one tracker of objects' lives: from each request to the watch event that shows its effect.
//!
//! A create's answer and its watch events travel on different connections, so either may come first.

pub mod kin;
mod life;
mod report;
mod writes;

use std::{
    cell::{OnceCell, RefCell},
    rc::Rc,
};

use tokio::{
    sync::{Notify, mpsc},
    time::Instant,
};

pub use self::writes::Writes;
use self::{
    kin::Kin,
    life::{Life, State, Wait},
    report::Progress,
};
use super::readiness::Readiness;
use crate::api::{
    object::Object,
    resource::Resource,
    watch::{Event, Observer},
};

/// One of the documents that make up each of a workload's objects.
pub struct Member {
    pub resource: Resource,
    pub readiness: Readiness,
}

/// An object's place in its workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Key {
    pub index: u64,
    pub member: usize,
}

impl Key {
    fn parse(annotation: &str) -> Option<Self> {
        let (index, member) = annotation.split_once('.')?;
        Some(Self { index: index.parse().ok()?, member: member.parse().ok()? })
    }
}

/// What is needed to address an object that exists.
pub struct Address {
    pub namespace: Rc<str>,
    pub name: Rc<str>,
    pub uid: Rc<str>,
}

pub struct Tracker {
    pub name: String,
    pub members: Vec<Member>,
    pub writes: Writes,
    /// Set where its objects are the owners of a graph.
    pub kin: OnceCell<Kin>,
    trial: String,
    /// Whether the simulator has a part in the timings.
    simulated: bool,
    inner: RefCell<Ledger>,
    changed: Notify,
}

#[derive(Default)]
struct Ledger {
    lives: Vec<Option<Life>>,
    /// How many are in each [`State`].
    census: [u64; 5],
    waiting: u64,
    progress: Progress,
    /// They hear when all the documents of an index have become ready.
    listeners: Vec<mpsc::UnboundedSender<(u64, Instant)>>,
}

impl Tracker {
    pub fn new(name: &str, members: Vec<Member>, trial: &str, simulated: bool) -> Self {
        let (name, trial) = (name.to_owned(), trial.to_owned());
        Self {
            name,
            members,
            writes: Writes::default(),
            kin: OnceCell::new(),
            trial,
            simulated,
            inner: RefCell::default(),
            changed: Notify::new(),
        }
    }

    fn position(&self, key: Key) -> usize {
        usize::try_from(key.index).unwrap_or(usize::MAX).saturating_mul(self.members.len()).saturating_add(key.member)
    }

    /// The members' resources, each once.
    pub fn resources(&self) -> indexmap::IndexSet<&Resource> {
        self.members.iter().map(|member| &member.resource).collect()
    }

    /// The number of indexes that have been started.
    pub fn indexes(&self) -> u64 {
        self.inner.borrow().lives.len().div_ceil(self.members.len()) as u64
    }

    pub fn keys(&self, index: u64) -> impl DoubleEndedIterator<Item = Key> + use<> {
        (0..self.members.len()).map(move |member| Key { index, member })
    }

    /// Absent for an object that was never made, or is gone.
    pub fn address(&self, key: Key) -> Option<Address> {
        let inner = self.inner.borrow();
        let life = inner.lives.get(self.position(key))?.as_ref().filter(|life| life.state != State::Gone)?;
        Some(Address { namespace: life.namespace.clone(), name: life.name.clone(), uid: life.uid.clone()? })
    }

    /// The indexes of which any document exists.
    pub fn existing(&self) -> Vec<u64> {
        (0..self.indexes()).filter(|index| self.keys(*index).any(|key| self.address(key).is_some())).collect()
    }

    /// Changes one life, and keeps the counts in step with it.
    fn change(&self, key: Key, change: impl FnOnce(&mut Life, &mut Progress)) {
        let Ledger { lives, census, waiting, progress, listeners } = &mut *self.inner.borrow_mut();
        let Some(Some(life)) = lives.get_mut(self.position(key)) else { return };
        let (state, wait) = (life.state, life.wait);
        change(life, progress);
        census[state as usize] -= 1;
        census[life.state as usize] += 1;
        progress.terminating_peak = progress.terminating_peak.max(census[State::Terminating as usize]);
        *waiting = *waiting + u64::from(life.wait.is_some()) - u64::from(wait.is_some());
        if *waiting == 0 && wait.is_some() {
            self.changed.notify_waiters();
        }
        let is_arriving = |wait| matches!(wait, Some(Wait::Created(_)));
        if is_arriving(wait) && !is_arriving(life.wait) && !listeners.is_empty() {
            let is_settled = |key| {
                let life = lives.get(self.position(key)).and_then(Option::as_ref);
                life.is_some_and(|life| !is_arriving(life.wait))
            };
            if self.keys(key.index).all(is_settled) {
                listeners.retain(|listener| listener.send((key.index, Instant::now())).is_ok());
            }
        }
    }

    /// Before a create is sent.
    pub fn creating(&self, key: Key, namespace: &Rc<str>, name: &str, since: Instant) {
        let (position, mut inner) = (self.position(key), self.inner.borrow_mut());
        if inner.lives.len() <= position {
            inner.lives.resize_with(position + 1, || None);
        }
        inner.lives[position] = Some(Life::new(namespace, name, since));
        inner.census[State::Unseen as usize] += 1;
        inner.waiting += 1;
        inner.progress.ready.start(since);
    }

    pub fn created(&self, key: Key, answer: &Object<'_>, since: Instant) {
        self.writes.answered(answer.version(), since);
        self.change(key, |life, progress| {
            progress.created += 1;
            if life.uid.is_none() {
                (life.uid, life.seen) = (Some(answer.metadata.uid.into()), Instant::now());
            }
        });
    }

    /// The request failed, and its failure is the sample.
    pub fn stop_waiting(&self, key: Key) {
        self.change(key, |life, _| (life.wait, life.then) = (None, None));
    }

    /// After a write that the object must catch up with. `version` is the resource version in its answer.
    pub fn changed(&self, key: Key, version: u64, since: Instant) {
        self.change(key, |life, progress| {
            progress.ready.start(since);
            // A write that changed nothing has no event, and is done when it is answered.
            let changed_nothing = life.version >= version && life.seen <= since;
            if !changed_nothing {
                self.writes.answered(version, since);
            }
            if life.version >= version && life.state == State::Ready {
                let at = if changed_nothing { Instant::now() } else { life.seen };
                return progress.ready.finish(since, at, None);
            }
            // Where an earlier write is still awaited, the wait counts from that one.
            life.wait = match life.wait {
                None => Some(Wait::Changed(since, version)),
                Some(Wait::Changed(earlier, older)) => Some(Wait::Changed(earlier, older.max(version))),
                other => other,
            };
        });
    }

    /// Before a delete is sent, be it of this object or of its owner.
    pub fn deleting(&self, key: Key, since: Instant) {
        self.change(key, |life, progress| life.doom(since, &self.members[key.member], progress));
    }

    /// Each index, with the instant, once none of its documents is still on its way to ready.
    pub fn arrivals(&self) -> mpsc::UnboundedReceiver<(u64, Instant)> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.inner.borrow_mut().listeners.push(sender);
        receiver
    }

    /// Ends the [`Tracker::arrivals`].
    pub fn close_arrivals(&self) {
        self.inner.borrow_mut().listeners.clear();
    }

    /// Resolves once nothing is awaited.
    pub async fn settled(&self) {
        while self.inner.borrow().waiting > 0 {
            self.changed.notified().await;
        }
    }

    /// Resolves once no create is awaited, though deletes may be.
    pub async fn arrived(&self) {
        let mut arrivals = self.arrivals();
        let mut from = 0;
        loop {
            let is_arriving = |life: &Option<Life>| matches!(life, Some(Life { wait: Some(Wait::Created(_)), .. }));
            let Some(offset) = self.inner.borrow().lives[from..].iter().position(is_arriving) else { return };
            from += offset;
            arrivals.recv().await;
        }
    }

    /// Which of this workload's objects an event is about, if any.
    pub fn key_of(&self, object: &Object<'_>) -> Option<Key> {
        let metadata = &object.metadata;
        let ours = metadata.labels.workload == self.name && metadata.labels.trial == self.trial;
        Key::parse(metadata.annotations.place).filter(|key| ours && key.member < self.members.len())
    }

    /// What follows the watch on one of the members' resources.
    pub fn observer(self: &Rc<Self>, resource: &Resource) -> Rc<dyn Observer> {
        Rc::new(OnResource { tracker: self.clone(), resource: resource.clone() })
    }
}

struct OnResource {
    tracker: Rc<Tracker>,
    resource: Resource,
}

impl Observer for OnResource {
    fn observe(&self, event: &Event<'_>) {
        let Some(key) = self.tracker.key_of(&event.object) else { return };
        let member = &self.tracker.members[key.member];
        if member.resource == self.resource {
            self.tracker.change(key, |life, progress| life.observe(event, member, progress));
        }
    }

    fn relisted(&self, resource: &Resource, began: Instant) {
        let (tracker, now) = (&self.tracker, Instant::now());
        let keys = (0..tracker.indexes()).flat_map(|index| tracker.keys(index));
        for key in keys.filter(|key| tracker.members[key.member].resource == *resource) {
            tracker.change(key, |life, progress| {
                if life.uid.is_some() && life.seen < began && life.state != State::Gone {
                    life.vanish(now, Some(now), progress);
                }
            });
        }
    }
}
