//! Which faults were in force where, and when.

use super::{BLIND_SPOT, Fault, Moment, Site, Write};
use std::collections::BTreeMap;

/// No member can have this name.
pub const HUB: &str = "";

struct Span {
    fault: Fault,
    from: Moment,
    until: Option<Moment>,
}

#[derive(Default)]
struct History {
    spans: Vec<Span>,
    /// Of the faults that make a site sick.
    in_force: usize,
    last_change: Moment,
}

#[derive(Default)]
pub struct Faults(BTreeMap<String, History>);

impl Faults {
    pub fn set(&mut self, site: Site, fault: Fault, begins: bool, now: Moment) {
        let name = match site {
            Site::Hub => HUB.into(),
            Site::Member(name) => name,
        };
        let history = self.0.entry(name).or_default();
        if !matches!(fault, Fault::Doomed(_) | Fault::RefusingPods | Fault::Unfit) {
            history.in_force = if begins { history.in_force + 1 } else { history.in_force - 1 };
            history.last_change = now;
        }
        if begins {
            history.spans.push(Span { fault, from: now, until: None });
        } else {
            let open = history.spans.iter_mut().rfind(|span| span.fault == fault && span.until.is_none());
            open.expect("a fault ends only after it began").until = Some(now);
        }
    }

    /// Something has changed that the controller needs time to notice.
    pub fn stir(&mut self, site: &str, now: Moment) {
        self.0.entry(site.into()).or_default().last_change = now;
    }

    fn spans(&self, site: &str) -> impl DoubleEndedIterator<Item = &Span> {
        self.0.get(site).into_iter().flat_map(|history| &history.spans)
    }

    pub fn is_on(&self, site: &str, fault: &Fault) -> bool {
        self.since(site, fault).is_some()
    }

    /// When a fault that is in force began.
    pub fn since(&self, site: &str, fault: &Fault) -> Option<Moment> {
        self.spans(site).find(|span| span.until.is_none() && span.fault == *fault).map(|span| span.from)
    }

    /// Since when the site has had no fault.
    pub fn well_since(&self, site: &str) -> Option<Moment> {
        self.0.get(site).map_or(Some(Moment::ZERO), |it| (it.in_force == 0).then_some(it.last_change))
    }

    pub fn last_change(&self, site: &str) -> Moment {
        self.0.get(site).map_or(Moment::ZERO, |history| history.last_change)
    }

    pub fn at_some_time(&self, site: &str, fault: &Fault, from: Moment, to: Moment) -> bool {
        self.spans(site).any(|span| span.fault == *fault && span.from <= to && span.until.is_none_or(|end| end >= from))
    }

    pub fn throughout(&self, site: &str, faults: &[Fault], from: Moment, to: Moment) -> bool {
        (self.spans(site))
            .any(|span| faults.contains(&span.fault) && span.from <= from && span.until.is_none_or(|end| end >= to))
    }

    /// A blind spot before `moment`, and before any unbroken run of these faults that reaches into it.
    pub fn reach_back(&self, site: &str, faults: &[Fault], moment: Moment) -> Moment {
        let earliest = self.spans(site).rev().filter(|span| faults.contains(&span.fault)).fold(moment, |at, span| {
            if span.until.is_none_or(|end| end + BLIND_SPOT >= at) { at.min(span.from) } else { at }
        });
        earliest.saturating_sub(BLIND_SPOT)
    }

    /// Whether the member was fenced while the write was on its way.
    pub fn touches_fence(&self, write: &Write, now: Moment) -> bool {
        self.at_some_time(&write.member, &Fault::Fenced, write.sent, now)
    }
}
