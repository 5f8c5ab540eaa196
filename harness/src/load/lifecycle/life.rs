//! One object's state, what is awaited of it, and how a watch event moves it on.

use std::rc::Rc;

use tokio::time::Instant;

use super::{Member, report::Progress};
use crate::{
    api::watch::Event,
    load::readiness::{Readiness, is_scheduled},
};

/// What the tracker waits for, and since when.
#[derive(Clone, Copy)]
pub(super) enum Wait {
    Created(Instant),
    /// A state at least as new as this resource version must be ready.
    Changed(Instant, u64),
    Gone(Instant),
    /// It must have no owner left.
    Orphaned(Instant),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Unseen,
    Unready,
    Ready,
    Terminating,
    Gone,
}

pub(super) struct Life {
    pub namespace: Rc<str>,
    pub name: Rc<str>,
    pub uid: Option<Rc<str>>,
    pub state: State,
    /// Why it is not ready or not gone.
    pub detail: Option<Box<str>>,
    pub wait: Option<Wait>,
    /// What to wait for once the create has been seen.
    pub then: Option<Wait>,
    pub version: u64,
    /// When it was last known to exist, and to be in `state`.
    pub seen: Instant,
    scheduled: bool,
    owned: bool,
    /// An owner of it was deleted, and it must stay.
    spared: bool,
}

impl Life {
    pub fn new(namespace: &Rc<str>, name: &str, since: Instant) -> Self {
        Self {
            namespace: namespace.clone(),
            name: name.into(),
            uid: None,
            state: State::Unseen,
            detail: None,
            wait: Some(Wait::Created(since)),
            then: None,
            version: 0,
            seen: since,
            scheduled: false,
            owned: true,
            spared: false,
        }
    }

    fn exists(&self) -> bool {
        self.uid.is_some() && self.state != State::Gone
    }

    fn is_doomed(&self) -> bool {
        matches!(self.then.or(self.wait), Some(Wait::Gone(_)))
    }

    /// From now on it is expected to go.
    pub fn doom(&mut self, since: Instant, member: &Member, progress: &mut Progress) {
        self.spared = false;
        if !self.exists() || self.is_doomed() {
            return;
        }
        progress.gone.start(since);
        // The watch is bound to show that it exists before it shows it gone.
        if matches!(self.wait, Some(Wait::Created(_))) && member.readiness == Readiness::Exists {
            self.then = Some(Wait::Gone(since));
        } else {
            progress.give_up(self, since, "deleted before it was ready");
            self.wait = Some(Wait::Gone(since));
        }
    }

    /// From now on it is expected to stay, and with `orphaned_since`, to lose its owners.
    pub fn spare(&mut self, orphaned_since: Option<Instant>, progress: &mut Progress) {
        if !self.exists() || self.state == State::Terminating || self.is_doomed() {
            return;
        }
        self.spared = true;
        if let Some(since) = orphaned_since.filter(|_| self.owned) {
            progress.orphaned.start(since);
            *if self.wait.is_some() { &mut self.then } else { &mut self.wait } = Some(Wait::Orphaned(since));
        }
    }

    /// Takes back [`Life::doom`] and [`Life::spare`].
    pub fn reprieve(&mut self) {
        self.then = None;
        self.wait.take_if(|wait| matches!(wait, Wait::Gone(_) | Wait::Orphaned(_)));
    }

    pub fn observe(&mut self, event: &Event<'_>, member: &Member, progress: &mut Progress) {
        let metadata = &event.object.metadata;
        // Controllers copy labels to what they make, and a name can be used again: only the UID is the object's own.
        let is_it = match &self.uid {
            Some(uid) => **uid == *metadata.uid,
            None => {
                *self.name == *metadata.name && (!member.resource.namespaced || *self.namespace == *metadata.namespace)
            }
        };
        if !is_it || self.state == State::Gone {
            return;
        }
        self.uid.get_or_insert_with(|| metadata.uid.into());
        (self.version, self.seen) = (event.object.version(), event.at);
        if event.deleted {
            return self.vanish(event.at, event.resumed, progress);
        }
        if let Some(since) = self.awaits_node(member)
            && is_scheduled(event)
        {
            self.scheduled = true;
            progress.scheduled.start(since);
            progress.scheduled.finish(since, event.at, event.resumed);
        }
        self.owned = !metadata.owner_references.is_empty();
        (self.state, self.detail) = if event.object.is_terminating() {
            (
                State::Terminating,
                Some(format!("terminating, with finalizers [{}]", metadata.finalizers.join(", ")).into()),
            )
        } else {
            member
                .readiness
                .check(event)
                .map_or_else(|why| (State::Unready, Some(why.into())), |()| (State::Ready, None))
        };
        if self.state == State::Terminating {
            self.lose_if_spared(progress);
        }
        self.end_waits(event, progress);
    }

    fn end_waits(&mut self, event: &Event<'_>, progress: &mut Progress) {
        let ready_since = match self.wait {
            Some(Wait::Created(since)) => Some(since),
            Some(Wait::Changed(since, version)) if self.version >= version => Some(since),
            _ => None,
        };
        if let Some(since) = ready_since.filter(|_| self.state == State::Ready) {
            progress.ready.finish(since, event.at, event.resumed);
            self.wait = self.then.take();
        }
        if let Some(Wait::Orphaned(since)) = self.wait.filter(|_| !self.owned) {
            progress.orphaned.finish(since, event.at, event.resumed);
            self.wait = None;
        }
    }

    fn lose_if_spared(&mut self, progress: &mut Progress) {
        if std::mem::take(&mut self.spared) {
            progress.lose(self);
            self.reprieve();
        }
    }

    /// Since when, if it is a pod that is meant to run and has no node yet.
    pub fn awaits_node(&self, member: &Member) -> Option<Instant> {
        let Some(Wait::Created(since)) = self.wait else { return None };
        (!self.scheduled && member.readiness != Readiness::Exists && member.resource.is("", "Pod")).then_some(since)
    }

    pub fn vanish(&mut self, at: Instant, resumed: Option<Instant>, progress: &mut Progress) {
        self.lose_if_spared(progress);
        match self.then.take().or(self.wait) {
            Some(Wait::Gone(since)) => progress.gone.finish(since, at, resumed),
            _ => progress.give_up(self, at, "removed before it was ready"),
        }
        (self.state, self.wait, self.detail) = (State::Gone, None, None);
    }
}
