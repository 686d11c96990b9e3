//! A throwaway control plane: etcd, kube-apiserver and kube-controller-manager.

use std::fs;
use std::hash::{BuildHasher, RandomState};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use serde_json::{Value, json};

use super::api::{Api, items, path_of};
use super::nodes::Nodes;
use super::process::{Folder, Process, free_port, tool};
use super::wait::wait_for;

/// The number of nodes that every test shares, and so the number of pods in a DaemonSet.
pub(super) const SHARED_NODES: usize = 3;

/// A kubeconfig whose only context is named `test`.
pub fn kubeconfig(cluster: Value, user: Value, namespace: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test", "namespace": namespace}}],
    })
}

struct EtcdUrls {
    client: String,
    peer: String,
}

impl EtcdUrls {
    fn on_free_ports() -> Self {
        let [client, peer] = [free_port(), free_port()].map(|port| format!("http://127.0.0.1:{port}"));
        Self { client, peer }
    }
}

/// An etcd for the API server's `--etcd-servers-overrides`. It ends when it is dropped.
pub struct SecondEtcd {
    pub url: String,
    process: Process,
    folder: Folder,
}

impl SecondEtcd {
    pub fn start() -> Self {
        let (folder, urls) = (Folder::new(), EtcdUrls::on_free_ports());
        Self { process: start_etcd(&folder.path, &urls), url: urls.client, folder }
    }
}

// Fields drop in order: the folder goes last.
pub struct Cluster {
    pub api: Api,
    pub nodes: Nodes,
    controller_manager: Mutex<Process>,
    api_server: Mutex<Process>,
    etcd: Mutex<Process>,
    etcd_urls: EtcdUrls,
    api_server_flags: Vec<String>,
    admin: Value,
    folder: Folder,
}

impl Cluster {
    /// The cluster that the tests of this process share.
    pub fn shared() -> Arc<Self> {
        static SHARED: OnceLock<Arc<Cluster>> = OnceLock::new();
        SHARED.get_or_init(|| Self::start(&[])).clone()
    }

    /// A private cluster, which ends when it is dropped.
    pub fn start(extra_api_server_flags: &[&str]) -> Arc<Self> {
        let folder = Folder::new();
        let home = folder.path.as_path();
        let etcd_urls = EtcdUrls::on_free_ports();
        let etcd = start_etcd(home, &etcd_urls);

        let port = free_port();
        let token = format!("{:016x}", RandomState::new().hash_one(port));
        fs::write(home.join("tokens.csv"), format!("{token},admin,admin,system:masters\n")).unwrap();
        let server = json!({
            "server": format!("https://127.0.0.1:{port}"),
            "certificate-authority": home.join("certs/apiserver.crt"),
        });
        let admin = kubeconfig(server, json!({"token": token}), "default");
        fs::write(home.join("kubeconfig"), admin.to_string()).unwrap();

        let mut api_server_flags = api_server_flags(&etcd_urls.client, port);
        api_server_flags.extend(extra_api_server_flags.iter().map(|flag| flag.to_string()));
        let (api_server, api) = start_api_server(home, &api_server_flags, &etcd);
        let mut controller_manager = start_controller_manager(home);

        let nodes = Nodes::start(api.clone());
        for number in 1..=SHARED_NODES {
            nodes.add(&format!("node-{number}"), json!({}), json!([]));
        }
        wait_for("kube-controller-manager to run", || {
            assert_running(&mut controller_manager);
            let accounts = api.call("GET", &path_of("default", "serviceaccount"), &Value::Null);
            let made_one = accounts.is_ok_and(|list| !items(&list["items"]).is_empty());
            made_one.then_some(()).ok_or_else(|| controller_manager.stderr_tail(20))
        });
        Arc::new(Self {
            api,
            nodes,
            controller_manager: Mutex::new(controller_manager),
            api_server: Mutex::new(api_server),
            etcd: Mutex::new(etcd),
            etcd_urls,
            api_server_flags,
            admin,
            folder,
        })
    }

    pub fn stop_controllers(&mut self) {
        self.controller_manager.lock().unwrap().kill();
    }

    /// Kills the API server and waits for its successor. Only for a private cluster.
    pub fn restart_api_server(&self) {
        let mut api_server = self.api_server.lock().unwrap();
        api_server.kill();
        let etcd = self.etcd.lock().unwrap();
        *api_server = start_api_server(&self.folder.path, &self.api_server_flags, &etcd).0;
    }

    /// Copies etcd's data, with the control plane stopped. Only for a private cluster.
    pub fn back_up_etcd(&self) {
        self.while_stopped(|home| {
            let copy = Command::new("cp").args(["-R", "etcd-data", "etcd-backup"]).current_dir(home).status();
            assert!(copy.unwrap().success());
        });
    }

    /// Goes back to that copy, with the control plane stopped, as Kubernetes' manual says to.
    pub fn restore_etcd(&self) {
        self.while_stopped(|home| {
            fs::remove_dir_all(home.join("etcd-data")).unwrap();
            fs::rename(home.join("etcd-backup"), home.join("etcd-data")).unwrap();
        });
    }

    fn while_stopped(&self, work: impl FnOnce(&Path)) {
        let home = &self.folder.path;
        let mut controller_manager = self.controller_manager.lock().unwrap();
        let mut api_server = self.api_server.lock().unwrap();
        let mut etcd = self.etcd.lock().unwrap();
        controller_manager.kill();
        api_server.kill();
        // etcd runs without fsync, so it is given the time to write its data.
        etcd.signal("TERM");
        wait_for("etcd to stop", || etcd.exit_status().ok_or_else(|| etcd.stderr_tail(9)));

        work(home);
        *etcd = start_etcd(home, &self.etcd_urls);
        *api_server = start_api_server(home, &self.api_server_flags, &etcd).0;
        *controller_manager = start_controller_manager(home);
    }

    /// Measures the API server and etcd.
    pub fn servers<T>(&self, measure: impl Fn(&Process) -> T) -> [T; 2] {
        [measure(&self.api_server.lock().unwrap()), measure(&self.etcd.lock().unwrap())]
    }

    /// An administrator's kubeconfig.
    pub fn kubeconfig(&self, namespace: &str) -> PathBuf {
        self.write_kubeconfig(self.admin["users"][0]["user"].clone(), namespace)
    }

    /// A kubeconfig for `user`. A ServiceAccount is `system:serviceaccount:NAMESPACE:NAME`.
    pub fn kubeconfig_as(&self, user: &str, namespace: &str) -> PathBuf {
        let token = &self.admin["users"][0]["user"]["token"];
        self.write_kubeconfig(json!({"token": token, "as": user}), namespace)
    }

    /// A new path in the cluster's temporary folder.
    pub fn temp_path(&self, name: &str) -> PathBuf {
        static MADE: AtomicUsize = AtomicUsize::new(0);
        self.folder.path.join(format!("{}-{name}", MADE.fetch_add(1, Ordering::Relaxed)))
    }

    pub fn temp_file(&self, name: &str, content: impl ToString) -> PathBuf {
        let path = self.temp_path(name);
        fs::write(&path, content.to_string()).unwrap();
        path
    }

    /// A command that cannot find the user's kubeconfig, Helm home or `FRESHEN_*` variables.
    pub fn command(&self, program: &Path) -> Command {
        isolated(program, &self.folder.path)
    }

    fn write_kubeconfig(&self, user: Value, namespace: &str) -> PathBuf {
        self.temp_file(
            "kubeconfig",
            kubeconfig(self.admin["clusters"][0]["cluster"].clone(), user, namespace),
        )
    }
}

fn isolated(program: &Path, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", home).current_dir(home);
    command
}

fn assert_running(process: &mut Process) {
    assert_eq!(process.exit_status(), None, "part of the control plane ended:\n{}", process.stderr_tail(20));
}

fn start_etcd(home: &Path, EtcdUrls { client: url, peer: peer_url }: &EtcdUrls) -> Process {
    let mut command = isolated(&tool("etcd"), home);
    command.args(["--data-dir=etcd-data", "--unsafe-no-fsync"]);
    command.args(["--listen-client-urls", url, "--advertise-client-urls", url]);
    command.args(["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url]);
    command.arg(format!("--initial-cluster=default={peer_url}"));
    if cfg!(target_arch = "aarch64") {
        // etcd 3.4 refuses to start there otherwise.
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
    }
    Process::spawn(&mut command, home.join("etcd"))
}

fn api_server_flags(etcd_url: &str, port: u16) -> Vec<String> {
    let fixed = [
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/16",
        "--token-auth-file=tokens.csv",
        "--authorization-mode=RBAC",
        "--cert-dir=certs",
        // The server makes this key for TLS before it reads these flags, which saves making another.
        "--service-account-key-file=certs/apiserver.key",
        "--service-account-signing-key-file=certs/apiserver.key",
        "--service-account-issuer=https://kubernetes.default.svc",
        // The first delays the pods of a new namespace. The second taints new nodes, and only the
        // node lifecycle controller would lift that.
        "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition",
    ];
    let varying = [format!("--etcd-servers={etcd_url}"), format!("--secure-port={port}")];
    fixed.map(String::from).into_iter().chain(varying).collect()
}

fn start_api_server(home: &Path, flags: &[String], etcd: &Process) -> (Process, Api) {
    let mut command = isolated(&tool("kube-apiserver"), home);
    let mut process = Process::spawn(command.args(flags), home.join("kube-apiserver"));
    let api = wait_for("kube-apiserver to be ready", || {
        assert_running(&mut process);
        // Connecting fails until the server has written its certificate.
        let api = Api::connect(&home.join("kubeconfig"))?;
        match api.call("GET", "/readyz", &Value::Null) {
            Ok(_) => Ok(api),
            Err(error) => {
                Err(format!("{}\n{}\n{}", error.message, process.stderr_tail(9), etcd.stderr_tail(9)))
            }
        }
    });
    (process, api)
}

fn start_controller_manager(home: &Path) -> Process {
    let mut command = isolated(&tool("kube-controller-manager"), home);
    command.args([
        "--kubeconfig=kubeconfig",
        // The simulated nodes send no heartbeats.
        "--controllers=*,-node-lifecycle-controller",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=1000",
        "--kube-api-burst=2000",
        "--root-ca-file=certs/apiserver.crt",
        "--service-account-private-key-file=certs/apiserver.key",
        // It creates this folder, by default outside the temporary one.
        "--flex-volume-plugin-dir=volume-plugins",
    ]);
    Process::spawn(&mut command, home.join("kube-controller-manager"))
}
