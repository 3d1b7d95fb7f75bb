//! A sandbox in a background process, and the socket through which commands reach it.
//!
//! The process reports its start as one line on standard output. It stays only if the launcher answers with a byte on
//! standard input, so a launcher that dies in any way before that takes the fleet with it.

use super::{Fault, NodeSpec, Notice, Options, Sandbox};
use anyhow::{Context, Result, anyhow, bail};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{UnixListener, UnixStream};
use tokio::signal::unix::{SignalKind, signal};

/// Both ends change into the sandbox's folder, because a socket's path is limited to about 100 bytes.
const SOCKET: &str = "control.sock";

#[derive(Serialize, Deserialize)]
pub enum Request {
    Break(String, Fault),
    Heal(String),
    AddNode { member: String, name: String, zone: String },
    Notice { member: String, node: String, notice: Notice },
    KillNode { member: String, node: String },
    Down,
}

#[derive(Serialize, Deserialize)]
pub struct Started {
    pub kubeconfig: PathBuf,
    pub bin: PathBuf,
}

type Reply<T> = Result<T, String>;

/// Runs `command`, which must call [`serve`], and returns once its sandbox is ready.
pub async fn launch(mut command: tokio::process::Command) -> Result<Started> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (mut stdin, stdout) = child.stdin.take().zip(child.stdout.take()).context("the sandbox has no pipes")?;
    let started = tokio::select! {
        reply = receive::<Reply<Started>>(stdout) => reply.and_then(|reply| reply.map_err(anyhow::Error::msg)),
        _ = interrupt.recv() => Err(anyhow!("interrupted")),
    };
    if started.is_ok() {
        stdin.write_all(b"\n").await?;
    } else {
        drop(stdin);
        child.wait().await?;
    }
    started
}

/// The background process: runs a sandbox until it is told to stop, signalled or abandoned.
pub async fn serve(options: Options) -> Result<()> {
    // Leave the terminal, so that closing it does not end the sandbox.
    rustix::process::setsid()?;
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (verdict, kept) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || verdict.send(std::io::stdin().read_exact(&mut [0]).is_ok()));
    tokio::select! {
        outcome = run(options) => outcome,
        Ok(false) = kept => Ok(()),
        _ = interrupt.recv() => Ok(()),
        _ = terminate.recv() => Ok(()),
    }
}

async fn run(options: Options) -> Result<()> {
    let start = async {
        let sandbox = Sandbox::start(options).await?;
        std::env::set_current_dir(sandbox.site.dir.path())?;
        anyhow::Ok((sandbox, UnixListener::bind(SOCKET)?))
    };
    let started = start.await;
    let paths = |sandbox: &Sandbox| Started { kubeconfig: sandbox.kubeconfig.clone(), bin: sandbox.site.bin() };
    let reply = started.as_ref().map(|(sandbox, _)| paths(sandbox)).map_err(|error| format!("{error:#}"));
    println!("{}", serde_json::to_string(&reply)?);
    let (sandbox, listener) = started?;
    loop {
        let (mut stream, _) = listener.accept().await?;
        let outcome = match tokio::time::timeout(Duration::from_secs(5), receive(&mut stream)).await {
            Ok(Ok(Request::Break(member, fault))) => sandbox.inflict(&member, fault).await,
            Ok(Ok(Request::Heal(member))) => sandbox.heal(&member).await,
            Ok(Ok(Request::AddNode { member, name, zone })) => {
                sandbox.add_node(&member, NodeSpec::spot(&name, &zone)).await
            }
            Ok(Ok(Request::Notice { member, node, notice })) => sandbox.give_notice(&member, &node, notice).await,
            Ok(Ok(Request::KillNode { member, node })) => sandbox.kill_node(&member, &node).await,
            Ok(Ok(Request::Down)) => {
                drop((listener, sandbox));
                return send(stream, &Reply::Ok(())).await;
            }
            _ => Err(anyhow!("the sandbox did not understand the request")),
        };
        // A client that has gone is no reason to stop.
        let _ = send(stream, &outcome.map_err(|error| format!("{error:#}"))).await;
    }
}

/// Has the sandbox in `dir` carry out a request. Changes this process's working directory.
pub async fn ask(dir: &Path, request: Request) -> Result<()> {
    let connect = async {
        std::env::set_current_dir(dir)?;
        UnixStream::connect(SOCKET).await
    };
    let mut stream = match connect.await {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::ConnectionRefused) => {
            bail!("no sandbox is running in {}; start one with `lifeboat sandbox up`", dir.display())
        }
        stream => stream.with_context(|| format!("reaching the sandbox in {}", dir.display()))?,
    };
    send(&mut stream, &request).await?;
    receive::<Reply<()>>(stream).await?.map_err(anyhow::Error::msg)
}

async fn send(mut to: impl AsyncWrite + Unpin, message: &impl Serialize) -> Result<()> {
    Ok(to.write_all(format!("{}\n", serde_json::to_string(message)?).as_bytes()).await?)
}

async fn receive<T: DeserializeOwned>(from: impl AsyncRead + Unpin) -> Result<T> {
    let line = BufReader::new(from.take(1 << 20)).lines().next_line().await?;
    Ok(serde_json::from_str(&line.context("the sandbox stopped without answering")?)?)
}
