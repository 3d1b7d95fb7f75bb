//! A member's health, from its probes and its nodes.

use super::{DecodeError, KindState, Member, removal::LATE_WRITES, tally};
use crate::api::{Condition, Id, MAX_MEMBERS, MemberStatus, Room, Taint, Time, Truth, Verdict};
use chrono::TimeDelta;
use std::{collections::BTreeMap, time::Duration};

#[derive(Clone, Debug, PartialEq)]
pub enum Health {
    /// Nothing has been heard since the controller started.
    Connecting,
    Ready,
    /// In trouble for less than the failure threshold.
    Wavering,
    Unreachable(String),
    NodesDown,
    /// Lifeboat is locked out, which says nothing about the workloads.
    Refused(String),
    /// The hub has too many members to connect to this one, which says nothing about the workloads either.
    Surplus,
    /// Its MemberCluster cannot be decoded. It is probed, so that it can still fail, and nothing is written to it.
    Undecodable,
}

impl Health {
    pub fn is_failed(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::NodesDown)
    }

    /// Whether the threshold will soon settle it one way or the other.
    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Connecting | Self::Wavering)
    }

    /// Completes "the member ...". It leaves out error texts, so that bindings need no write when those change.
    pub fn phrase(&self) -> &'static str {
        match self {
            Self::Ready => "is ready",
            Self::Connecting | Self::Wavering => "has not been confirmed healthy yet",
            Self::Unreachable(_) => "is unreachable",
            Self::NodesDown => "has all of its nodes down",
            Self::Refused(_) => "cannot be used with Lifeboat's credential",
            Self::Surplus => "is not connected, because the hub has too many members",
            Self::Undecodable => "has a MemberCluster that cannot be decoded",
        }
    }
}

/// The state of the connection to a member's API server.
#[derive(Clone, Debug, PartialEq)]
pub enum Link {
    Unsure,
    Up,
    Down(String),
    Refused(String),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    Answered,
    Refused(String),
    Failed(String),
}

/// Turns probes into a [`Link`]. It counts probes and reads no clock, so a controller that was paused
/// does not wake up to find the whole fleet failed.
pub struct Pulse {
    pub interval: Duration,
    /// How many intervals make the failure threshold.
    limit: u64,
    sent: u64,
    /// The value of `sent` when the member last answered.
    heard: u64,
    error: Option<String>,
    pub link: Link,
}

impl Pulse {
    pub fn new(threshold: Duration) -> Self {
        let interval = (threshold / 20).clamp(Duration::from_millis(100), Duration::from_secs(1));
        let limit = threshold.div_duration_f64(interval).ceil() as u64;
        Self { interval, limit, sent: 0, heard: 0, error: None, link: Link::Unsure }
    }

    /// Returns the probe's number.
    pub fn send(&mut self) -> u64 {
        let silent_intervals = self.sent - self.heard;
        if silent_intervals >= self.limit && !matches!(self.link, Link::Down(_)) {
            self.link = Link::Down(self.error.clone().unwrap_or("its API server does not answer".into()));
        } else if silent_intervals >= self.limit.div_ceil(3) && self.link == Link::Up {
            self.link = Link::Unsure;
        }
        self.sent += 1;
        self.sent
    }

    pub fn receive(&mut self, probe: u64, reply: Reply) {
        self.link = match reply {
            Reply::Answered => Link::Up,
            Reply::Refused(why) => Link::Refused(why),
            Reply::Failed(why) => {
                // A probe from before the last answer only shows that one connection was lost.
                if probe > self.heard {
                    self.error = Some(why);
                    if self.link == Link::Up {
                        self.link = Link::Unsure;
                    }
                }
                return;
            }
        };
        (self.heard, self.error) = (self.sent, None);
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Nodes {
    Unknown,
    Unavailable(String),
    Counted { ready: i32, down: i32 },
}

impl Member {
    /// Updates the health. Returns when to do so again if nothing else happens.
    pub fn judge(&mut self, link: &Link, nodes: &Nodes, threshold: TimeDelta, now: Time) -> Option<Time> {
        if let Nodes::Counted { ready, .. } = nodes {
            self.nodeless_since = (*ready == 0).then(|| self.nodeless_since.unwrap_or(now));
        }
        let nodes_due = self.nodeless_since.map(|since| since + threshold);
        let undecided = match &self.health {
            Health::Ready => Health::Wavering,
            Health::Surplus | Health::Undecodable => Health::Connecting,
            other => other.clone(),
        };
        let health = match (link, nodes) {
            _ if self.surplus => Health::Surplus,
            (Link::Down(why), _) => Health::Unreachable(why.clone()),
            (Link::Refused(why), _) | (Link::Up, Nodes::Unavailable(why)) => Health::Refused(why.clone()),
            (Link::Unsure, _) | (_, Nodes::Unknown) => undecided,
            // A member with no nodes at all is a standby, which grows once it has pending pods.
            (_, Nodes::Counted { ready: 0, down: 1.. }) => {
                if self.health.is_failed() || nodes_due <= Some(now) {
                    Health::NodesDown
                } else {
                    undecided
                }
            }
            (_, Nodes::Counted { .. }) => Health::Ready,
        };
        let health = if self.decode_error.is_some() && !health.is_failed() { Health::Undecodable } else { health };
        let came_back = health == Health::Ready && !matches!(self.health, Health::Ready | Health::Wavering);
        if came_back || (health.is_failed() && !self.health.is_failed()) {
            self.since = now;
        }
        self.health = health;
        // What is held up on the way to a member lands when it answers again, even after a mere blip.
        self.inherited_at = match self.reachable {
            true => self.inherited_at.filter(|at| now < *at + LATE_WRITES),
            false => self.inherited_at.and(Some(now)),
        };
        self.reachable = *link == Link::Up && self.decode_error.is_none();
        nodes_due.filter(|due| *due > now)
    }

    /// After a restart, lets tolerations count from a failure that was declared before it.
    pub fn resume_failure(&mut self, stored: &MemberStatus) {
        let failure = Condition::find(&stored.conditions, "Ready").filter(|it| it.status == Truth::False);
        if let Some(failure) = failure
            .filter(|it| self.health.is_failed() && ![REFUSED, SURPLUS, DecodeError::REASON].contains(&&*it.reason))
        {
            self.since = self.since.min(failure.last_transition_time);
        }
    }

    /// Dates each taint with the time at which it was first seen.
    pub fn date_taints(&mut self, known: &[Taint], now: Time) {
        for taint in &mut self.spec.taints {
            let same =
                known.iter().find(|it| (&it.key, &it.value, it.effect) == (&taint.key, &taint.value, taint.effect));
            taint.time_added = taint.time_added.or(same.and_then(|it| it.time_added)).or(Some(now));
        }
    }

    /// Without `strays` or `room`, what is stored stands.
    pub fn status(
        &self,
        stored: &MemberStatus,
        generation: i64,
        nodes: &Nodes,
        strays: Option<&[Id]>,
        room: Option<Room>,
        now: Time,
    ) -> MemberStatus {
        if let Some(error) = &self.decode_error {
            let conditions = error.build_conditions(&["Ready"], &stored.conditions, generation, now);
            return MemberStatus { conditions, ..stored.clone() };
        }
        let ready = match &self.health {
            Health::Connecting | Health::Wavering | Health::Undecodable => None,
            Health::Ready if self.kinds.values().any(|kind| *kind == KindState::Syncing) => None,
            Health::Ready if self.spec.fenced() => Some(Verdict::yes(
                "Fenced",
                "it answers, but it is fenced: remove the taint lifeboat.dev/out-of-service to use it again",
            )),
            Health::Ready => Some(Verdict::yes("Healthy", "its API server answers")),
            Health::Unreachable(why) => Some(Verdict::no("Unreachable", why)),
            Health::NodesDown => Some(Verdict::no("NodesDown", "its API server answers, but no worker node is ready")),
            Health::Refused(why) => Some(Verdict::no(REFUSED, format!("{why}; nothing is moved because of this"))),
            Health::Surplus => Some(Verdict::no(
                SURPLUS,
                format!("a hub connects only to its {MAX_MEMBERS} oldest members: unjoin one, or use another hub"),
            )),
        };
        let taints = self.spec.taints.clone();
        // A blip or a restart is not worth a write.
        let Some(ready) = ready else { return MemberStatus { taints, ..stored.clone() } };
        let unavailable = self.kinds.iter().filter_map(|(kind, state)| match state {
            KindState::Unavailable(why) => Some(format!("{kind}: {why}")),
            _ => None,
        });
        let closed: BTreeMap<_, _> = self.lone_failures().collect();
        let unavailable = unavailable.chain(closed.iter().map(|(namespace, why)| format!("in {namespace}: {why}")));
        let cluster_uid = stored.cluster_uid.clone().or(self.cluster_uid.clone());
        let replaced = match self.cluster_uid.as_ref().zip(cluster_uid.as_ref()) {
            Some((current, first)) if current != first => {
                let message = format!(
                    "it leads to another cluster than before, whose kube-system namespace has the UID {current} and not {first}: if that is intended, unjoin it and join it again"
                );
                Some(Verdict::no("ClusterReplaced", message).dated(SAME_CLUSTER, &stored.conditions, generation, now))
            }
            Some(_) => None,
            None => Condition::find(&stored.conditions, SAME_CLUSTER).cloned(),
        };
        MemberStatus {
            observed_generation: generation,
            conditions: [ready.dated("Ready", &stored.conditions, generation, now)]
                .into_iter()
                .chain(replaced)
                .collect(),
            cluster_uid,
            ready_nodes: match nodes {
                Nodes::Counted { ready, .. } if self.reachable => Some(*ready),
                _ => None,
            },
            room: match (room.filter(|_| self.pod_sight == KindState::Synced), stored.room) {
                _ if !self.reachable => None,
                (Some(room), Some(stored)) if is_near(stored, room) => Some(stored),
                (room, stored) => room.or(stored),
            },
            scalable_kinds: self.scales.clone(),
            taints,
            unavailable_kinds: unavailable.collect(),
            stray_count: strays.map_or(stored.stray_count, tally),
            strays: strays.map_or(stored.strays.clone(), |strays| strays.iter().take(20).map(Id::to_string).collect()),
        }
    }
}

/// Every pod changes the room a little, which is not worth a write.
fn is_near(one: Room, other: Room) -> bool {
    let pairs = [(one.millicores, other.millicores), (one.mebibytes, other.mebibytes), (one.pods, other.pods)];
    pairs.into_iter().all(|(one, other)| one.saturating_sub(other).saturating_abs() <= one.max(other) / 10)
}

const SAME_CLUSTER: &str = "SameCluster";
const REFUSED: &str = "CredentialRefused";
const SURPLUS: &str = "TooManyMembers";

#[cfg(test)]
mod tests {
    use super::*;

    fn answered_once() -> Pulse {
        let mut pulse = Pulse::new(Duration::from_secs(15));
        let probe = pulse.send();
        pulse.receive(probe, Reply::Answered);
        pulse
    }

    #[test]
    fn silence_fails_a_member_after_the_threshold_and_within_one_more_probe() {
        let mut pulse = answered_once();
        let mut silence = Duration::ZERO;
        pulse.send();
        while !matches!(pulse.link, Link::Down(_)) {
            silence += pulse.interval;
            pulse.send();
        }
        assert_eq!(silence, Duration::from_secs(15));
    }

    #[test]
    fn one_answer_starts_the_count_again() {
        let mut pulse = answered_once();
        for probe in 1..100 {
            let number = pulse.send();
            pulse.receive(number, if probe % 20 == 0 { Reply::Answered } else { Reply::Failed("refused".into()) });
            assert!(!matches!(pulse.link, Link::Down(_)));
        }
    }

    #[test]
    fn a_predecessors_writes_get_their_time_once_the_member_answers() {
        let at = |seconds| Time::default() + TimeDelta::seconds(seconds);
        let mut member = Member { inherited_at: Some(at(0)), ..Member::new("east", at(0)) };
        for (link, time, inherited) in
            [(Link::Unsure, 5, Some(5)), (Link::Up, 9, Some(9)), (Link::Up, 10, Some(9)), (Link::Unsure, 12, None)]
        {
            member.judge(&link, &Nodes::Unknown, TimeDelta::seconds(15), at(time));
            assert_eq!(member.inherited_at, inherited.map(at));
        }
    }

    #[test]
    fn a_refused_credential_never_fails_a_member() {
        let mut pulse = answered_once();
        for _ in 0..100 {
            let number = pulse.send();
            pulse.receive(number, Reply::Refused("401".into()));
        }
        assert_eq!(pulse.link, Link::Refused("401".into()));
    }
}
