//! A control plane with an audit log and no controllers, so that the operator is all that works on it.

use std::{
    collections::HashMap,
    io::{BufRead, BufReader},
    path::{Path, PathBuf},
    process::Stdio,
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use crate::support::*;

/// The Deployments are all here, since they share a source.
pub const HOME: &str = "/namespaces/n0";
const CONNECTIONS: usize = 16;

pub struct Site {
    pub cluster: Arc<Cluster>,
    pub kubeconfig: PathBuf,
    audit: tempfile::TempDir,
}

pub struct Load {
    pub namespaces: usize,
    pub secrets: usize,
    pub configmaps: usize,
    pub bytes: usize,
    pub deployments: usize,
    /// Whether each source repeats its data in an annotation, as after `kubectl apply`.
    pub applied: bool,
}

impl Site {
    pub fn start(load: &Load) -> Site {
        let audit = tempfile::tempdir().unwrap();
        let rules = json!([{"level": "Metadata", "users": ["admin"], "omitStages": ["RequestReceived", "ResponseStarted"]}]);
        let policy = audit.path().join("policy");
        std::fs::write(
            &policy,
            json!({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": rules}).to_string(),
        )
        .unwrap();
        let flags = [
            format!("--audit-policy-file={}", policy.display()),
            format!("--audit-log-path={}/log", audit.path().display()),
        ];
        let mut cluster = Cluster::start(&[&flags[0], &flags[1], "--audit-log-maxsize=10000"]);
        Arc::get_mut(&mut cluster).unwrap().stop_controllers();
        let site = Site { kubeconfig: cluster.kubeconfig("n0"), cluster, audit };

        site.each(load.namespaces, |n| {
            site.call("POST", "/api/v1/namespaces", json!({"metadata": {"name": format!("n{n}")}}))
        });
        let filler = "x".repeat(load.bytes);
        for (count, plural, build) in [
            (load.secrets, "secrets", secret as fn(&str, &[(&str, &str)]) -> Object),
            (load.configmaps, "configmaps", configmap),
        ] {
            site.each(count, |n| {
                let namespace = if n < load.deployments { 0 } else { n % load.namespaces };
                let mut source = build(&format!("s{n}"), &[("KEY", "0"), ("FILLER", &filler)]);
                if load.applied {
                    let copy = source.0.to_string();
                    source = source.annotation("kubectl.kubernetes.io/last-applied-configuration", &copy);
                }
                site.call("POST", &format!("/api/v1/namespaces/n{namespace}/{plural}"), source.0);
            });
        }
        site.call("POST", &format!("/api/v1{HOME}/configmaps"), configmap("shared", &[("SHARED", "0")]).0);
        site.each(load.deployments, |n| {
            site.call(
                "POST",
                &format!("/apis/apps/v1{HOME}/deployments"),
                reader(n).env_from("configmap/shared").0,
            )
        });
        site
    }

    pub fn call(&self, method: &str, path: &str, body: Value) {
        self.cluster.api.call(method, path, &body).unwrap();
    }

    pub fn each(&self, count: usize, work: impl Fn(usize) + Sync) {
        std::thread::scope(|scope| {
            for first in 0..CONNECTIONS {
                let work = &work;
                scope.spawn(move || (first..count).step_by(CONNECTIONS).for_each(work));
            }
        });
    }

    /// `source` is `configmaps/NAME` or `secrets/NAME`.
    pub fn edit(&self, source: &str, key: &str) {
        let field = if source.starts_with("secrets/") { "stringData" } else { "data" };
        self.call("PATCH", &format!("/api/v1{HOME}/{source}"), json!({field: {key: jiff::Timestamp::now()}}));
    }

    /// What an operator's patch comes to, without the operator.
    pub fn plain_patch(&self, n: usize) {
        let template = json!({"metadata": {"annotations": {"plain": jiff::Timestamp::now()}}});
        self.call(
            "PATCH",
            &format!("/apis/apps/v1{HOME}/deployments/d{n}"),
            json!({"spec": {"template": template}}),
        );
    }

    pub fn run(&self, program: &Path, arguments: &[&str]) {
        let mut command = self.cluster.command(program);
        assert!(
            command
                .args(arguments)
                .env("KUBECONFIG", &self.kubeconfig)
                .stdout(Stdio::null())
                .status()
                .unwrap()
                .success()
        );
    }

    /// freshen's requests so far that are `wanted`, but for its watches.
    fn count(&self, wanted: fn(&str) -> bool) -> usize {
        let log = std::fs::read_to_string(self.audit.path().join("log")).unwrap();
        let own = log.lines().filter(|line| line.contains("\"userAgent\":\"freshen/"));
        own.filter(|line| !line.contains("\"verb\":\"watch\"") && wanted(line)).count()
    }

    pub fn lists_of_secrets(&self) -> usize {
        self.count(|line| line.contains("\"requestURI\":\"/api/v1/secrets?"))
    }

    /// Returns how many requests freshen has made.
    pub fn wait_until_quiet(&self) -> usize {
        let mut last = (usize::MAX, Instant::now());
        wait_for_long("the requests to end", Duration::from_secs(900), || {
            let count = self.count(|_| true);
            last = if count == last.0 { last } else { (count, Instant::now()) };
            std::thread::sleep(Duration::from_millis(500));
            if last.1.elapsed() > Duration::from_secs(2) {
                Ok(count)
            } else {
                Err(format!("there were {count}"))
            }
        })
    }

    pub fn watch_templates(&self) -> Templates {
        let (cluster, kubeconfig, (sender, changes)) =
            (Arc::downgrade(&self.cluster), self.kubeconfig.clone(), mpsc::channel());
        std::thread::spawn(move || -> Option<()> {
            let (mut known, mut version) = (HashMap::new(), "0".to_owned());
            // The API server ends a watch that falls behind, so it is opened again where it stopped.
            loop {
                let mut kubectl = cluster.upgrade()?.command(&tool("kubectl"));
                let path = format!("/apis/apps/v1{HOME}/deployments?watch=true&resourceVersion={version}");
                let (lines, output) = std::io::pipe().unwrap();
                kubectl
                    .args(["get", "--raw", &path])
                    .env("KUBECONFIG", &kubeconfig)
                    .stdout(output)
                    .stderr(Stdio::null());
                let ended = std::thread::spawn(move || kubectl.status());
                for line in BufReader::new(lines).lines().map_while(Result::ok) {
                    // Slicing keeps up where parsing, in a debug build, would not.
                    let between = |start: &str, end: &str| {
                        Some(line.split_once(start)?.1.split_once(end)?.0.to_owned())
                    };
                    let template = between("\"template\":", "\"strategy\":")?;
                    version = between("\"resourceVersion\":\"", "\"")?;
                    if known
                        .insert(between("\"name\":\"", "\""), template.clone())
                        .is_some_and(|before| before != template)
                    {
                        sender.send(Instant::now()).ok()?;
                    }
                }
                ended.join().ok()?.ok()?.success().then_some(())?;
            }
        });
        Templates { changes }
    }
}

pub fn reader(n: usize) -> Object {
    let own =
        deployment(&format!("d{n}")).env_from(&format!("configmap/s{n}")).env_from(&format!("secret/s{n}"));
    opted_in(own)
}

/// Adds the opt-in of each of the three tools.
pub fn opted_in(workload: Object) -> Object {
    workload
        .auto()
        .annotation("reloader.stakater.com/auto", "true")
        .annotation("wave.pusher.com/update-on-config-change", "true")
}

/// The moments at which the API server's watch shows a changed pod template.
pub struct Templates {
    pub changes: mpsc::Receiver<Instant>,
}

impl Templates {
    /// Seconds from the start of `cause` to the last of `count` changes.
    pub fn after(&self, count: usize, cause: impl FnOnce()) -> f64 {
        let began = Instant::now();
        cause();
        let last = (0..count)
            .map(|_| self.changes.recv_timeout(Duration::from_secs(120)).expect("a template did not change"))
            .max();
        (last.unwrap() - began).as_secs_f64()
    }

    pub fn wait_until_quiet(&self) {
        while self.changes.recv_timeout(Duration::from_secs(2)).is_ok() {}
    }
}
