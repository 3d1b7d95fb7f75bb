use super::{LABEL_KEY, MemberClusterSpec, Taint, TaintEffect, is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// Where the application may run. With no affinity, every member matches.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.clusterAffinity) && has(self.clusterAffinities))",
    "message": "set clusterAffinity or clusterAffinities, not both",
}, {
    "rule": "!has(self.clusterAffinities) || self.clusterAffinities.all(group, !has(group.overflowAffinities)) \
        || (has(self.replicaScheduling) && self.replicaScheduling.replicaSchedulingType == 'Divided')",
    "message": "overflowAffinities need replicaScheduling of the type Divided",
}]))]
pub struct Placement {
    /// The members that match.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_affinity: Option<ClusterAffinity>,
    /// Groups of members, in order. Each placement or move takes the first group with a usable member.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32), extend("x-kubernetes-list-type" = "atomic"))]
    pub cluster_affinities: Vec<AffinityGroup>,
    /// The member taints that this binding tolerates.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub cluster_tolerations: Vec<Toleration>,
    /// How replicas are shared out. Without it, every matching member runs a whole copy,
    /// except under the purge mode Immediately, where one member does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica_scheduling: Option<ReplicaScheduling>,
    /// How many members, zones, regions or providers the copies are spread over.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8))]
    pub spread_constraints: Vec<SpreadConstraint>,
}

/// A set of members: those that pass every test given.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterAffinity {
    /// Members by name.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000))]
    pub cluster_names: Vec<String>,
    /// Members to leave out.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000))]
    pub exclude: Vec<String>,
    /// Members by the labels of their MemberCluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
    /// Members by their provider, region or zone.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_selector: Option<FieldSelector>,
}

impl ClusterAffinity {
    pub fn matches(&self, name: &str, labels: &BTreeMap<String, String>, spec: &MemberClusterSpec) -> bool {
        let mut tests = self.field_selector.iter().flat_map(|selector| &selector.match_expressions);
        (self.cluster_names.is_empty() || self.cluster_names.iter().any(|listed| listed == name))
            && !self.exclude.iter().any(|listed| listed == name)
            && self.label_selector.as_ref().is_none_or(|selector| selector.matches(labels))
            && tests.all(|test| test.passes(spec.field(&test.key)))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FieldSelector {
    /// Tests that must all pass. Their keys are provider, region or zone.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8), extend("x-kubernetes-validations" = [{
        "rule": "self.all(test, test.key in ['provider', 'region', 'zone'])",
        "message": "a field is provider, region or zone",
    }]))]
    pub match_expressions: Vec<LabelTest>,
}

/// A named set of members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AffinityGroup {
    /// The group's name, unique in the list.
    #[schemars(length(min = 1, max = 32))]
    pub affinity_name: String,
    #[serde(flatten)]
    pub affinity: ClusterAffinity,
    /// Further members, in order, for the replicas that the group has no room for. They shrink first.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 8))]
    pub overflow_affinities: Vec<OverflowAffinity>,
}

/// A named set of members for what does not fit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OverflowAffinity {
    /// Its name.
    #[schemars(length(min = 1, max = 32))]
    pub affinity_name: String,
    #[serde(flatten)]
    pub affinity: ClusterAffinity,
}

/// Bounds on how many groups of members hold a copy. A member without the field or label is not used.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!(has(self.spreadByField) && has(self.spreadByLabel))",
    "message": "set spreadByField or spreadByLabel, not both",
}, {
    "rule": "!has(self.maxGroups) || self.maxGroups == 0 || self.maxGroups >= self.minGroups",
    "message": "maxGroups is less than minGroups",
}]))]
pub struct SpreadConstraint {
    /// What makes a group: cluster, which is the default, zone, region or provider.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spread_by_field: Option<SpreadField>,
    /// Instead, a label of the MemberCluster.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(pattern(LABEL_KEY), length(max = 317))]
    pub spread_by_label: Option<String>,
    /// The fewest groups. Replicas from a failure are replaced even if too few groups are left.
    #[serde(default = "one")]
    #[schemars(range(min = 0, max = 1000))]
    pub min_groups: i32,
    /// The most groups. Zero means no limit.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(range(min = 0))]
    pub max_groups: i32,
}

fn one() -> i32 {
    1
}

impl SpreadConstraint {
    /// The field or label.
    pub fn topic(&self) -> &str {
        self.spread_by_label.as_deref().unwrap_or(match self.spread_by_field {
            None | Some(SpreadField::Cluster) => "cluster",
            Some(SpreadField::Zone) => "zone",
            Some(SpreadField::Region) => "region",
            Some(SpreadField::Provider) => "provider",
        })
    }

    pub fn is_by_member(&self) -> bool {
        self.spread_by_label.is_none() && self.topic() == "cluster"
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum SpreadField {
    Cluster,
    Zone,
    Region,
    Provider,
}

// Kubernetes' own type takes any operator, and a misspelt one must be refused at `kubectl apply`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LabelSelector {
    /// Labels that must have these values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub match_labels: BTreeMap<String, String>,
    /// Further tests that must all pass.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 32))]
    pub match_expressions: Vec<LabelTest>,
}

impl LabelSelector {
    pub fn matches(&self, labels: &BTreeMap<String, String>) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|test| test.passes(labels.get(&test.key).map(String::as_str)))
    }
}

impl LabelTest {
    fn passes(&self, value: Option<&str>) -> bool {
        let listed = value.is_some_and(|value| self.values.iter().any(|it| it == value));
        match self.operator {
            LabelOperator::In => listed,
            LabelOperator::NotIn => !listed,
            LabelOperator::Exists => value.is_some(),
            LabelOperator::DoesNotExist => value.is_none(),
        }
    }
}

/// A test of one label or field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(self.operator in ['In', 'NotIn']) == (has(self.values) && size(self.values) > 0)",
    "message": "In and NotIn need values; Exists and DoesNotExist take none",
    "fieldPath": ".values",
}]))]
pub struct LabelTest {
    /// The label or field.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: LabelOperator,
    /// The values for In and NotIn.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum LabelOperator {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

/// Lets the binding use, or stay on, a tainted member. A fence cannot be tolerated.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "(has(self.key) && self.key != '') || self.operator == 'Exists'",
    "message": "a toleration with no key needs the operator Exists",
    "fieldPath": ".operator",
}]))]
pub struct Toleration {
    /// The taint's key. Leave it out, with the operator Exists, to match every taint.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 317))]
    pub key: String,
    /// Equal compares the value; Exists takes any.
    #[serde(default)]
    pub operator: TolerationOperator,
    /// The taint's value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// The taint's effect. Leave it out to match both.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub effect: Option<TaintEffect>,
    /// How long a NoExecute taint is tolerated. Leave it out for ever.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub toleration_seconds: Option<i32>,
}

impl Toleration {
    pub fn matches(&self, taint: &Taint) -> bool {
        (self.key.is_empty() || self.key == taint.key)
            && (self.operator == TolerationOperator::Exists || self.value == taint.value)
            && self.effect.is_none_or(|effect| effect == taint.effect)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum TolerationOperator {
    #[default]
    Equal,
    Exists,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ReplicaScheduling {
    /// Duplicated runs all replicas on each member. Divided shares them out; it needs exactly one workload and no
    /// autoscaler, and anything but a Deployment or a custom kind with a count goes to one member whole.
    #[serde(default)]
    pub replica_scheduling_type: SchedulingType,
    /// How Divided shares replicas out: Weighted, which is the default, or Aggregated, on as few members as have room.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replica_division_preference: Option<DivisionPreference>,
    /// The weights for Divided. Without them, all members weigh the same.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub weight_preference: Option<WeightPreference>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum SchedulingType {
    Duplicated,
    #[default]
    Divided,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DivisionPreference {
    Weighted,
    Aggregated,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WeightPreference {
    /// A member has the highest weight that matches it. One with none gets replicas only when no usable member has any.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 128))]
    pub static_weight_list: Vec<StaticWeight>,
    /// AvailableReplicas weighs each member by how many replicas it has room for, in place of the list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dynamic_weight: Option<DynamicWeight>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum DynamicWeight {
    AvailableReplicas,
}

/// The weight of some members.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct StaticWeight {
    /// The members that have this weight.
    pub target_cluster: ClusterAffinity,
    /// The weight of each.
    #[schemars(range(min = 1))]
    pub weight: i32,
}
