//! Installing, upgrading and uninstalling, with real helm and kustomize.

use super::{
    manual,
    tools::{self, Background, documents, items, read, render},
    trial::Trial,
};
use crate::{
    fixture::{block_on, text},
    manifests::crd,
};
use lifeboat::sandbox::{Fault, NodeSpec};
use serde_json::{Value, json};
use std::{collections::BTreeMap, net::SocketAddr, process::Command};

impl Trial {
    /// Does a kubelet's part: runs the pod's arguments with its ServiceAccount, but on a loopback address.
    fn run_pod(&self, pod: &Value, address: SocketAddr) -> Background {
        self.sh(&format!(
            "token=$(kubectl -n lifeboat-system create token {})
             kubectl config view --minify --raw > ~/pod.kubeconfig
             export KUBECONFIG=~/pod.kubeconfig
             kubectl config set-credentials hub --token=$token
             kubectl auth whoami | grep system:serviceaccount:",
            text(&pod["serviceAccountName"])
        ));
        let container = &pod["containers"][0];
        let inside = format!("0.0.0.0:{}", container["ports"][0]["containerPort"]);
        let args = items(&container["args"]).iter().map(|arg| text(arg).replace(&inside, &address.to_string()));
        assert!(args.clone().any(|arg| arg == format!("--listen={address}")), "it does not listen on its port");
        let mut command = Command::new(env!("CARGO_BIN_EXE_lifeboat"));
        command.env_clear().env("KUBECONFIG", self.home.join("pod.kubeconfig")).args(args);
        Background::start(&mut command, &self.home.join("pod.log"))
    }

    /// Upgrades to a chart with a changed CRD.
    fn upgrade(&self, flags: &str) {
        self.sh(&format!(
            "cp -r charts/lifeboat ~/next
             sed -i 's/^    - rb$/    - rb\\n    - next/' ~/next/files/crds.yaml
             helm upgrade lifeboat ~/next -n lifeboat-system --reuse-values {flags}"
        ));
        assert_eq!(self.get("crd/resourcebindings.lifeboat.dev")["spec"]["names"]["shortNames"], json!(["rb", "next"]));
    }

    /// Uninstalls, and checks that the objects are still the same ones.
    fn uninstall_leaves(&self, kinds: &str, count: usize) {
        let list = format!(
            "kubectl get {kinds} -A --no-headers \
             -o custom-columns=:metadata.namespace,:metadata.name,:metadata.uid,:metadata.deletionTimestamp |
             grep -Ev 'kube-system|kube-root-ca|sh.helm.release'"
        );
        let before = self.sh(&list);
        assert_eq!(before.lines().count(), count, "{before}");
        self.sh("helm uninstall lifeboat -n lifeboat-system");
        assert_eq!(self.sh(&list), before);
        assert_eq!(self.get("deployments")["items"], json!([]));
        assert_eq!(self.get("namespace/lifeboat-system")["status"]["phase"], "Active");
    }
}

#[test]
fn the_quick_start_ends_in_a_chart_that_fails_over_and_uninstalls_without_harm() {
    let trial = Trial::new("quick-start", &["east", "west"]);
    let members = || trial.sandbox.pods().into_iter().map(|pod| pod.member).collect::<Vec<_>>();
    // The program is built already, and no image can be.
    trial.sh(&format!("cargo() {{ :; }}; docker() {{ :; }}\n{}", manual::commands("README.md", "Quick start")));
    assert_eq!(members(), ["east"; 3]);

    trial.upgrade("--force-conflicts --set failureThreshold=3s");
    let pod = &trial.get("deployment/lifeboat")["spec"]["template"]["spec"];
    let address = crate::fixture::free_address();
    let _controller = trial.run_pod(pod, address);
    block_on(trial.sandbox.inflict("east", Fault::Kill)).unwrap();
    trial.sh(r#"kubectl wait -n shop rb/web --timeout=90s \
                --for=jsonpath='{.status.clusters[?(@.name=="west")].readyReplicas}'=3"#);
    for probe in ["livenessProbe", "readinessProbe"] {
        let request = &pod["containers"][0][probe]["httpGet"];
        assert_eq!(request["port"], pod["containers"][0]["ports"][0]["name"]);
        assert!(tools::get(address, &text(&request["path"])).is_some(), "{probe}");
    }

    // Eight CRDs, two members and their Secrets, the binding, its ConfigMap and the hub's ID.
    trial.uninstall_leaves("crds,memberclusters,secrets,resourcebindings,configmaps", 15);
    trial.sh("kubectl --context west -n shop get deployment/web -o jsonpath='{.status.readyReplicas}' | grep -x 3");
    assert_eq!(members(), ["west"; 3]);
    trial.sh("helm install lifeboat charts/lifeboat -n lifeboat-system");
}

#[test]
fn a_new_cluster_gets_restricted_pods_apart_and_members_that_outlive_the_release() {
    let trial = Trial::new("chart", &["home"]);
    for spot in ["spot-1", "spot-2"] {
        // In zones of their own, so that the scheduler has no other reason to shun them.
        block_on(trial.sandbox.add_node("home", NodeSpec::spot(spot, spot))).unwrap();
    }
    let operator = ["ServiceMonitor", "PrometheusRule"].map(|kind| crd("monitoring.coreos.com", "v1", kind));
    trial.write("operator.json", &json!({"apiVersion": "v1", "kind": "List", "items": operator}).to_string());
    trial.write("values.yaml", &manual::named("docs/install.md", "values.yaml"));
    trial.sh(&format!(
        "kubectl config use-context home
         kubectl create -f ~/operator.json
         kubectl create namespace lifeboat-system
         kubectl label namespace lifeboat-system pod-security.kubernetes.io/enforce=restricted
         {} -f ~/values.yaml --timeout=90s",
        manual::commands("docs/install.md", "Helm").trim_end()
    ));
    let mut nodes: Vec<_> = items(&trial.get("pods")["items"]).iter().map(|it| text(&it["spec"]["nodeName"])).collect();
    nodes.sort();
    assert_eq!(nodes, ["home-1", "home-2"]);
    trial.sh("kubectl -n lifeboat-system wait pdb/lifeboat --for=jsonpath={.status.disruptionsAllowed}=1");
    let (service, monitor) = (trial.get("service/lifeboat"), &trial.get("servicemonitor/lifeboat")["spec"]);
    assert_eq!(service["spec"]["selector"], trial.get("deployment/lifeboat")["spec"]["template"]["metadata"]["labels"]);
    assert_eq!(monitor["selector"]["matchLabels"]["app.kubernetes.io/name"], "lifeboat");
    assert_eq!(monitor["endpoints"][0]["port"], service["spec"]["ports"][0]["name"]);
    assert_eq!(trial.get("prometheusrule/lifeboat")["spec"], documents(&read("charts/lifeboat/files/alerts.yaml"))[0]);
    // A Secret holds 1 MiB, and is shown in base64.
    let release = text(&trial.get("secret/sh.helm.release.v1.lifeboat.v1")["data"]["release"]);
    assert!(release.len() * 3 / 4 < 1 << 19, "the release takes over half of what Helm can store");

    let fence = json!([{"key": "lifeboat.dev/out-of-service", "effect": "NoExecute"}]);
    trial.sh(&format!("kubectl patch membercluster/east --type=merge -p '{}'", json!({"spec": {"taints": fence}})));
    let before = trial.get("membercluster/east");
    trial.upgrade("--set members.east.spec.region=moved");
    let after = trial.get("membercluster/east");
    assert_eq!(after["metadata"]["uid"], before["metadata"]["uid"]);
    let secret = json!({"name": "member-east", "namespace": "lifeboat-system", "key": "kubeconfig"});
    assert_eq!(after["spec"], json!({"secretRef": secret, "provider": "gcp", "region": "moved", "taints": fence}));
    trial.uninstall_leaves("crds,memberclusters", 12);

    trial.write("kustomization.yaml", &manual::named("docs/install.md", "kustomization.yaml"));
    trial.sh("kubectl config use-context hub
              ln -s $PWD ~/lifeboat; mkdir ~/overlay; mv ~/kustomization.yaml ~/overlay
              kubectl apply --server-side -k ~/overlay");
    let image = &trial.get("deployment/lifeboat")["spec"]["template"]["spec"]["containers"][0]["image"];
    assert_eq!(image, concat!("example.com/lifeboat:", env!("CARGO_PKG_VERSION")));
    let mut base = by_name(&trial.sh("kubectl kustomize config"));
    base.remove("Namespace/lifeboat-system").unwrap();
    let mut chart = by_name(&render(&[]).unwrap());
    chart.values_mut().for_each(|it| drop(it["metadata"].as_object_mut().unwrap().remove("annotations")));
    assert!(base == chart, "the base and the chart differ: {:?} and {:?}", base.keys(), chart.keys());
}

#[test]
fn a_single_replica_raises_no_alert_for_its_missing_standby() {
    let alone = render(&["--set=prometheusRule.enabled=true,replicas=1"]).unwrap();
    assert!(alone.contains("count(lifeboat_leader) < 1"), "{alone}");
}

fn by_name(yaml: &str) -> BTreeMap<String, Value> {
    let name = |it: &Value| format!("{}/{}", text(&it["kind"]), text(&it["metadata"]["name"]));
    // Kustomize writes a schema's 1.0 as 1.
    let yaml = regex_lite::Regex::new(r"(imum: -?\d+)\.0\n").unwrap().replace_all(yaml, "$1\n");
    documents(&yaml).into_iter().map(|it| (name(&it), it)).collect()
}

#[test]
fn values_reach_their_fields_and_mistakes_are_named() {
    tools::output(tools::tool("helm").args(["lint", "--strict", "charts/lifeboat", "-n", "lifeboat-system"])).unwrap();
    let values = "crds.install=false,hubId=one,extraArgs[0]=--kill-lead=1m,env[0].name=A,nodeSelector.pool=b,\
                  serviceAccount.annotations.role=c,podLabels.team=d,members.east.labels.tier=e";
    let objects = by_name(&render(&["--set", values]).unwrap());
    assert!(!objects.keys().any(|name| name.starts_with("CustomResourceDefinition")));
    let pod = &objects["Deployment/lifeboat"]["spec"]["template"];
    let container = &pod["spec"]["containers"][0];
    assert!(items(&container["args"]).ends_with(&["--hub-id=one".into(), "--kill-lead=1m".into()]));
    let member = &objects["MemberCluster/east"]["metadata"];
    let found = [
        &container["env"][0]["name"],
        &pod["spec"]["nodeSelector"]["pool"],
        &objects["ServiceAccount/lifeboat"]["metadata"]["annotations"]["role"],
        &pod["metadata"]["labels"]["team"],
        &member["labels"]["tier"],
    ];
    assert_eq!(found, ["A", "b", "c", "d", "e"]);
    // Argo CD would delete a hook and make it again at each sync.
    assert!(member["annotations"]["helm.sh/hook"].is_null());

    for (mistake, named) in [
        ("--set=replica=3", "replica"),
        ("--set=failureThreshold=soon", "failureThreshold"),
        ("--set=members.east.spec.maintenance=true", "maintenance"),
        ("--namespace=default", "--namespace lifeboat-system"),
    ] {
        let error = render(&[mistake]).map(drop).unwrap_err();
        assert!(error.contains(named), "{error}");
    }
}
