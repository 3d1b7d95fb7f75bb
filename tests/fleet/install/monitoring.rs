//! The alert rules and the dashboard, with a real Prometheus.

mod alert_cases;
mod remote_write;

use super::tools::{self, Background, ROOT, documents, items, read, tool};
use crate::fixture::free_address;
use crate::{
    fixture::{Fleet, text},
    manifests::*,
};
use lifeboat::sandbox::Fault;
use serde_json::{Value, json};
use std::{collections::BTreeSet, net::SocketAddr, path::Path};

const RULES: &str = "charts/lifeboat/files/alerts.yaml";
const CASES: &str = "tests/fleet/install/alert-cases.yaml";

fn alerts() -> Vec<Value> {
    items(&documents(&read(RULES))[0]["groups"][0]["rules"]).to_vec()
}

#[test]
fn each_alert_fires_in_its_case_and_has_a_runbook_entry() {
    alert_cases::check_cases(&read(CASES), &alerts());
    let names: Vec<_> = alerts().iter().map(|rule| text(&rule["alert"])).collect();
    let (runbook, cases) = (read("docs/runbook.md"), read(CASES));
    assert_eq!(runbook.lines().filter_map(|line| line.strip_prefix("### ")).collect::<Vec<_>>(), names);
    names.iter().for_each(|name| assert!(cases.contains(&format!("alertname: {name}\n")), "{name} has no case"));
}

struct Prometheus {
    address: SocketAddr,
    _process: Background,
}

impl Prometheus {
    fn scrape(fleet: &Fleet, targets: &[SocketAddr]) -> Self {
        let settings = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": [format!("{ROOT}/{RULES}")],
            "scrape_configs": [{"job_name": "lifeboat", "static_configs": [{"targets": targets}]}],
        });
        Self::start_server(&fleet.log.with_extension("prometheus.json"), &settings, &[])
    }

    /// Writes `settings` to the file `config`. The server's data and log go beside that file.
    fn start_server(config: &Path, settings: &Value, args: &[&str]) -> Self {
        std::fs::write(config, settings.to_string()).unwrap();
        // The first use downloads the program, so the port is chosen afterwards.
        let mut command = tool("prometheus");
        let address = free_address();
        command.args(args).arg(format!("--web.listen-address={address}")).arg("--config.file").arg(config);
        command.arg("--storage.tsdb.path").arg(config.with_extension("data"));
        Self { address, _process: Background::start(&mut command, &config.with_extension("log")) }
    }

    fn series(&self, query: &str) -> Vec<Value> {
        let url = reqwest::Url::parse_with_params("http://localhost", [("query", query)]).unwrap();
        let reply = tools::get(self.address, &format!("/api/v1/query?{}", url.query().unwrap()));
        let reply: Value = reply.map(|reply| serde_json::from_str(&reply).unwrap()).unwrap_or_default();
        items(&reply["data"]["result"]).to_vec()
    }

    /// Of all the query's series that have a number.
    fn total(&self, query: &str) -> Option<f64> {
        let values = self.series(query).into_iter().map(|it| text(&it["value"][1]).parse::<f64>().unwrap());
        values.filter(|value| !value.is_nan()).reduce(|a, b| a + b)
    }
}

#[test]
fn the_dashboard_and_the_alerts_show_an_outage_once_with_two_replicas() {
    let mut fleet = Fleet::new();
    let addresses = [free_address(), free_address()];
    let prometheus = Prometheus::scrape(&fleet, &addresses);
    let ledger = with(simple("Immediately", deployment("ledger", 1)), "spec.failover.gracePeriodSeconds", 1.into());
    fleet.deploy(&[simple("Graciously", deployment("web", 1)), ledger]);
    fleet.crash();
    let _replicas = addresses.map(|address| {
        let mut command = fleet.run_command();
        command.args(["--leader-elect=true", "--failure-threshold=3s", &format!("--listen={address}")]);
        Background::start(&mut command, &fleet.log.with_extension(format!("{}.log", address.port())))
    });
    // A rate needs a sample from before the outage.
    let calm = ["lifeboat_leader", r#"lifeboat_members{health="Ready"}"#];
    fleet.until(|| calm.map(|query| prometheus.total(query)), |totals| *totals == [Some(1.), Some(6.)]);
    fleet.inflict("east", Fault::Refuse);

    // The sum of each query's series. A time need only be above zero.
    let expected: &[(&str, &[Option<f64>])] = &[
        ("Leaders", &[Some(1.)]),
        ("Members not ready", &[Some(1.)]),
        ("Bindings not ready", &[Some(1.)]),
        ("Moves that need you", &[Some(1.)]),
        ("Overdue moves", &[Some(1.)]),
        ("Blocked kills", &[Some(0.)]),
        ("Members", &[Some(3.)]),
        ("Ready bindings", &[Some(2.)]),
        ("Protection", &[Some(1.), Some(1.)]),
        ("Open moves", &[Some(2.)]),
        ("Time to detect", &[None, None]),
        ("Time to recover", &[None, None]),
        ("Node kills", &[Some(0.)]),
    ];
    let dashboard: Value = serde_json::from_str(&read("config/dashboard.json")).unwrap();
    let panels = items(&dashboard["panels"]);
    let shape = panels.iter().map(|it| (it["title"].as_str().unwrap(), items(&it["targets"]).len()));
    assert!(shape.eq(expected.iter().map(|(title, totals)| (*title, totals.len()))), "a query has no expected value");
    let targets = panels.iter().flat_map(|panel| items(&panel["targets"]));
    for (target, total) in targets.zip(expected.iter().flat_map(|(_, totals)| *totals)) {
        let query = text(&target["expr"]).replace("$__rate_interval", "5m");
        let is_right = |seen: f64| total.map_or(seen > 0., |total| seen == total);
        fleet.until(|| (&query, prometheus.total(&query)), |(_, seen)| seen.is_some_and(is_right));
    }

    let raised = || prometheus.series("ALERTS");
    let names = |series: Vec<Value>| series.iter().map(|it| text(&it["metric"]["alertname"])).collect();
    let due = ["AwaitingFence", "BindingsNotReady", "MemberFailed", "TasksOverdue"].map(|it| format!("Lifeboat{it}"));
    fleet.until(|| names(raised()), |names: &BTreeSet<String>| names.iter().eq(&due));
    // A quiet alert must be quiet for the right reason.
    let selector = regex_lite::Regex::new(r"lifeboat_\w+(\{[^}]*\})?").unwrap();
    for rule in alerts() {
        let selector = selector.find(rule["expr"].as_str().unwrap()).unwrap().as_str();
        assert!(prometheus.total(selector).is_some(), "the controller exports nothing for {selector}");
    }
}
