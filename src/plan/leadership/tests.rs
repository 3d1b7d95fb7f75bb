//! Seeded elections on a model hub: delays, lost and late requests, pauses, crashes, drift, deletions and restores.

use super::{election::MANDATE, *};
use crate::api::Version;
use fastrand::Rng;
use std::time::Duration;

const STEP: Duration = Duration::from_millis(50);
const STORM: Duration = Duration::from_secs(120);
const CALM: Duration = Duration::from_secs(30);
const TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Default)]
struct Store {
    lease: Option<Lease>,
    revision: u64,
}

impl Store {
    fn serve(&mut self, from: &str, request: &Request, now: Duration) -> Reply {
        let (uid, holder) = match (request, &self.lease) {
            (Request::Read, lease) => return lease.clone().map_or(Reply::Absent, Reply::Found),
            (Request::Create, None) => (format!("{from} {now:?}").into(), Holder::Unknown),
            (Request::Claim(over), Some(it)) if it.version == *over => (over.uid.clone(), Holder::Named(from.into())),
            (Request::Release(over, testament), Some(it)) if it.version == *over => {
                (over.uid.clone(), Holder::Resigned(testament.clone()))
            }
            _ => return Reply::Conflict,
        };
        self.revision += 1;
        let (version, stamp) = (Version { uid, revision: self.revision }, format!("{now:?}"));
        Reply::Found(self.lease.insert(Lease { version, holder, stamp }).clone())
    }
}

struct Call {
    request: Request,
    sent: Duration,
    lands: Duration,
    returns: Duration,
    reply: Option<Reply>,
}

struct Controller {
    name: String,
    election: Election,
    born: Duration,
    rate: f64,
    idle_until: Duration,
    call: Option<Call>,
}

impl Controller {
    fn new(rng: &mut Rng, born: Duration) -> Self {
        let name = rng.u64(..).to_string();
        let rate = *rng.choice(&[0.85, 1.0, 1.15]).unwrap();
        Self { election: Election::new(name.clone()), name, born, rate, idle_until: born, call: None }
    }

    fn clock(&self, now: Duration) -> Duration {
        (now - self.born).mul_f64(self.rate)
    }

    fn leads(&self, now: Duration) -> bool {
        self.clock(now) < self.election.standing.until
    }
}

fn storm(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let [mut now, mut away_until, mut restored_until] = [Duration::ZERO; 3];
    let (mut store, mut backup) = (Store::default(), Store::default());
    let mut controllers: Vec<_> = (0..3).map(|_| Controller::new(&mut rng, now)).collect();
    let mut stragglers: Vec<(Duration, String, Request)> = Vec::new();
    let mut last_leader: Option<String> = None;
    let mut led_under = std::collections::HashMap::new();
    while now < STORM + CALM {
        now += STEP;
        let stormy = now < STORM;
        let up_to = |rng: &mut Rng, seconds: u64| Duration::from_millis(rng.u64(..seconds * 1000));
        let victim = &mut controllers[rng.usize(..3)];
        match if stormy { rng.u32(..1500) } else { u32::MAX } {
            0..3 => victim.idle_until = now + up_to(&mut rng, 15),
            3..5 => *victim = Controller::new(&mut rng, now),
            5..10 => victim.election.resign(Testament::new()),
            10..12 => store.lease = None,
            12..16 => backup = store.clone(),
            16 => (store, away_until, restored_until) = (backup.clone(), now + TERM, now + TERM),
            17 => away_until = away_until.max(now + up_to(&mut rng, 10)),
            _ => {}
        }
        // A request may outlast an outage, but its connection does not outlast a restore.
        stragglers.retain(|_| now >= restored_until);
        for (_, from, request) in stragglers.extract_if(.., |(lands, ..)| *lands <= now && now >= away_until) {
            store.serve(&from, &request, now);
        }
        for it in &mut controllers {
            let clock = it.clock(now);
            if let Some(call) = it.call.as_mut().filter(|call| call.reply.is_none() && call.lands <= now) {
                let reply = if now < away_until { Reply::Failed } else { store.serve(&it.name, &call.request, now) };
                call.reply = Some(if stormy && rng.u8(..12) == 0 { Reply::Failed } else { reply });
            }
            if now < it.idle_until {
                continue;
            }
            if let Some(Call { request, sent, reply, .. }) = it.call.take_if(|call| call.returns <= now) {
                let pause = it.election.receive((&request, sent), reply.unwrap(), clock);
                it.idle_until = now + pause.div_f64(it.rate);
            } else if it.call.is_none() {
                let Some(request) = it.election.request(clock) else {
                    *it = Controller::new(&mut rng, now);
                    continue;
                };
                let mut delay = || if stormy && rng.u8(..8) == 0 { up_to(&mut rng, 3) } else { STEP };
                let lands = now + delay();
                let mut call = Call { request, sent: clock, lands, returns: lands + delay(), reply: None };
                if stormy && rng.u8(..15) == 0 {
                    stragglers.push((now + up_to(&mut rng, 12), it.name.clone(), call.request.clone()));
                    (call.reply, call.returns) = (Some(Reply::Failed), now + TIMEOUT);
                }
                it.call = Some(call);
            }
        }

        let leaders: Vec<_> = controllers.iter().filter(|it| it.leads(now)).collect();
        assert!(leaders.len() <= 1, "seed {seed}: two leaders at {now:?}");
        assert!(now < STORM + CALM - MANDATE || leaders.len() == 1, "seed {seed}: no leader at {now:?}");
        if let Some(leader) = leaders.first() {
            let Standing { spell, succession, breaks, .. } = leader.election.standing;
            let before = led_under.insert(leader.name.clone(), (spell, succession + breaks));
            if last_leader.replace(leader.name.clone()).is_some_and(|last| last != leader.name) {
                let warned = before.unwrap_or_default();
                assert!(spell > warned.0 && succession + breaks > warned.1, "seed {seed}: a rival went unnoticed");
            }
        }
    }
}

#[test]
fn there_are_never_two_leaders_and_in_the_end_there_is_one() {
    (0..1000).for_each(storm);
}

/// Runs the election without delays, and returns when it first leads.
fn first_lead(election: &mut Election, name: &str, store: &mut Store) -> Duration {
    let mut now = Duration::ZERO;
    loop {
        let request = election.request(now).unwrap();
        let pause = election.receive((&request, now), store.serve(name, &request, now), now);
        if now < election.standing.until {
            return now;
        }
        now += pause;
    }
}

#[test]
fn only_a_resignation_spares_the_wait() {
    let mut store = Store::default();
    let [mut first, mut second, mut third] = ["a", "b", "c"].map(|name| Election::new(name.into()));
    assert_eq!(first_lead(&mut first, "a", &mut store), TERM);
    assert_eq!(first_lead(&mut second, "b", &mut store), TERM);
    second.resign(Testament::new());
    store.serve("b", &second.request(TERM).unwrap(), TERM);
    assert_eq!(first_lead(&mut third, "c", &mut store), Duration::ZERO);
    assert_eq!((second.standing.testament, third.standing.testament), (None, Some(Testament::new())));
}
