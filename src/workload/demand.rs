//! What a pod needs, and whether a node offers it: [`Amounts`] for room, and a [`Demand`] for the rest.

use super::dependencies::items;
use serde::Deserialize;
use serde_json::Value;
use std::{
    collections::BTreeMap,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amounts {
    /// In millicores.
    pub cpu: i64,
    pub memory: i64,
    pub pods: i64,
    pub others: Others,
}

/// Ephemeral storage, huge pages and devices. Sorted and without zeros, so that equal amounts compare equal.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Others(Vec<(Box<str>, i64)>);

/// The part of a container that decides how much room it takes.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Container {
    resources: Value,
    restart_policy: Option<String>,
}

impl Amounts {
    /// Reads a list such as a node's `status.allocatable`. A malformed or negative quantity counts as zero.
    pub fn parse(resource_list: &Value) -> Self {
        Self::read(entries(resource_list))
    }

    pub fn requested_by(pod_spec: &Value) -> Self {
        let containers =
            |field| items(&pod_spec[field]).filter_map(|it| Container::deserialize(it).ok()).collect::<Vec<_>>();
        let (overhead, pod_level) = (&pod_spec["overhead"], &pod_spec["resources"]);
        Self::of_pod(&containers("containers"), &containers("initContainers"), overhead, pod_level)
    }

    /// `overhead` and `pod_level` are the pod's `spec.overhead` and `spec.resources`.
    pub fn of_pod(containers: &[Container], init: &[Container], overhead: &Value, pod_level: &Value) -> Self {
        let (mut total, mut peak) = (Self::default(), Self::default());
        for container in init {
            let mut own = Self::read(requests(&container.resources));
            if container.restart_policy.as_deref() == Some("Always") {
                total.add(&own, 1);
            } else {
                // It runs beside the sidecars that came before it, and nothing else.
                own.add(&total, 1);
                peak.merge(&own, i64::max);
            }
        }
        for container in containers {
            total.add(&Self::read(requests(&container.resources)), 1);
        }
        total.merge(&peak, i64::max);

        for (name, value) in requests(pod_level) {
            let names_it = |container: &Container| requests(&container.resources).any(|(own, _)| own == name);
            // The API server fills in a missing request from the containers, and only failing that from the limit.
            let binds = || !pod_level["requests"][name].is_null() || !containers.iter().chain(init).any(names_it);
            if name.starts_with("hugepages-") || (matches!(name, "cpu" | "memory") && binds()) {
                total.set(name, parse_amount(name, value));
            }
        }
        total.add(&Self::parse(overhead), 1);
        Self { pods: 1, ..total }
    }

    /// The amount of the resource `name`, in the unit that [`parse_amount`] gives for it.
    pub fn get(&self, name: &str) -> i64 {
        match name {
            "cpu" => self.cpu,
            "memory" => self.memory,
            "pods" => self.pods,
            _ => self.others.get(name),
        }
    }

    pub fn add(&mut self, other: &Self, times: i64) {
        self.merge(other, |own, other| own.saturating_add(other.saturating_mul(times)));
    }

    /// How many such requests fit. For a request of nothing, that is `i64::MAX`.
    #[inline]
    pub fn fits(&self, request: &Self) -> i64 {
        let times = |offered: i64, needed: i64| match needed {
            ..=0 => i64::MAX,
            // Dividing is most of the cost of counting room, and a pod always takes one of `pods`.
            1 => offered.max(0),
            _ => offered.max(0) / needed,
        };
        let usual =
            times(self.cpu, request.cpu).min(times(self.memory, request.memory)).min(times(self.pods, request.pods));
        request.others.0.iter().fold(usual, |least, (name, needed)| least.min(times(self.others.get(name), *needed)))
    }

    fn read<'a>(entries: impl Iterator<Item = (&'a str, &'a Value)>) -> Self {
        let mut amounts = Self::default();
        entries.for_each(|(name, value)| amounts.set(name, parse_amount(name, value)));
        amounts
    }

    fn set(&mut self, name: &str, amount: i64) {
        match name {
            "cpu" => self.cpu = amount,
            "memory" => self.memory = amount,
            "pods" => self.pods = amount,
            _ => self.others.set(name, amount),
        }
    }

    fn merge(&mut self, other: &Self, combine: impl Fn(i64, i64) -> i64) {
        self.cpu = combine(self.cpu, other.cpu);
        self.memory = combine(self.memory, other.memory);
        self.pods = combine(self.pods, other.pods);
        for (name, amount) in &other.others.0 {
            self.others.set(name, combine(self.others.get(name), *amount));
        }
    }
}

impl Others {
    fn find(&self, name: &str) -> Result<usize, usize> {
        self.0.binary_search_by_key(&name, |(own, _)| own)
    }

    fn get(&self, name: &str) -> i64 {
        self.find(name).map_or(0, |index| self.0[index].1)
    }

    fn set(&mut self, name: &str, amount: i64) {
        match (self.find(name), amount) {
            (Ok(index), 0) => drop(self.0.remove(index)),
            (Ok(index), _) => self.0[index].1 = amount,
            (Err(_), 0) => {}
            (Err(index), _) => {
                // Few pods have more than one, and a Vec would make room for four.
                self.0.reserve_exact(1);
                self.0.insert(index, (name.into(), amount));
            }
        }
    }
}

fn entries(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
    map.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
}

/// A limit stands in for a missing request, as it will once the template has become a pod.
fn requests(resources: &Value) -> impl Iterator<Item = (&str, &Value)> {
    let given = &resources["requests"];
    entries(given).chain(entries(&resources["limits"]).filter(|(name, _)| given.get(name).is_none()))
}

/// A quantity of the resource `name`: millicores for `cpu`, and whole units otherwise.
pub(super) fn parse_amount(name: &str, value: &Value) -> i64 {
    let scale = if name == "cpu" { 3 } else { 0 };
    match value {
        Value::String(text) => quantity(text.trim(), scale),
        Value::Number(number) => quantity(&number.to_string(), scale),
        _ => None,
    }
    .unwrap_or(0)
}

/// The quantity times ten to the `scale`, rounded up.
fn quantity(text: &str, scale: i64) -> Option<i64> {
    let text = text.strip_prefix('+').unwrap_or(text);
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let rank = |suffixes: &[&str]| suffixes.iter().zip(0..).find_map(|(it, rank)| (*it == suffix).then_some(rank));
    let (exponent, unit) = if let Some(rank) = rank(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (3 * rank - 9, 1)
    } else if let Some(rank) = rank(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (0, 1024u128 << (10 * rank))
    } else {
        (suffix.strip_prefix(['e', 'E'])?.parse::<i32>().ok()?.into(), 1)
    };
    if fraction.contains('.') {
        return None;
    }
    let digits = || whole.bytes().chain(fraction.bytes()).map(|digit| u128::from(digit - b'0'));
    let length = (whole.len() + fraction.len()) as i64;
    let point = whole.len() as i64 + exponent + scale;
    let split = point.clamp(0, length);
    // Beyond 20 zeros on either side of the digits, the result no longer changes.
    let zeros = |count: i64| 10u128.pow(count.clamp(0, 20) as u32);
    let above = digits().take(split as usize).fold(0u128, |sum, digit| sum.saturating_mul(10).saturating_add(digit));
    let below = digits().rev().take((length - split) as usize).fold(0, |sum, digit| (sum + digit * unit).div_ceil(10));
    let above = above.saturating_mul(zeros(point - length)).saturating_mul(unit);
    Some(above.saturating_add(below.div_ceil(zeros(-point))).try_into().unwrap_or(i64::MAX))
}

#[derive(Clone, Debug, PartialEq)]
pub struct NodeTaint {
    pub key: String,
    pub value: String,
    pub effect: Effect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize)]
pub enum Effect {
    NoSchedule,
    PreferNoSchedule,
    NoExecute,
}

impl NodeTaint {
    pub fn parse(taint: &Value) -> Option<Self> {
        let effect = Effect::deserialize(&taint["effect"]).ok()?;
        Some(Self { key: taint["key"].as_str()?.into(), value: text(&taint["value"]).into(), effect })
    }
}

#[derive(Debug, PartialEq)]
pub struct Demand {
    pub requests: Amounts,
    /// Equal for equal demands, within one process.
    pub id: u64,
    /// The same, for those that admit the same nodes.
    pub reach_id: u64,
    selector: Vec<Requirement>,
    /// The terms of a required node affinity, of which one must hold.
    affinity: Option<Vec<Vec<Requirement>>>,
    tolerations: Vec<Toleration>,
}

#[derive(Debug, PartialEq, Hash)]
enum Requirement {
    Name(Test),
    Label(String, Test),
}

#[derive(Debug, PartialEq, Hash)]
enum Test {
    In(Vec<String>),
    NotIn(Vec<String>),
    Exists,
    DoesNotExist,
    Gt(i64),
    Lt(i64),
}

#[derive(Debug, PartialEq, Hash)]
struct Toleration {
    /// Empty for any key.
    key: String,
    effect: Option<Effect>,
    value: Test,
}

impl Demand {
    pub fn of(pod_spec: &Value) -> Self {
        let requests = Amounts::requested_by(pod_spec);
        let name = Some(text(&pod_spec["nodeName"])).filter(|name| !name.is_empty());
        let labels = entries(&pod_spec["nodeSelector"])
            .map(|(key, value)| Requirement::Label(key.into(), Test::is(text(value))));
        let selector: Vec<_> = name.map(|name| Requirement::Name(Test::is(name))).into_iter().chain(labels).collect();
        let required = &pod_spec["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
        let affinity = required.is_object().then(|| items(&required["nodeSelectorTerms"]).filter_map(term).collect());
        // The admission plug-in ExtendedResourceToleration adds these to a pod that asks for a GPU or the like.
        let devices = requests.others.0.iter().filter(|(name, _)| name.contains('/'));
        let implied: Vec<_> = devices
            .map(|(name, _)| serde_json::json!({"key": name, "operator": "Exists", "effect": "NoSchedule"}))
            .collect();
        let tolerations: Vec<_> =
            items(&pod_spec["tolerations"]).chain(&implied).filter_map(Toleration::parse).collect();
        let hasher = BuildHasherDefault::<DefaultHasher>::new();
        let reach_id = hasher.hash_one((&selector, &affinity, &tolerations));
        Self { id: hasher.hash_one((&requests, reach_id)), requests, reach_id, selector, affinity, tolerations }
    }

    /// Whether the pod may run on the node, room aside.
    pub fn admits(&self, node_name: &str, labels: &BTreeMap<String, String>, taints: &[NodeTaint]) -> bool {
        let holds = |requirement: &Requirement| match requirement {
            Requirement::Name(test) => test.passes(Some(node_name)),
            Requirement::Label(key, test) => test.passes(labels.get(key).map(String::as_str)),
        };
        let tolerated = |taint: &NodeTaint| {
            taint.effect == Effect::PreferNoSchedule || self.tolerations.iter().any(|it| it.covers(taint))
        };
        self.selector.iter().all(holds)
            && self.affinity.as_ref().is_none_or(|terms| terms.iter().any(|term| term.iter().all(holds)))
            && taints.iter().all(tolerated)
    }
}

/// None for an empty or malformed term, which matches no node.
fn term(term: &Value) -> Option<Vec<Requirement>> {
    let test = |it: &Value| Test::parse(text(&it["operator"]), items(&it["values"]).map(text).collect());
    let labels =
        items(&term["matchExpressions"]).map(|it| Some(Requirement::Label(text(&it["key"]).into(), test(it)?)));
    let fields =
        items(&term["matchFields"]).map(|it| test(it).filter(|_| it["key"] == "metadata.name").map(Requirement::Name));
    labels.chain(fields).collect::<Option<Vec<_>>>().filter(|all| !all.is_empty())
}

impl Test {
    fn is(value: &str) -> Self {
        Self::In(vec![value.into()])
    }

    fn parse(operator: &str, values: Vec<&str>) -> Option<Self> {
        let owned = || values.iter().copied().map(String::from).collect();
        Some(match (operator, values.as_slice()) {
            ("In", [_, ..]) => Self::In(owned()),
            ("NotIn", [_, ..]) => Self::NotIn(owned()),
            ("Exists", []) => Self::Exists,
            ("DoesNotExist", []) => Self::DoesNotExist,
            ("Gt", [bound]) => Self::Gt(bound.parse().ok()?),
            ("Lt", [bound]) => Self::Lt(bound.parse().ok()?),
            _ => return None,
        })
    }

    fn passes(&self, value: Option<&str>) -> bool {
        let among = |values: &[String]| values.iter().any(|it| Some(it.as_str()) == value);
        let number = || value?.parse::<i64>().ok();
        match self {
            Self::In(values) => among(values),
            Self::NotIn(values) => !among(values),
            Self::Exists => value.is_some(),
            Self::DoesNotExist => value.is_none(),
            Self::Gt(bound) => number().is_some_and(|number| number > *bound),
            Self::Lt(bound) => number().is_some_and(|number| number < *bound),
        }
    }
}

impl Toleration {
    fn parse(toleration: &Value) -> Option<Self> {
        let value = match (text(&toleration["operator"]), text(&toleration["value"])) {
            ("" | "Equal", value) => Test::is(value),
            ("Exists", _) => Test::Exists,
            (operator @ ("Gt" | "Lt"), bound) => Test::parse(operator, vec![bound])?,
            _ => return None,
        };
        let effect = match text(&toleration["effect"]) {
            "" => None,
            _ => Some(Effect::deserialize(&toleration["effect"]).ok()?),
        };
        Some(Self { key: text(&toleration["key"]).into(), effect, value })
    }

    fn covers(&self, taint: &NodeTaint) -> bool {
        self.effect.is_none_or(|effect| effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && self.value.passes(Some(&taint.value))
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn quantities_are_exact_and_round_up() {
        for (given, cpu, memory) in [
            (json!("100m"), 100, 1),
            (json!(1.1), 1100, 2),
            (json!(2), 2000, 2),
            (json!("+.5Ki"), 512_000, 512),
            (json!("0.1Mi"), 104_857_600, 104_858),
            (json!("12e3"), 12_000_000, 12_000),
            (json!("1500u"), 2, 1),
            (json!("1E"), i64::MAX, 1_000_000_000_000_000_000),
            (json!("9007199254740993"), 9_007_199_254_740_993_000, 9_007_199_254_740_993),
            (json!("7.5Ei"), i64::MAX, 15 << 59),
            (json!("8Ei"), i64::MAX, i64::MAX),
            (json!("1e2000000000"), i64::MAX, i64::MAX),
            (json!("1e-2000000000"), 1, 1),
            (json!("0e99"), 0, 0),
            (json!("-1"), 0, 0),
            (json!("1.2.3"), 0, 0),
            (json!("1K"), 0, 0),
        ] {
            let amounts = Amounts::parse(&json!({"cpu": given, "memory": given}));
            assert_eq!((amounts.cpu, amounts.memory), (cpu, memory), "{given}");
        }
    }

    #[test]
    fn the_scarcest_requested_resource_decides_what_fits() {
        let whole = Amounts::parse(&json!({"cpu": 8, "pods": 110, "nvidia.com/gpu": 2, "hugepages-2Mi": "0"}));
        let gpu = Amounts::parse(&json!({"cpu": 1, "nvidia.com/gpu": 1}));
        let mut node = whole.clone();
        assert_eq!([node.fits(&gpu), node.fits(&Amounts::default())], [2, i64::MAX]);
        assert_eq!(node.fits(&Amounts::parse(&json!({"amd.com/gpu": 1}))), 0);
        node.add(&gpu, -2);
        assert_eq!(node, Amounts { cpu: 6000, pods: 110, ..Amounts::default() });
        node.add(&gpu, -1);
        assert_eq!([node.fits(&gpu), node.fits(&Amounts::parse(&json!({"cpu": 2})))], [0, 2]);
        node.add(&gpu, 3);
        assert_eq!(node, whole);
        node.add(&gpu, i64::MAX);
        assert_eq!(node.cpu, i64::MAX);
    }

    #[test]
    fn a_pod_requests_what_the_scheduler_would_count() {
        let asks = |cpu: i64| json!({"resources": {"requests": {"cpu": cpu}, "limits": {"cpu": 99}}});
        let sidecar = json!({"restartPolicy": "Always", "resources": {"limits": {"cpu": 2}}});
        for (spec, cores) in [
            (json!({"containers": [asks(1), asks(0), sidecar, {"resources": null}], "overhead": {"cpu": 1}}), 4),
            (json!({"containers": [asks(1)], "initContainers": [asks(5), sidecar]}), 5),
            (json!({"containers": [asks(1)], "initContainers": [sidecar, asks(5)]}), 7),
            (json!({"containers": [asks(6)], "initContainers": [sidecar, asks(5)]}), 8),
            (json!({"containers": [asks(1)], "resources": {"requests": {"cpu": 3}}, "overhead": {"cpu": 1}}), 4),
            (json!({"containers": [asks(1)], "resources": {"limits": {"cpu": 3}}}), 1),
            (json!({"containers": [{}], "resources": {"limits": {"cpu": 3}}}), 3),
        ] {
            let expected = Amounts { cpu: cores * 1000, pods: 1, ..Amounts::default() };
            assert_eq!(Amounts::requested_by(&spec), expected, "{spec}");
        }
    }

    fn admits(spec: &Value, taints: &[NodeTaint]) -> bool {
        let labels = BTreeMap::from([("zone".into(), "a".into()), ("cores".into(), "8".into())]);
        Demand::of(spec).admits("n1", &labels, taints)
    }

    #[test]
    fn a_node_must_match_the_name_the_selector_and_one_term() {
        let terms = |terms: Value| {
            let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
            json!({"affinity": {"nodeAffinity": required}})
        };
        let test = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
        let label = |key, operator, values| terms(json!([{"matchExpressions": [test(key, operator, values)]}]));
        let (here, elsewhere) = (test("metadata.name", "In", &["n1"]), test("zone", "In", &["b"]));
        for (spec, expected) in [
            (json!({}), true),
            (json!({"nodeName": "n1", "nodeSelector": {"zone": "a"}}), true),
            (json!({"nodeName": "n2"}), false),
            (json!({"nodeSelector": {"zone": "a", "disk": ""}}), false),
            (label("zone", "In", &["b", "a"]), true),
            (label("zone", "NotIn", &["a"]), false),
            (label("disk", "NotIn", &["a"]), true),
            (label("disk", "Exists", &[]), false),
            (label("disk", "DoesNotExist", &[]), true),
            (label("cores", "Gt", &["8"]), false),
            (label("cores", "Lt", &["10"]), true),
            (label("zone", "Lt", &["10"]), false),
            (label("zone", "Near", &["a"]), false),
            (terms(json!([{}])), false),
            (terms(json!([{"matchExpressions": [elsewhere]}, {"matchFields": [here]}])), true),
            (terms(json!([{"matchExpressions": [elsewhere], "matchFields": [here]}])), false),
        ] {
            assert_eq!(admits(&spec, &[]), expected, "{spec}");
        }
    }

    #[test]
    fn every_hard_taint_must_be_tolerated() {
        let taint = |key, effect| NodeTaint::parse(&json!({"key": key, "value": "5", "effect": effect})).unwrap();
        let taints = [taint("soft", "PreferNoSchedule"), taint("tier", "NoExecute")];
        for (toleration, expected) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "tier", "value": "5", "effect": "NoExecute"}), true),
            (json!({"key": "tier", "operator": "Gt", "value": "4"}), true),
            (json!({"key": "tier"}), false),
            (json!({"key": "soft", "operator": "Exists"}), false),
            (json!({"operator": "Exists", "effect": "NoSchedule"}), false),
        ] {
            assert_eq!(admits(&json!({"tolerations": [toleration]}), &taints), expected, "{toleration}");
        }
    }

    #[test]
    fn the_id_follows_the_demand_only() {
        let id = |image: &str, cpu: &str, zone: &str| {
            let container = json!({"image": image, "resources": {"requests": {"cpu": cpu}}});
            Demand::of(&json!({"containers": [container], "nodeSelector": {"zone": zone}})).id
        };
        assert_eq!(id("old", "1", "a"), id("new", "1000m", "a"));
        assert_ne!(id("old", "1", "a"), id("old", "2", "a"));
        assert_ne!(id("old", "1", "a"), id("old", "1", "b"));
    }
}
