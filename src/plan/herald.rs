//! Which changes become Kubernetes Events. Each is a write to the hub, so those of a mass move are summed up.

use super::{Binding, Registration, Task, kills::Kill, volumes::VOLUMES_LOST};
use crate::api::{Condition, Id, KillPhase, Phase, ResourceBinding, Scope, Time, Truth, Version};
use chrono::TimeDelta;
use std::{collections::BTreeMap, sync::Arc};

/// After a burst, one Event is let through in this time.
const SPACING: TimeDelta = TimeDelta::seconds(1);
const BURST: i32 = 50;
/// How long the Events that were held back are counted before their sum is told.
const SUMMING: TimeDelta = TimeDelta::seconds(2);

#[derive(Clone, Debug, PartialEq)]
pub struct Announcement {
    pub about: Reference,
    /// The phase or state that was reached.
    pub reason: String,
    pub warning: bool,
    pub note: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Reference {
    pub kind: String,
    pub id: Id,
    pub uid: Arc<str>,
}

impl Reference {
    fn unscoped(kind: &str, name: &str, version: &Version) -> Self {
        Self { kind: kind.into(), id: Id::new("", name), uid: version.uid.clone() }
    }

    fn binding(binding: &Binding) -> Self {
        let kind = Scope::of(&binding.id.namespace).resource::<ResourceBinding>().kind;
        Self { kind, id: binding.id.clone(), uid: binding.version.uid.clone() }
    }

    fn member(member: &Registration) -> Self {
        Self::unscoped("MemberCluster", &member.name, &member.version)
    }
}

impl Announcement {
    /// It is about the binding, which outlives its tasks and is what its owner looks at.
    pub fn of_task(old: &Task, new: &Task, binding: &Binding) -> Option<Self> {
        let step = |task: &Task| task.status.as_ref().map(|status| (status.phase, status.overdue));
        let status = new.status.as_ref().filter(|_| step(old) != step(new))?;

        let to = if status.to.is_empty() { String::new() } else { format!(" to {}", status.to) };
        let from = new.spec.node.as_ref().unwrap_or(&new.spec.from_cluster);
        let turned_overdue = status.overdue && step(old).is_some_and(|(phase, _)| phase == status.phase);
        Some(Self {
            about: Reference::binding(binding),
            reason: if turned_overdue { "Overdue".into() } else { status.phase.to_string() },
            warning: status.overdue || matches!(status.phase, Phase::Blocked | Phase::AwaitingFence),
            note: format!("task {} ({}, {from}{to}): {}", new.id.name, new.spec.reason, status.message),
        })
    }

    /// A timetable's waiting kills are no news.
    pub fn of_kill(old: &Kill, new: &Kill) -> Option<Self> {
        let status = &new.status;
        (old.status.phase != status.phase && status.started_at.is_some()).then(|| Self {
            about: Reference::unscoped("NodeKill", &new.name, &new.version),
            reason: format!("{:?}", status.phase),
            warning: status.phase == KillPhase::Blocked,
            note: format!("node {} of {}: {}", new.spec.node, new.spec.cluster, status.message),
        })
    }

    pub fn of_member(old: &Registration, new: &Registration) -> Vec<Self> {
        let is_changed = |condition: &&Condition| {
            Condition::find(&old.status.conditions, &condition.type_)
                .is_none_or(|before| before.reason != condition.reason)
        };
        new.status
            .conditions
            .iter()
            .filter(is_changed)
            .map(|condition| Self::of_condition(Reference::member(new), condition))
            .collect()
    }

    /// A binding's other conditions change with its tasks, which have their own Events.
    pub fn of_binding(old: &Binding, new: &Binding) -> Option<Self> {
        let [before, after] = [old, new].map(|binding| {
            Condition::find(&binding.record.conditions, "Ready").filter(|ready| ready.reason == VOLUMES_LOST)
        });
        after.filter(|_| before.is_none()).map(|ready| Self::of_condition(Reference::binding(new), ready))
    }

    fn of_condition(about: Reference, condition: &Condition) -> Self {
        Self {
            about,
            reason: condition.reason.clone(),
            warning: condition.status != Truth::True,
            note: condition.message.clone(),
        }
    }
}

#[derive(Default)]
pub struct Herald {
    /// When the whole burst will be free again.
    rested_at: Time,
    /// By member and reason: one that stands for those held back, and their count.
    withheld: BTreeMap<(String, String), (Announcement, usize)>,
    withheld_since: Option<Time>,
}

impl Herald {
    /// Lets it through, or counts it for the member that it happened on.
    pub fn admit(&mut self, news: Announcement, member: Option<&Registration>, now: Time) -> Option<Announcement> {
        self.rested_at = self.rested_at.clamp(now, now + SPACING * BURST);
        if self.rested_at + SPACING <= now + SPACING * BURST {
            self.rested_at += SPACING;
            return Some(news);
        }
        let member = member?;
        self.withheld_since.get_or_insert(now);
        let key = (member.name.clone(), news.reason.clone());
        self.withheld.entry(key).or_insert((Announcement { about: Reference::member(member), ..news }, 0)).1 += 1;
        None
    }

    pub fn sums(&mut self, now: Time) -> Vec<Announcement> {
        if self.withheld_since.take_if(|since| (now - *since).abs() >= SUMMING).is_none() {
            return Vec::new();
        }
        let sum = |(news, count): (Announcement, usize)| Announcement {
            // Others than a binding's owner can read this, so it quotes no note.
            note: format!("{count} more moves or kills here are {}: see `lifeboat status`", news.reason),
            ..news
        };
        std::mem::take(&mut self.withheld).into_values().map(sum).collect()
    }
}

#[test]
fn a_mass_move_is_summed_up_and_none_of_it_is_lost() {
    let member = r#"{"metadata": {"name": "east", "resourceVersion": "1"}, "spec": {"secretRef": {"name": "east"}}}"#;
    let member = crate::hub::parse::registration(member).unwrap();
    let about = Reference::unscoped("ResourceBinding", "web", &Version::default());
    let news = Announcement { about, reason: "Purging".into(), warning: false, note: "task web-east-1".into() };
    let (mut herald, now) = (Herald::default(), Time::default());

    assert_eq!((0..1000).filter_map(|_| herald.admit(news.clone(), Some(&member), now)).count(), 50);
    assert_eq!(herald.sums(now), []);
    let [sum] = &herald.sums(now + SUMMING)[..] else { panic!("there is one reason and one member") };
    assert_eq!(
        (&*sum.about.id.name, &*sum.note),
        ("east", "950 more moves or kills here are Purging: see `lifeboat status`")
    );
    assert!(herald.admit(news, Some(&member), now + SUMMING).is_some() && herald.sums(now + SUMMING * 3).is_empty());
}
