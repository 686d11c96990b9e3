//! What the shield's webhook adds to the creation of a pod, as the API server's audit log times it.

use std::{fs, path::Path, thread::sleep, time::Duration};

use crate::{Samples, contender::start_shielded, support::*};

const SCALE_UPS: usize = 200;
const DEPLOYS: usize = 20;
const WEB: &str = "deployment/web";
/// Lets each pod meet an idle server and an idle operator.
const REST: Duration = Duration::from_millis(100);

pub fn run(freshen: &Path) {
    let audit = tempfile::tempdir().unwrap();
    let (policy, log) = (audit.path().join("policy"), audit.path().join("log"));
    let rule = json!({
        "level": "Metadata", "verbs": ["create"], "resources": [{"resources": ["pods"]}],
        "omitStages": ["RequestReceived"],
    });
    let rules = json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]});
    fs::write(&policy, rules.to_string()).unwrap();
    let cluster = Cluster::start(&[
        &format!("--audit-policy-file={}", policy.display()),
        &format!("--audit-log-path={}", log.display()),
    ]);

    // The two namespaces take turns, so that a drift in the machine's speed affects both alike.
    let scopes = [Scope::on(&cluster), Scope::on(&cluster)];
    let shielded = &scopes[1];
    let _operator = start_shielded(&cluster, freshen, &[], &[&shielded.namespace]);
    for scope in &scopes {
        let settings = scope.create(configmap("app", &[("LEVEL", "1")]));
        let password = scope.create(secret("db", &[("PASSWORD", "1")]));
        scope.deploy_tracked(deployment("web").auto().env_from(&settings).mount(&password, &[]));
    }
    shielded.wait_shielded(WEB);
    let earlier_starts = shielded.starts("web").len();

    compare("a pod of a scale-up", &scopes, &log, SCALE_UPS, |scope, _| {
        for replicas in [2, 1] {
            scope.scale(WEB, replicas);
            scope.wait_serving("web", replicas, "LEVEL", "1");
            sleep(REST);
        }
    });
    compare("the first pod of a deploy", &scopes, &log, DEPLOYS, |scope, run| {
        scope.set_image(WEB, &format!("v{}", run + 2));
        scope.wait_rolled_out(WEB);
        sleep(REST);
    });

    // A webhook that fails open is fast too.
    let starts = &shielded.starts("web")[earlier_starts..];
    println!(
        "{} of {} pods started on copies",
        starts.iter().filter(|start| start.reads_only_copies()).count(),
        starts.len()
    );
}

fn compare(title: &str, scopes: &[Scope; 2], log: &Path, runs: usize, make_pod: impl Fn(&Scope, usize)) {
    let earlier = fs::read_to_string(log).unwrap().lines().count();
    for run in 0..runs {
        for scope in scopes {
            make_pod(scope, run);
        }
    }
    let log = fs::read_to_string(log).unwrap();
    let entries: Vec<Value> =
        log.lines().skip(earlier).map(|line| serde_json::from_str(line).unwrap()).collect();
    let [plain, shielded] = scopes.each_ref().map(|scope| {
        let own: Vec<_> =
            entries.iter().filter(|it| it["objectRef"]["namespace"] == scope.namespace).collect();
        Samples::take(own.len(), |index| seconds_taken(own[index]))
    });
    println!("{title}\n  without the webhook: {plain}\n  with it: {shielded}");
    println!("  {:.2} times as long", shielded.median() / plain.median());
}

fn seconds_taken(entry: &Value) -> f64 {
    let time = |field: &str| text(&entry[field]).parse::<jiff::Timestamp>().unwrap();
    time("stageTimestamp").duration_since(time("requestReceivedTimestamp")).as_secs_f64()
}
