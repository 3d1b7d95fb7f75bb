//! A child process that cannot outlive its owner.

use anyhow::{Context, Result, bail};
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError, mpsc};

pub struct Process {
    name: String,
    log: PathBuf,
    child: Mutex<Child>,
    _keeper: mpsc::Sender<()>,
}

impl Process {
    pub fn spawn(name: String, mut command: Command, log: PathBuf) -> Result<Self> {
        let output = File::options().create(true).append(true).open(&log)?;
        // In its own group it misses the terminal's Ctrl-C, which is for the owner to handle.
        command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output).process_group(0);
        #[cfg(target_os = "linux")]
        die_with_parent(&mut command);

        // The parent-death signal fires when the spawning thread ends, so each child gets one that lasts as it does.
        let (keeper, released) = mpsc::channel();
        let (deliver, spawned) = mpsc::channel();
        std::thread::Builder::new().name(name.clone()).spawn(move || {
            let _ = deliver.send(command.spawn());
            let _ = released.recv();
        })?;
        let child = spawned.recv()?.with_context(|| format!("starting {name}"))?;
        Ok(Self { name, log, child: Mutex::new(child), _keeper: keeper })
    }

    /// Fails with the end of the log if the process has exited.
    pub fn check(&self) -> Result<()> {
        let Some(status) = self.child.lock().unwrap_or_else(PoisonError::into_inner).try_wait()? else {
            return Ok(());
        };
        let log = std::fs::read(&self.log)?;
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(15)..].join("\n");
        bail!("{} stopped ({status}); {} ends:\n{tail}", self.name, self.log.display())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let child = self.child.get_mut().unwrap_or_else(PoisonError::into_inner);
        let _ = child.kill();
        let _ = child.wait();
    }
}

#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn die_with_parent(command: &mut Command) {
    use rustix::process::{Signal, getpid, getppid, set_parent_process_death_signal};
    let owner = getpid();
    let arm = move || {
        set_parent_process_death_signal(Some(Signal::KILL))?;
        // An owner that died before the line above sends no signal.
        if getppid() == Some(owner) { Ok(()) } else { Err(rustix::io::Errno::SRCH.into()) }
    };
    // SAFETY: between fork and exec, `arm` makes two system calls and neither allocates nor locks.
    unsafe { command.pre_exec(arm) };
}
