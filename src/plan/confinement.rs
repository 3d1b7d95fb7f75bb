//! Members that are confined to some namespaces. Each has its own watches, so trouble in one stops no other.

use super::{KindState, Member};

impl Member {
    /// Why nothing in the namespace can be placed or seen here. The empty one stands for cluster-scoped objects.
    pub(super) fn closure_of(&self, namespace: &str) -> Option<String> {
        let name = &self.name;
        match namespace {
            _ if self.spec.admits(namespace) => {
                let (_, why) = self.lone_failures().find(|(failed, _)| *failed == namespace)?;
                Some(format!("{name} does not show the namespace {namespace}: {why}"))
            }
            "" => Some(format!("{name} is confined to some namespaces, so it takes no cluster-scoped object")),
            _ => {
                Some(format!("{name} does not allow the namespace {namespace}: see `lifeboat join --allow-namespace`"))
            }
        }
    }

    /// The namespaces in which a kind cannot be watched although it can in others, each with the cause.
    pub(super) fn lone_failures(&self) -> impl Iterator<Item = (&str, &String)> {
        let usable = self.watches.iter().filter(|(kind, _)| self.kinds.get(*kind) == Some(&KindState::Synced));
        usable.flat_map(|(_, states)| states).filter_map(|(namespace, state)| match state {
            KindState::Unavailable(why) => Some((namespace.as_str(), why)),
            _ => None,
        })
    }

    pub fn watch_state(&self, kind: &str, namespace: &str) -> KindState {
        self.watches.get(kind).and_then(|states| states.get(namespace)).cloned().unwrap_or(KindState::Syncing)
    }

    /// A kind is synced once every namespace has answered, and unavailable only if none shows it.
    pub fn set_watch_state(&mut self, kind: &str, namespace: &str, state: KindState) {
        self.watches.entry(kind.into()).or_default().insert(namespace.into(), state);
        let states: Vec<_> = self.spec.allowed_namespaces.iter().map(|it| self.watch_state(kind, it)).collect();
        let overall = [KindState::Syncing, KindState::Synced].into_iter().find(|state| states.contains(state));
        self.kinds.extend(overall.or(states.into_iter().next()).map(|state| (kind.into(), state)));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Time;

    #[test]
    fn a_namespace_that_cannot_be_watched_closes_no_other() {
        let mut member = Member::new("east", Time::default());
        member.spec.allowed_namespaces = vec!["bank".into(), "shop".into()];
        let forbidden = KindState::Unavailable("forbidden".into());
        member.set_watch_state("Service", "shop", KindState::Synced);
        assert_eq!(member.kinds["Service"], KindState::Syncing);
        member.set_watch_state("Service", "bank", forbidden.clone());
        assert_eq!(member.kinds["Service"], KindState::Synced);
        assert_eq!(["shop", "bank", "other", ""].map(|it| member.closure_of(it).is_some()), [false, true, true, true]);
        member.set_watch_state("Service", "shop", forbidden.clone());
        assert_eq!(member.kinds["Service"], forbidden);
    }
}
