//! What goes wrong in a storm. Faults of single requests are in `network`.

use super::{Action, Storm, Target};
use crate::{
    hub::Kind,
    member::{Member, Sign},
    watches::WATCHES,
    world::{HUB, MEMBERS, World, seconds, timestamp},
};
use serde_json::json;

/// Each with its name and its weight.
pub const ALL: &[(&str, usize, Action)] = &[
    ("partition", 4, |storm, at| storm.outage(at.member, World::cut)),
    ("member death", 4, |storm, at| storm.outage(at.member, World::kill)),
    ("flapping", 1, Storm::flap),
    ("refused credential", 1, Storm::deny),
    ("refused writes", 1, |storm, at| storm.spell(at, |world, name, on| world.member(name).refusing = on)),
    ("unready pods", 2, |storm, at| storm.spell(at, |world, name, on| world.member(name).sick = on)),
    ("refused pods", 1, |storm, at| storm.spell(at, |world, name, on| world.member(name).refuses_pods = on)),
    ("target refuses pods for good", 2, |storm, at| storm.make_target_unfit(at, |member| member.refuses_pods = true)),
    ("target never runs pods", 2, |storm, at| storm.make_target_unfit(at, |member| member.sick = true)),
    ("source briefly unready", 3, Storm::make_source_unready),
    ("no room", 1, |storm, at| storm.spell(at, |world, name, on| world.member(name).resize(if on { 2 } else { 100 }))),
    ("broken application", 2, Storm::break_application),
    ("stale member cache", 3, |storm, at| storm.stall(at.member)),
    ("stale hub cache", 2, |storm, _| storm.stall(HUB)),
    ("broken watches", 1, Storm::break_watches),
    ("node notice", 5, Storm::announce),
    ("notice withdrawn", 1, Storm::reprieve),
    ("node death", 2, |storm, at| storm.doom(at.member, None, 0).is_some()),
    ("death of all nodes", 1, |storm, at| (0..3).filter_map(|_| storm.doom(at.member, None, 0)).count() > 0),
    ("crash", 1, Storm::crash),
    ("crash armed", 3, Storm::arm_crash),
    ("clock jump forwards", 1, |storm, _| storm.jump(1)),
    ("clock jump backwards", 1, |storm, _| storm.jump(-1)),
    ("hub outage", 2, Storm::hub_outage),
    ("hub restored from a backup", 2, Storm::restore),
    ("hub rebuilt", 1, Storm::rebuild),
];

impl Storm {
    /// Only an unfit target outlasts this. It stays unfit until the operator repairs it.
    pub(super) const LONGEST: u64 = 200;

    fn length(&mut self) -> std::time::Duration {
        seconds(self.pick(&[2, 8, 14, 20, 40, 90, Self::LONGEST]))
    }

    fn outage(&mut self, site: &'static str, begin: fn(&mut World, &'static str)) -> bool {
        begin(&mut self.world, site);
        let length = self.length();
        self.world.after(length, move |world| world.heal(site));
        true
    }

    fn spell(&mut self, &Target { member, .. }: &Target, set: fn(&mut World, &'static str, bool)) -> bool {
        set(&mut self.world, member, true);
        let length = self.length();
        self.world.after(length, move |world| set(world, member, false));
        true
    }

    /// Makes a member that the binding could move to unfit, with no end. Half of the time a drain follows.
    fn make_target_unfit(&mut self, target: &Target, break_member: fn(&mut Member)) -> bool {
        let record = self.world.hub.record(target.binding);
        let spare_members: Vec<_> = MEMBERS.into_iter().filter(|name| record.copy(name).is_none()).collect();
        let Some(name) = self.rng.choice(spare_members) else { return false };
        break_member(self.world.member(name));
        self.has_unfit_member = true;
        if name != target.member && self.rng.bool() {
            self.world.set_taints(target.member, &["drain"]);
        }
        true
    }

    /// The pods of an old copy fail their readiness probe for two seconds.
    pub(super) fn make_source_unready(&mut self, target: &Target) -> bool {
        let (binding, record) = (target.binding, self.world.hub.record(target.binding));
        let Some(name) = MEMBERS.into_iter().find(|name| record.move_from(name).is_some()) else { return false };
        self.world.after(seconds(2), move |world| _ = world.member(name).broken.remove(binding));
        self.world.member(name).broken.insert(binding.into())
    }

    fn deny(&mut self, at: &Target) -> bool {
        self.spell(at, World::deny)
    }

    fn flap(&mut self, &Target { member, .. }: &Target) -> bool {
        let (away, back) = (self.pick(&[3, 7, 14, 16, 22]), self.pick(&[1, 2, 6, 12]));
        for start in (0..4).map(|round| round * (away + back)) {
            self.world.after(seconds(start), move |world| world.cut(member));
            self.world.after(seconds(start + away), move |world| world.heal(member));
        }
        true
    }

    fn break_application(&mut self, &Target { binding, member }: &Target) -> bool {
        let length = self.length();
        self.world.after(length, move |world| _ = world.member(member).broken.remove(binding));
        self.world.member(member).broken.insert(binding.into())
    }

    /// A silent watch is noticed within a minute.
    fn stall(&mut self, site: &'static str) -> bool {
        let (length, one) = (self.length().min(seconds(60)), self.rng.usize(..=WATCHES));
        (0..WATCHES).filter(|watch| one == *watch || one == WATCHES).for_each(|it| self.world.stall(site, it, length));
        true
    }

    fn break_watches(&mut self, at: &Target) -> bool {
        let site = self.pick(&[at.member, HUB]);
        let running = self.world.lines[site].watching && self.world.lines[site].away_since.is_none();
        if running {
            self.world.relist(site, true);
        }
        running
    }

    /// Returns the node's name.
    fn doom(&mut self, name: &'static str, sign: Option<Sign>, notice: u64) -> Option<String> {
        let (at, member) = (self.world.now + seconds(notice), &self.world.members[name]);
        let living = (0..member.nodes.len()).filter(|index| !member.dead && member.nodes[*index].death.is_none());
        let index = self.rng.choice(living.collect::<Vec<_>>())?;
        let pauses = [self.pick(&[0, 5, 40]), self.pick(&[2, 20, 40]), self.pick(&[0, 30])];
        self.world.member(name).doom(index, sign, at, pauses);
        Some(self.world.members[name].nodes[index].name.clone())
    }

    fn announce(&mut self, at: &Target) -> bool {
        let (sign, notice) = (self.pick(&[Sign::Notice, Sign::Appointment, Sign::Kill]), self.pick(&[30, 120]));
        let Some(node) = self.doom(at.member, Some(sign), notice) else { return false };
        if sign == Sign::Kill {
            let spec = json!({"cluster": at.member, "node": node, "at": timestamp(self.world.now + seconds(notice))});
            self.world.hub.edit(Kind::Kill, &node, |kill| kill["spec"] = spec);
        }
        true
    }

    fn reprieve(&mut self, at: &Target) -> bool {
        let (now, member) = (self.world.now, self.world.member(at.member));
        let noticed = member.nodes.iter().position(|it| it.sign.is_some_and(|it| it != Sign::Kill) && !it.is_dead(now));
        noticed.inspect(|index| member.reprieve(*index)).is_some()
    }

    fn crash(&mut self, _: &Target) -> bool {
        let downtime = self.pick(&[0, 1, 5, 30]);
        self.world.crash(seconds(downtime));
        true
    }

    /// The crash is counted when it comes.
    fn arm_crash(&mut self, _: &Target) -> bool {
        self.world.crash_after = Some(self.world.writes + self.rng.usize(1..15));
        false
    }

    fn jump(&mut self, direction: i64) -> bool {
        let size = self.pick(&[2, 10, 70, Self::LONGEST as i64]);
        self.world.jump(direction * size);
        true
    }

    fn hub_outage(&mut self, _: &Target) -> bool {
        if self.rng.bool() {
            self.world.break_hub_watches();
        }
        self.outage(HUB, World::cut)
    }

    /// The first time, this takes the backup.
    fn restore(&mut self, at: &Target) -> bool {
        let Some(backup) = self.backup.replace(self.world.hub.objects.clone()) else { return false };
        self.replace_hub(at, |_| backup)
    }

    fn rebuild(&mut self, at: &Target) -> bool {
        self.replace_hub(at, |world| world.hub.rebuilt())
    }

    fn replace_hub(&mut self, at: &Target, objects: impl FnOnce(&mut World) -> crate::hub::Objects) -> bool {
        self.world.cut(HUB);
        self.world.break_hub_watches();
        // No request to the old hub lasts as long as it takes to make a new one.
        self.world.run(41);
        if self.rng.u8(..3) == 0 {
            self.outage(at.member, World::cut);
        }
        if self.world.lines.iter().any(|(site, line)| *site != HUB && line.away_since.is_some()) {
            self.world.count("hub replaced while a member is down");
        }
        let objects = objects(&mut self.world);
        if self.rng.bool() {
            self.world.restart();
        }
        self.world.restore(objects);
        self.hub_replaced = true;
        true
    }
}
