//! Evaluates `alert-cases.yaml` with the Prometheus server, because conda-forge has no promtool.
//!
//! Each case gets its own server, which loads the chart's rule file and receives the case's samples. A server evaluates
//! rules only at the present time, so each rule is also loaded once for every minute of the case, with its expression
//! fixed to that minute and its `for` clause rewritten as a subquery. The server expands the labels and annotations.

use super::{
    Prometheus, RULES,
    remote_write::{Series, write_series},
};
use crate::{
    fixture::{scratch, text},
    install::tools::{self, ROOT, documents, items, read},
};
use chrono::Utc;
use lifeboat::api::Time;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};
use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
    time::{Duration, Instant},
};

const TIMEOUT: Duration = Duration::from_secs(90);
/// How long ago minute 0 of a case is. The server rejects samples that are an hour older than its newest one.
const START_AGE_MINUTES: i64 = 45;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseFile {
    tests: Vec<Case>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Case {
    name: String,
    #[serde(default)]
    input_series: Vec<InputSeries>,
    #[serde(default)]
    alert_rule_test: Vec<Expectation>,
    /// No alert fires at any minute up to and including this one.
    no_alerts_through: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct InputSeries {
    series: String,
    values: String,
}

/// The rule fires exactly `exp_alerts` at `eval_time`, and nothing a minute earlier.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Expectation {
    alertname: String,
    eval_time: String,
    exp_alerts: BTreeSet<Alert>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(deny_unknown_fields)]
struct Alert {
    #[serde(rename = "exp_labels")]
    labels: BTreeMap<String, String>,
    #[serde(rename = "exp_annotations")]
    annotations: BTreeMap<String, String>,
}

/// The firing alerts, by rule name and minute.
type AlertsByMinute = BTreeMap<(String, i64), BTreeSet<Alert>>;

pub fn check_cases(yaml: &str, rules: &[Value]) {
    let groups = &documents(&read(RULES))[0]["groups"];
    assert!(items(groups).len() == 1 && groups[0]["interval"].is_null(), "expected one group, evaluated every minute");
    let cases = serde_saphyr::from_str::<CaseFile>(yaml).unwrap().tests;
    for (index, case) in cases.iter().enumerate() {
        let directory = scratch(&format!("alert-case-{index}"));
        fs::remove_dir_all(&directory).ok();
        fs::create_dir_all(&directory).unwrap();
        let expected = list_expected_alerts(case, rules);
        assert!(!expected.is_empty(), "the case {:?} expects nothing", case.name);
        let actual = evaluate_rules(case, rules, &expected.keys().collect::<Vec<_>>(), &directory);
        for (key @ (rule_name, minute), alerts) in &expected {
            assert_eq!(&actual[key], alerts, "{rule_name} at minute {minute} of the case {:?}", case.name);
        }
    }
}

fn parse_minutes(duration: &str) -> i64 {
    let minutes = duration.strip_suffix('m').and_then(|number| number.parse().ok());
    minutes.unwrap_or_else(|| panic!("expected a duration in minutes, such as 5m, got {duration:?}"))
}

fn list_expected_alerts(case: &Case, rules: &[Value]) -> AlertsByMinute {
    let mut expected = AlertsByMinute::new();
    if let Some(duration) = &case.no_alerts_through {
        for minute in 0..=parse_minutes(duration) {
            expected.extend(rules.iter().map(|rule| ((text(&rule["alert"]), minute), BTreeSet::new())));
        }
    }
    for expectation in &case.alert_rule_test {
        let minute = parse_minutes(&expectation.eval_time);
        expected.insert((expectation.alertname.clone(), minute - 1), BTreeSet::new());
        expected.insert((expectation.alertname.clone(), minute), expectation.exp_alerts.clone());
    }
    expected
}

fn parse_series(input: &InputSeries, start_seconds: i64) -> Series {
    let (metric_name, label_list) = input.series.split_once('{').unwrap();
    let mut labels = BTreeMap::from([("__name__".to_owned(), metric_name.to_owned())]);
    for label in Regex::new(r#"(\w+)="([^"]*)""#).unwrap().captures_iter(label_list) {
        labels.insert(label[1].into(), label[2].into());
    }
    let values = input.values.split(' ').flat_map(|run| {
        let (value, repeat_count) = run.split_once('x').unwrap();
        std::iter::repeat_n(value.parse().unwrap(), repeat_count.parse::<usize>().unwrap() + 1)
    });
    Series { labels, samples: (start_seconds..).step_by(60).zip(values).collect() }
}

/// Returns a rule that fires now exactly if `rule`, evaluated every minute from minute 0, fires at `minute`.
fn rewrite_rule(rule: &Value, start_seconds: i64, minute: i64) -> Value {
    let expression = text(&rule["expr"]);
    let pending_minutes = rule["for"].as_str().map_or(0, parse_minutes);
    let time = start_seconds + minute * 60;
    // Subquery steps fall on whole minutes. The extra second makes the range's lower bound irrelevant.
    let value = format!("last_over_time(({expression})[1s:1m] @ {time})");
    // `absent` also has a result before minute 0, when the rule was not being evaluated.
    let history = format!("({expression}) and on () vector(time()) >= {start_seconds}");
    let count = format!("count_over_time(({history})[{pending_minutes}m1s:1m] @ {time})");
    json!({
        "alert": format!("{}_{minute}", text(&rule["alert"])),
        "expr": format!("{value} and {count} == {}", pending_minutes + 1),
        "labels": rule["labels"],
        "annotations": rule["annotations"],
    })
}

fn evaluate_rules(case: &Case, rules: &[Value], keys: &[&(String, i64)], directory: &Path) -> AlertsByMinute {
    let start_seconds = (Utc::now().timestamp() / 60 - START_AGE_MINUTES) * 60;
    let rewritten_rules: Vec<_> = (keys.iter())
        .map(|(name, minute)| {
            let rule = rules.iter().find(|rule| rule["alert"] == *name);
            rewrite_rule(rule.unwrap_or_else(|| panic!("{RULES} has no alert {name}")), start_seconds, *minute)
        })
        .collect();
    let rewritten_path = directory.join("rules.json");
    let group = json!({"name": "rewritten", "interval": "500ms", "rules": rewritten_rules});
    fs::write(&rewritten_path, json!({"groups": [group]}).to_string()).unwrap();

    // The server exits if a rule file is invalid.
    let settings = json!({"rule_files": [format!("{ROOT}/{RULES}"), rewritten_path]});
    let config = directory.join("prometheus.json");
    let server = Prometheus::start_server(&config, &settings, &["--web.enable-remote-write-receiver"]);
    let wait_until = |description: &str, is_met: &dyn Fn() -> bool| {
        let deadline = Instant::now() + TIMEOUT;
        while !is_met() {
            let log = fs::read_to_string(config.with_extension("log")).unwrap();
            let has_failed = log.contains("level=error") || Instant::now() > deadline;
            assert!(!has_failed, "Prometheus failed or timed out before {description}:\n{log}");
            std::thread::sleep(Duration::from_millis(50));
        }
    };
    wait_until("it was ready", &|| tools::get(server.address, "/-/ready").is_some());
    let series: Vec<_> = case.input_series.iter().map(|input| parse_series(input, start_seconds)).collect();
    write_series(server.address, &series);

    let write_time = Utc::now();
    let is_evaluated = |rule: &Value| text(&rule["lastEvaluation"]).parse::<Time>().unwrap() > write_time;
    wait_until("it had evaluated the rules", &|| get_rewritten_rules(&server).iter().all(is_evaluated));
    let results = get_rewritten_rules(&server);
    keys.iter().zip(&results).map(|(key, result)| ((*key).clone(), parse_alerts(result))).collect()
}

/// Returns the state of the rewritten rules, in the order of their file.
fn get_rewritten_rules(server: &Prometheus) -> Vec<Value> {
    let response: Value = serde_json::from_str(&tools::get(server.address, "/api/v1/rules").unwrap()).unwrap();
    let group = items(&response["data"]["groups"]).iter().find(|group| group["name"] == "rewritten").unwrap();
    items(&group["rules"]).to_vec()
}

fn parse_alerts(rule_state: &Value) -> BTreeSet<Alert> {
    assert_eq!(rule_state["health"], "ok", "{}: {}", rule_state["name"], rule_state["lastError"]);
    let parse_alert = |alert: &Value| {
        let mut labels = BTreeMap::deserialize(&alert["labels"]).unwrap();
        labels.remove("alertname");
        Alert { labels, annotations: BTreeMap::deserialize(&alert["annotations"]).unwrap() }
    };
    items(&rule_state["alerts"]).iter().map(parse_alert).collect()
}
