//! The controller's line to the hub or a member: what its probes find, and watches that can fall behind or break.

use crate::{
    checker::{Fault, Moment},
    network::{Reply, Request},
    world::{Due, HUB, THRESHOLD, World, seconds},
};
use lifeboat::{cluster::Feed, control::Event, plan::health::Link};
use std::{collections::VecDeque, time::Duration};

pub const WATCHES: usize = 5;
const PROBE_INTERVAL: Duration = Duration::from_millis(750);

#[derive(Default)]
struct Watch {
    queue: VecDeque<Event>,
    /// How many faults keep it silent.
    stalls: u32,
    delivery_planned: bool,
}

#[derive(Default)]
pub struct Line {
    pub away_since: Option<Moment>,
    pub denied: bool,
    /// Requests and replies that were on their way while it was away. They arrive when it is back.
    pub late: Vec<Request>,
    pub late_replies: Vec<Reply>,
    pub watching: bool,
    /// When the controller's session began, and the link that it last reported.
    session: Option<(Moment, Link)>,
    watches: [Watch; WATCHES],
}

impl Line {
    pub fn hang_up(&mut self) {
        self.session = None;
        self.stop_watching();
    }

    fn stop_watching(&mut self) {
        self.watching = false;
        self.watches.iter_mut().for_each(|watch| watch.queue.clear());
    }
}

impl World {
    pub fn line(&mut self, site: &str) -> &mut Line {
        self.lines.get_mut(site).unwrap()
    }

    pub fn connect(&mut self, site: &'static str) {
        let now = self.now;
        self.line(site).hang_up();
        self.line(site).session = Some((now, Link::Unsure));
        self.probe_soon(site);
    }

    /// Plans the probes at which the link may change.
    pub fn probe_soon(&mut self, site: &'static str) {
        let first = self.chaos.as_mut().map_or(Duration::from_millis(10), |rng| PROBE_INTERVAL * rng.u32(1..=10) / 10);
        for delay in [first, seconds(THRESHOLD / 3), seconds(THRESHOLD)] {
            self.after(delay, move |world| world.probe(site));
        }
    }

    fn probe(&mut self, site: &'static str) {
        let (now, line) = (self.now, self.line(site));
        let Some((began, told)) = &mut line.session else { return };
        let link = match line.away_since.map(|since| (now - since.max(*began)).as_secs()) {
            None if line.denied => Link::Refused("the credential was refused (401)".into()),
            None => Link::Up,
            Some(THRESHOLD..) => Link::Down("its API server does not answer".into()),
            Some(silence) if silence >= THRESHOLD / 3 && *told == Link::Up => Link::Unsure,
            Some(_) => told.clone(),
        };
        let changed = std::mem::replace(told, link.clone()) != link;
        if link == Link::Up && !line.watching && line.away_since.is_none() {
            self.relist(site, false);
        } else if site != HUB && line.watching && matches!(link, Link::Down(_) | Link::Refused(_)) {
            line.stop_watching();
            self.tell(Event::Disconnected(site.into()));
            self.give_up_on(site);
        }
        if changed && site != HUB {
            self.note(|| format!("controller finds {site} {link:?}"));
            self.tell(Event::Link(site.into(), link));
        }
    }

    /// Starts the watches again. What they had not delivered is lost.
    pub fn relist(&mut self, site: &'static str, broken: bool) {
        self.publish();
        let lists = if site == HUB { self.hub.lists() } else { self.members[site].lists() };
        if broken {
            lists.iter().for_each(|(_, list)| self.tell(like(list, true)));
        }
        lists.iter().for_each(|(_, list)| self.tell(like(list, false)));
        self.line(site).stop_watching();
        self.line(site).watching = true;
        self.enqueue(site, lists);
    }

    /// The hub's watches fail at once, as they do when its API server stops.
    pub fn break_hub_watches(&mut self) {
        if self.lines[HUB].watching {
            self.line(HUB).stop_watching();
            self.hub.lists().iter().for_each(|(_, list)| self.tell(like(list, true)));
        }
    }

    pub fn enqueue(&mut self, site: &'static str, events: Vec<(usize, Event)>) {
        let line = self.line(site);
        if line.watching {
            events.into_iter().for_each(|(watch, event)| line.watches[watch].queue.push_back(event));
            self.plan_deliveries(site);
        }
    }

    pub fn plan_deliveries(&mut self, site: &'static str) {
        for index in 0..WATCHES {
            let watch = &mut self.line(site).watches[index];
            if !watch.queue.is_empty() && !std::mem::replace(&mut watch.delivery_planned, true) {
                let latency = self.latency();
                self.plan(latency, Due::Delivery(site, index));
            }
        }
    }

    pub fn deliver(&mut self, site: &'static str, watch: usize) {
        let line = self.line(site);
        let watch = &mut line.watches[watch];
        watch.delivery_planned = false;
        if watch.stalls == 0 && line.away_since.is_none() {
            std::mem::take(&mut watch.queue).into_iter().for_each(|event| self.tell(event));
        }
    }

    /// The watch delivers nothing for a while, although probes and requests are answered.
    pub fn stall(&mut self, site: &'static str, watch: usize, length: Duration) {
        self.line(site).watches[watch].stalls += 1;
        self.fault_for(site, Fault::Lagging, length);
        self.after(length, move |world| {
            world.line(site).watches[watch].stalls -= 1;
            world.plan_deliveries(site);
        });
    }
}

/// Word that the watch which gives this list has broken, or else has begun to list.
fn like(list: &Event, broken: bool) -> Event {
    fn feed<T>(broken: bool) -> Feed<T> {
        if broken { Feed::Broken(None) } else { Feed::Listing }
    }
    match list {
        Event::Bindings(scope, _) => Event::Bindings(*scope, feed(broken)),
        Event::Propagations(scope, _) => Event::Propagations(*scope, feed(broken)),
        Event::Tasks(_) => Event::Tasks(feed(broken)),
        Event::Members(_) => Event::Members(feed(broken)),
        Event::Kills(_) => Event::Kills(feed(broken)),
        Event::Policies(_) => Event::Policies(feed(broken)),
        Event::Followed(kind, _) => Event::Followed(kind.clone(), feed(broken)),
        Event::Nodes(member, _) => Event::Nodes(member.clone(), feed(broken)),
        Event::Pods(member, _) => Event::Pods(member.clone(), feed(broken)),
        Event::Objects(member, kind, _) => Event::Objects(member.clone(), kind.clone(), feed(broken)),
        other => unreachable!("{other:?} is not a list"),
    }
}
