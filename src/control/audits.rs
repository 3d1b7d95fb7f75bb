//! Feeds an audit of each of Lifeboat's own kinds, in the order in which the engine is fed.

use super::Engine;
use crate::{
    api::Version,
    cluster::Feed,
    plan::leadership::{Audit, Mark, Remedy, Testament},
};
use kube::core::ApiResource;
use std::time::Duration;

/// The latest revision of a kind that the engine knows.
pub(super) type Newest = Box<dyn Fn(&Engine) -> u64 + Send>;

#[derive(Default)]
pub(super) struct Audits(Vec<(ApiResource, Newest, Audit)>);

impl Audits {
    /// Returns the kind's number.
    pub fn add(&mut self, resource: ApiResource, newest: Newest) -> usize {
        self.0.push((resource, newest, Audit::default()));
        self.0.len() - 1
    }

    pub fn are_trusted(&self) -> bool {
        self.0.iter().all(|(.., audit)| audit.is_trusted())
    }

    pub fn feed(&mut self, kind: usize, feed: Feed<Version>, now: Duration) {
        let Some((.., audit)) = self.0.get_mut(kind) else { return };
        match feed {
            Feed::Listing | Feed::Broken(_) => audit.interrupted(),
            Feed::Listed(objects) => audit.listed(objects, now),
            Feed::Changed(object) => audit.changed(object, true, now),
            Feed::Deleted(object) => audit.changed(object, false, now),
        }
    }

    pub fn surveyed(&mut self, kind: usize, number: u64, mark: Option<Mark>, now: Duration) {
        self.0.get_mut(kind).into_iter().for_each(|(.., audit)| audit.surveyed(number, mark, now));
    }

    pub fn doubt(&mut self, testament: Option<&Testament>, now: Duration) {
        for (resource, _, audit) in &mut self.0 {
            audit.doubt(testament.and_then(|it| it.get(&resource.plural)).copied(), now);
        }
    }

    pub fn discard(&mut self) {
        self.0.iter_mut().for_each(|(.., audit)| audit.discard());
    }

    pub fn step(&mut self, now: Duration) -> Vec<(usize, ApiResource, Remedy)> {
        let kinds = self.0.iter_mut().enumerate();
        kinds
            .filter_map(|(kind, (resource, _, audit))| audit.step(now).map(|it| (kind, resource.clone(), it)))
            .collect()
    }

    pub fn testament(&self, engine: &Engine) -> Testament {
        let marks = self.0.iter().map(|(resource, newest, audit)| (&resource.plural, audit.bequeath(newest(engine))));
        marks.filter_map(|(plural, mark)| Some((plural.clone(), mark?))).collect()
    }
}

/// The audit's share of a feed, and the engine's, which lacks the objects that could not be parsed.
pub(super) fn split<T>(feed: Feed<(Version, Option<T>)>) -> (Feed<Version>, Option<Feed<T>>) {
    match feed {
        Feed::Listing => (Feed::Listing, Some(Feed::Listing)),
        Feed::Broken(why) => (Feed::Broken(None), Some(Feed::Broken(why))),
        Feed::Listed(objects) => {
            let (versions, parsed): (_, Vec<_>) = objects.into_iter().unzip();
            (Feed::Listed(versions), Some(Feed::Listed(parsed.into_iter().flatten().collect())))
        }
        Feed::Changed((version, object)) => (Feed::Changed(version), object.map(Feed::Changed)),
        Feed::Deleted((version, object)) => (Feed::Deleted(version), object.map(Feed::Deleted)),
    }
}
