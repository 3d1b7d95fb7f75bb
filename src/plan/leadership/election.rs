//! One controller's part in the election, one request at a time.
//!
//! Every claim is conditional on the version of the Lease that was last seen. It gives a mandate that counts from
//! when the claim was sent, while a rival waits a longer term from when it saw the result.

use super::Testament;
use crate::api::Version;
use std::{sync::Arc, time::Duration};

/// How long a Lease must stand still before it is taken. That leaves time for an audit within 10 s of a crash.
pub const TERM: Duration = Duration::from_secs(6);
/// How long a claim lets its sender act. The rest of the term is for clock drift and for requests on their way.
pub(super) const MANDATE: Duration = Duration::from_secs(4);
const RENEWAL: Duration = Duration::from_secs(1);
/// Polled, because a watch can fall silent unnoticed.
const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Debug, PartialEq)]
pub struct Lease {
    pub version: Version,
    pub holder: Holder,
    /// Differs with each write, also where a restored hub repeats a revision.
    pub stamp: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Holder {
    Named(String),
    /// The Lease is new, or was emptied by hand. Whoever held it before may still be acting.
    Unknown,
    Resigned(Testament),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Request {
    Read,
    /// With no holder.
    Create,
    Claim(Version),
    Release(Version, Testament),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Found(Lease),
    Absent,
    Conflict,
    /// A write may have been carried out, or may yet be.
    Failed,
}

/// The counters let a reader that missed some states still notice what happened in them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Standing {
    /// When the mandate ends.
    pub until: Duration,
    /// Grows with each mandate that does not continue the one before. What was planned under that one is void.
    pub spell: u64,
    /// Grows when someone else may have led.
    pub succession: u64,
    /// From the last other leader, if it resigned.
    pub testament: Option<Testament>,
    /// Grows when the hub was lost or has gone back in time. Its watches may then be dead without showing it.
    pub breaks: u64,
    /// The Lease has been read within a term.
    pub in_touch: bool,
}

pub struct Election {
    identity: String,
    pub standing: Standing,
    /// The Lease, and since when it has been seen like that.
    seen: Option<(Lease, Duration)>,
    /// It does not descend from the one seen before it, so what it says may be long out of date.
    is_restored: bool,
    /// The UID of the Lease on which our name counts. A copy from a backup may bear it too.
    claimed: Option<Arc<str>>,
    /// What the last reply calls for, whatever was seen before.
    pending: Option<Request>,
    heard_at: Option<Duration>,
    resignation: Option<Testament>,
}

impl Election {
    /// No other process may ever have the same identity.
    pub fn new(identity: String) -> Self {
        let standing = Standing::default();
        Self {
            identity,
            standing,
            seen: None,
            is_restored: false,
            claimed: None,
            pending: None,
            heard_at: None,
            resignation: None,
        }
    }

    /// Ends the mandate for good. The requests that follow release the Lease.
    pub fn resign(&mut self, testament: Testament) {
        (self.resignation, self.standing.until) = (Some(testament), Duration::ZERO);
    }

    /// Nothing once a resignation is complete.
    pub fn request(&mut self, now: Duration) -> Option<Request> {
        // After a long pause, the version that was seen may have come round again on a restored hub.
        if self.pending.is_none() && self.is_overdue(now) {
            self.pending = Some(Request::Read);
        }
        if let Some(testament) = &self.resignation {
            let held = self.seen.as_ref().map(|(lease, _)| lease).filter(|lease| self.is_ours(lease));
            return match self.pending {
                Some(Request::Read) if self.claimed.is_some() => Some(Request::Read),
                _ => held.map(|lease| Request::Release(lease.version.clone(), testament.clone())),
            };
        }
        Some(match (&self.pending, &self.seen) {
            (Some(request), _) => request.clone(),
            (None, Some((lease, since))) if self.is_open(lease) || now >= *since + TERM => {
                self.claimed = Some(lease.version.uid.clone());
                Request::Claim(lease.version.clone())
            }
            _ => Request::Read,
        })
    }

    /// Returns how long to wait before the next request.
    pub fn receive(&mut self, (request, sent): (&Request, Duration), reply: Reply, now: Duration) -> Duration {
        self.note_contact(matches!(reply, Reply::Found(_)).then_some(sent), now);
        let lease = match reply {
            Reply::Found(lease) => lease,
            Reply::Absent => {
                (self.pending, self.claimed) = (Some(Request::Create), None);
                self.standing.until = Duration::ZERO;
                return Duration::ZERO;
            }
            Reply::Conflict | Reply::Failed => {
                self.pending = Some(Request::Read);
                return POLL;
            }
        };
        self.pending = None;
        // A write that changed nothing would not start a rival's wait again.
        let moved = self.observe(lease, now);
        match &self.seen {
            Some((lease, _)) if self.is_ours(lease) && matches!(request, Request::Claim(_)) => {
                if moved && self.resignation.is_none() {
                    self.standing.spell += u64::from(now >= self.standing.until);
                    self.standing.until = sent + MANDATE;
                }
                (sent + RENEWAL).saturating_sub(now)
            }
            Some((lease, _)) if self.is_open(lease) => Duration::ZERO,
            _ => POLL,
        }
    }

    /// Returns whether the Lease has changed.
    fn observe(&mut self, lease: Lease, now: Duration) -> bool {
        let before = self.seen.as_ref().map(|(seen, _)| seen);
        // Not by its version alone, because a restored hub gives out the same revisions again.
        if before == Some(&lease) {
            return false;
        }
        let Version { uid, revision } = &lease.version;
        self.is_restored = before.is_some_and(|it| it.version.uid != *uid || it.version.revision >= *revision);
        if self.is_restored {
            self.claimed = None;
            self.standing.breaks += 1;
        }
        if !self.is_ours(&lease) {
            self.standing.until = Duration::ZERO;
            self.standing.succession += 1;
            self.standing.testament = match &lease.holder {
                Holder::Resigned(testament) if !self.is_restored => Some(testament.clone()),
                _ => None,
            };
        }
        self.seen = Some((lease, now));
        true
    }

    /// Counts a break when the hub is lost and another when it is back, since it may have been restored in between.
    /// An answer is only as fresh as its request: it may have waited for a paused process.
    fn note_contact(&mut self, asked_at: Option<Duration>, now: Duration) {
        let heard = asked_at.is_some();
        if self.is_overdue(now) && (heard || self.standing.in_touch) {
            // A Lease that nobody could renew has not stood still by its holder's fault.
            self.seen.iter_mut().for_each(|(_, since)| *since = now);
            self.standing.breaks += 1;
            self.standing.in_touch = false;
        }
        if heard {
            (self.heard_at, self.standing.in_touch) = (asked_at, true);
        }
    }

    fn is_overdue(&self, now: Duration) -> bool {
        self.heard_at.is_some_and(|at| now > at + TERM)
    }

    fn is_ours(&self, lease: &Lease) -> bool {
        self.claimed.as_ref() == Some(&lease.version.uid)
            && matches!(&lease.holder, Holder::Named(name) if *name == self.identity)
    }

    fn is_open(&self, lease: &Lease) -> bool {
        self.is_ours(lease) || (matches!(lease.holder, Holder::Resigned(_)) && !self.is_restored)
    }
}
