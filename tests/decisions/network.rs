//! Carries the engine's jobs as the runtime would: one request at a time, each of which can hang, be lost or be late.

use crate::{
    checker::{Fault, LATE_WRITES, Moment},
    trace,
    world::{Due, HUB, MEMBERS, World, seconds},
};
use lifeboat::{
    api::ObjectKey,
    cluster::{DEADLINE, Failure},
    control::{Done, Event, Job},
    member::Outcome,
    plan::{Errand, Write, kills::Step},
    workload::kind,
};
use std::time::Duration;

/// How long a member's controllers take to notice a write.
const REACTION: Duration = Duration::from_millis(10);

/// A request that the controller waits for.
pub struct Call {
    site: &'static str,
    /// What the engine hears if no reply comes.
    silence: Event,
}

pub struct Request {
    call: u64,
    site: &'static str,
    sent: Moment,
    job: Job,
    /// What the errand's earlier writes have shown.
    so_far: Outcome,
    /// How long its reply is held up.
    delay: Duration,
}

pub struct Reply {
    call: u64,
    site: &'static str,
    next: Next,
}

#[allow(clippy::large_enum_variant, reason = "most are the large kind")]
enum Next {
    Tell(Event),
    /// The errand has more writes.
    Send(Job, Outcome, Moment),
}

fn site_of(job: &Job) -> &'static str {
    let member = match job {
        Job::Kill { step: Step::Create(_) | Step::Status(..) | Step::Delete(_), .. } => HUB,
        Job::Errand { member, .. } | Job::Census { member, .. } | Job::Kill { member, .. } => member,
        Job::Connect(member, _) | Job::Disconnect(member) => member,
        _ => HUB,
    };
    MEMBERS.into_iter().find(|name| *name == member).unwrap_or(HUB)
}

fn is_write(job: &Job) -> bool {
    match job {
        Job::Errand { errand, .. } => matches!(errand, Errand::Write(_) | Errand::Disrupt(_)),
        job => matches!(job, Job::Hub { .. } | Job::MemberStatus(..) | Job::Kill { .. }),
    }
}

fn failed(job: &Job, why: Failure) -> Event {
    match job {
        Job::Hub { id, .. } => Event::Hub(id.clone(), Err(why)),
        Job::MemberStatus(member, _) => Event::MemberStatus(member.name.clone(), Err(why)),
        Job::Fetch(namespace, key) => Event::Fetched(namespace.clone(), key.clone(), Err(why)),
        Job::Kill { member, subject, .. } => {
            Event::Kill { member: member.clone(), subject: subject.clone(), result: Err(why) }
        }
        Job::Census { member, namespace, .. } => {
            Event::Census { member: member.clone(), namespace: namespace.clone(), listing: Err(why) }
        }
        Job::Errand { member, id, errand } => {
            let key = match errand {
                Errand::Disrupt(all) => Some(ObjectKey::new("Pod", &all[0].pod.id.name)),
                errand => errand.keys().first().map(|key| (*key).clone()),
            };
            let outcome = Outcome { sightings: Vec::new(), failure: key.map(|key| (key, why)) };
            Event::Errand { member: member.clone(), id: id.clone(), outcome }
        }
        other => unreachable!("{other:?} is not a request"),
    }
}

/// The engine keeps bindings in hash maps, so the order of its jobs is not the seed's to decide.
fn rank(job: &Job) -> (u8, &'static str, String) {
    let (sort, name) = match job {
        Job::Hub { id, .. } => (0, id.name.to_string()),
        Job::Errand { id, .. } => (1, id.name.to_string()),
        Job::Fetch(_, key) => (2, key.to_string()),
        Job::Kill { member, .. } => (3, member.clone()),
        Job::MemberStatus(member, _) => (4, member.name.clone()),
        Job::Census { .. } => (5, String::new()),
        _ => (6, String::new()),
    };
    (sort, site_of(job), name)
}

impl World {
    pub fn latency(&mut self) -> Duration {
        let millis =
            self.chaos.as_mut().map_or(5, |rng| if rng.u8(..20) == 0 { rng.u64(..400) } else { rng.u64(1..30) });
        Duration::from_millis(millis)
    }

    pub fn start_jobs(&mut self, mut jobs: Vec<Job>) {
        jobs.sort_by_cached_key(rank);
        for job in jobs {
            match job {
                Job::Connect(..) => self.connect(site_of(&job)),
                Job::Disconnect(member) => self.line(&member).hang_up(),
                // The hub's ConfigMaps are always watched.
                Job::Follow(_) => {}
                // Nothing depends on an Event.
                Job::Announce(_) => {}
                job => {
                    if !self.send(job, Outcome::default(), self.now) {
                        return;
                    }
                }
            }
        }
    }

    /// Returns whether the controller is still running.
    fn send(&mut self, job: Job, so_far: Outcome, sent: Moment) -> bool {
        let (call, site, writes) = (self.next_serial(), site_of(&job), is_write(&job));
        self.note(|| format!("controller asks {site}: {}", trace::job(&job)));
        self.calls.insert(call, Call { site, silence: failed(&job, Failure::silence()) });
        if site != HUB && !self.lines[site].watching {
            self.plan(Duration::ZERO, Due::Deadline(call));
            return true;
        }
        let (there, back, patience) = self.fate(site);
        self.plan(there, Due::Arrival(Box::new(Request { call, site, sent, job, so_far, delay: back })));
        self.plan(patience, Due::Deadline(call));
        self.writes += usize::from(writes);
        let crashes = self.crash_after.take_if(|count| writes && *count <= self.writes).is_some();
        if crashes {
            self.count("crash after a write");
            let downtime = self.chaos.as_mut().map_or(0, |rng| rng.u64(0..4));
            self.crash(seconds(downtime));
        }
        !crashes
    }

    /// How long a request takes to arrive, how long its reply takes, and when the controller stops waiting.
    fn fate(&mut self, site: &'static str) -> (Duration, Duration, Duration) {
        let work = if site == HUB { self.hub_latency } else { Duration::ZERO };
        let (there, back) = (self.latency() + work, self.latency());
        let Some(rng) = &mut self.chaos else { return (there, back, DEADLINE) };
        // A connection that is reset fails at once, and one that is dropped hangs.
        let (patience, long) = (if rng.bool() { there * 2 } else { DEADLINE }, seconds(rng.u64(1..40)));
        let (sort, there, back) = match rng.u8(..200) {
            0 | 1 => ("lost reply", there, DEADLINE),
            2 => ("late request", long, back),
            3 => ("late reply", there, long),
            _ => return (there, back, DEADLINE),
        };
        self.count(sort);
        self.fault_for(site, Fault::Lagging, there.max(patience.min(there + back)) + Duration::from_millis(1));
        (there, back, patience)
    }

    pub fn arrive(&mut self, request: Request) {
        let site = request.site;
        if self.lines[site].away_since.is_some() {
            let heard = site == HUB || !self.members[site].dead;
            return self.line(site).late.extend(heard.then_some(request));
        }
        let Request { call, sent, job, so_far, delay, .. } = request;
        let next = match site {
            HUB => Next::Tell(self.hub.serve(job)),
            _ if self.lines[site].denied => {
                Next::Tell(failed(&job, Failure::Denied("the credential was refused (401)".into())))
            }
            _ => self.serve(site, job, so_far, sent),
        };
        self.plan(delay, Due::Reply(Box::new(Reply { call, site, next })));
    }

    fn serve(&mut self, site: &str, job: Job, mut outcome: Outcome, sent: Moment) -> Next {
        let (now, target) = (self.now, self.members.get_mut(site).unwrap());
        if is_write(&job) {
            target.wake(now + REACTION);
        }
        let (member, id, mut errand) = match job {
            Job::Errand { member, id, errand } => (member, id, errand),
            Job::Census { member, namespace, workloads } => {
                return Next::Tell(Event::Census { member, namespace, listing: Ok(target.census(&workloads)) });
            }
            Job::Kill { member, subject, step: Step::Cordon(node, on) } => {
                let result = target.cordon(&node, on, sent).map(|()| Done::Sent);
                return Next::Tell(Event::Kill { member, subject, result });
            }
            other => unreachable!("only a node policy asks for {other:?}"),
        };
        let dry_run = matches!(errand, Errand::Rehearse(_));
        match &mut errand {
            Errand::Write(writes) | Errand::Rehearse(writes) if !writes.is_empty() => {
                let write = writes.remove(0);
                let result = target.write(&id, &write, dry_run, sent);
                let creates = matches!(write, Write::Apply { over: None, .. }) && result.is_ok() && !dry_run;
                target.got_config_map_late |=
                    creates && write.key().kind() == kind::CONFIG_MAP && now > sent + LATE_WRITES;
                if result.as_ref().map_or_else(|why| matches!(why, Failure::Conflict(_)), |()| !dry_run) {
                    outcome.sightings.push(target.read(write.key()));
                }
                outcome.failure = result.err().map(|why| (write.key().clone(), why));
                if outcome.failure.is_none() && !writes.is_empty() {
                    return Next::Send(Job::Errand { member, id, errand }, outcome, sent);
                }
            }
            Errand::Preflight(preflight) => outcome = target.run_preflight(&id, preflight, sent),
            Errand::Recheck(keys) => outcome.sightings = keys.iter().map(|key| target.read(key)).collect(),
            Errand::Disrupt(all) => outcome.failure = target.disrupt(all, sent, now).err(),
            _ => {}
        }
        Next::Tell(Event::Errand { member, id, outcome })
    }

    pub fn answer(&mut self, reply: Reply) {
        if self.lines[reply.site].away_since.is_some() {
            return self.line(reply.site).late_replies.push(reply);
        }
        match (self.calls.remove(&reply.call), reply.next) {
            (None, _) => {}
            (Some(_), Next::Tell(event)) => self.tell(event),
            (Some(_), Next::Send(job, so_far, sent)) => _ = self.send(job, so_far, sent),
        }
    }

    pub fn give_up(&mut self, call: u64) {
        if let Some(Call { site, silence }) = self.calls.remove(&call) {
            self.note(|| format!("controller gives up on a request to {site}"));
            self.tell(silence);
        }
    }

    /// Ends the requests that still hang when the member is declared failed.
    pub fn give_up_on(&mut self, site: &str) {
        let hanging: Vec<_> = self.calls.iter().filter(|(_, it)| it.site == site).map(|(call, _)| *call).collect();
        hanging.into_iter().for_each(|call| self.give_up(call));
    }
}
