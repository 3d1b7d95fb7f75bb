//! What is measured of the controller and the commands.

use crate::rig::{ADDRESS, Rig};
use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use std::time::{Duration, Instant};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

pub struct Phase {
    name: &'static str,
    direct: Duration,
    count: usize,
    pub writes: f64,
    processor: Duration,
    pub start: Instant,
}

impl Phase {
    pub async fn end(self, rig: &Rig, first: Option<Instant>, last: Instant) -> Result<()> {
        let writes = (rig.settled_hub_writes().await? - self.writes) / self.count as f64;
        let (last, processor) = (last - self.start, rig.processor_time()? - self.processor);
        let first = first.map(|first| format!(", first {:.2?}", first - self.start)).unwrap_or_default();
        let (name, ratio) = (self.name, last.div_duration_f64(self.direct));
        println!("  {name} {last:.2?} ({ratio:.1} x direct){first}, {writes:.1} hub writes each, CPU {processor:.1?}");
        Ok(())
    }
}

impl Rig {
    pub async fn begin(&self, name: &'static str, direct: Duration, count: usize) -> Result<Phase> {
        let (writes, processor) = (self.settled_hub_writes().await?, self.processor_time()?);
        Ok(Phase { name, direct, count, writes, processor, start: Instant::now() })
    }

    pub async fn set_taints(&self, member: &str, taints: Value) -> Result<()> {
        let patch = json!({"spec": {"taints": taints}}).to_string();
        self.kubectl(&["patch", "membercluster", member, "--type=merge", "-p", &patch]).await.map(drop)
    }

    fn processor_time(&self) -> Result<Duration> {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", self.pid()?))?;
        let ticks = stat.split(' ').skip(13).take(2).map(str::parse::<u64>).sum::<Result<u64, _>>()?;
        Ok(Duration::from_millis(ticks * 10))
    }

    pub async fn time_restart(&mut self) -> Result<()> {
        let writes = self.settled_hub_writes().await?;
        kill_process(Pid::from_raw(self.pid()?.try_into()?).context("no process")?, Signal::TERM)?;
        self.controller.wait().await?;
        let start = Instant::now();
        self.restart()?;
        while !(self.get("/readyz").await.contains("200 OK")
            && self.get("/metrics").await.contains("lifeboat_leader 1"))
        {
            ensure!(self.controller.try_wait()?.is_none(), "the controller died");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        let ready = start.elapsed();
        println!("  restart: leading after {ready:.2?}, {} hub writes", self.settled_hub_writes().await? - writes);
        Ok(())
    }

    async fn get(&self, path: &str) -> String {
        let mut reply = String::new();
        if let Ok(mut stream) = tokio::net::TcpStream::connect(*ADDRESS).await {
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.ok();
            stream.read_to_string(&mut reply).await.ok();
        }
        reply
    }

    /// Beside kubectl's list of the bindings, which is the least that a look at all of them costs.
    pub async fn time_commands(&self, lines: &[&str]) -> Result<()> {
        let start = Instant::now();
        self.kubectl(&["get", "resourcebindings", "-A"]).await?;
        println!("  kubectl get resourcebindings: {:.2?}", start.elapsed());
        for line in lines {
            let start = Instant::now();
            let output = self.lifeboat().args(line.split(' ')).output().await?;
            let (time, said) = (start.elapsed(), String::from_utf8_lossy(&output.stdout));
            ensure!(output.status.success(), "{line}: {said}{}", String::from_utf8_lossy(&output.stderr));
            println!("  lifeboat {line}: {time:.2?}  {}", said.lines().next().unwrap_or_default());
        }
        Ok(())
    }
}
