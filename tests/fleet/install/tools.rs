//! The programs that users run beside Lifeboat, and what they print.

use crate::fixture::{block_on, http_get};
use lifeboat::sandbox::programs::{self, Package};
use serde_json::Value;
use std::{
    env,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command},
};

pub const ROOT: &str = env!("CARGO_MANIFEST_DIR");

const HELM: Package = Package {
    file: "kubernetes-helm-4.2.0-h519d9b9_0.conda",
    sha256: "3ffe57d53a8e727ac8c896efad0c2cd334bda2aa9d79332a0b63beccbbff693b",
    programs: &["helm"],
};

const PROMETHEUS: Package = Package {
    file: "prometheus-2.34.0-ha8f183a_0.tar.bz2",
    sha256: "8fa3d0b91d722c2e98ce9f74f497f9e5a7134f60cd9454766a84bd887b948954",
    programs: &["prometheus"],
};

/// Returns the directory with the package's programs, and installs them on first use.
fn install_package(package: Package) -> PathBuf {
    block_on(programs::install_from_conda_forge(&[package])).unwrap()
}

/// A `PATH` with the program under test and the pinned helm.
pub fn path() -> Vec<PathBuf> {
    let ours = [Path::new(env!("CARGO_BIN_EXE_lifeboat")).with_file_name(""), install_package(HELM)];
    ours.into_iter().chain(env::split_paths(&env::var_os("PATH").unwrap())).collect()
}

pub fn tool(name: &str) -> Command {
    let package = [HELM, PROMETHEUS].into_iter().find(|package| package.programs.contains(&name));
    let package = package.unwrap_or_else(|| panic!("no pinned package contains the program {name}"));
    let mut command = Command::new(install_package(package).join(name));
    command.current_dir(ROOT);
    command
}

/// What the command printed, or else all that it said.
pub fn output(command: &mut Command) -> Result<String, String> {
    let output = command.output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}

/// The chart's objects, as `helm template` prints them.
pub fn render(args: &[&str]) -> Result<String, String> {
    output(tool("helm").args(["template", "lifeboat", "charts/lifeboat", "-n", "lifeboat-system"]).args(args))
}

pub fn read(path: &str) -> String {
    std::fs::read_to_string(Path::new(ROOT).join(path)).unwrap()
}

pub fn documents(yaml: &str) -> Vec<Value> {
    serde_saphyr::from_slice_multiple(yaml.as_bytes()).unwrap()
}

pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// The body, if the server answers with 200.
pub fn get(address: SocketAddr, path: &str) -> Option<String> {
    http_get(address, path)
        .split_once("\r\n\r\n")
        .filter(|(head, _)| head.contains("200 OK"))
        .map(|(_, body)| body.into())
}

/// A process that ends with its test.
pub struct Background(Child);

impl Background {
    pub fn start(command: &mut Command, log: &Path) -> Self {
        Self(command.stderr(std::fs::File::create(log).unwrap()).spawn().unwrap())
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        self.0.kill().ok();
        self.0.wait().ok();
    }
}
