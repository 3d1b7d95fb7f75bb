//! The right to carry out what was planned under one mandate.

use crate::{cluster::Failure, plan::leadership::Standing};
use std::{future::poll_fn, pin::pin, task::Poll, time::Duration};
use tokio::{sync::watch, time::Instant};

#[derive(Clone)]
pub(super) struct Permit {
    pub epoch: Instant,
    pub standing: watch::Receiver<Standing>,
    pub spell: u64,
}

impl Permit {
    /// By the clock, not by a timer or a message: after a pause, those may come after the job's next turn.
    pub fn remaining(&self) -> Option<Duration> {
        let standing = self.standing.borrow();
        Some(standing.until.saturating_sub(self.epoch.elapsed()))
            .filter(|it| standing.spell == self.spell && !it.is_zero())
    }

    /// Runs the job while the mandate lasts, and drops it then.
    ///
    /// A request is handed to its connection only while its future is polled. So a check before each poll covers every
    /// request of the job, to any server, also one that first waited for a login or a handshake.
    pub async fn run<T>(&self, job: impl Future<Output = Result<T, Failure>>) -> Result<T, Failure> {
        let mut job = pin!(job);
        let checked = poll_fn(|context| match self.remaining() {
            Some(_) => job.as_mut().poll(context).map(Some),
            None => Poll::Ready(None),
        });
        let lapse = async {
            while let Some(remaining) = self.remaining() {
                tokio::time::sleep(remaining).await;
            }
        };
        let result = tokio::select! {
            biased;
            result = checked => result,
            () = lapse => None,
        };
        result.unwrap_or_else(|| Err(Failure::Unanswered("given up, as this controller stopped leading".into())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use futures::poll;
    use tokio::sync::oneshot;

    const SECOND: Duration = Duration::from_secs(1);

    fn permit() -> (watch::Sender<Standing>, Permit) {
        let (publish, standing) = watch::channel(Standing { until: SECOND, ..Standing::default() });
        (publish, Permit { epoch: Instant::now(), standing, spell: 0 })
    }

    /// Whether a job goes on that was waiting, as for a handshake, while time passed and the standing changed.
    async fn goes_on(passed: Duration, change: impl FnOnce(&mut Standing)) -> bool {
        let ((publish, permit), (connect, connected)) = (permit(), oneshot::channel());
        let mut job = pin!(permit.run(async { Ok(connected.await) }));
        assert!(poll!(&mut job).is_pending());
        connect.send(()).unwrap();
        publish.send_modify(change);
        tokio::time::advance(passed).await;
        job.await.is_ok()
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_goes_on_only_under_the_mandate_that_planned_it() {
        assert!(goes_on(2 * SECOND, |standing| standing.until = 3 * SECOND).await);
        assert!(!goes_on(2 * SECOND, |_| {}).await);
        assert!(!goes_on(2 * SECOND, |standing| (standing.until, standing.spell) = (3 * SECOND, 1)).await);
    }

    #[tokio::test(start_paused = true)]
    async fn a_job_that_hangs_ends_with_the_mandate() {
        let (_publish, permit) = permit();
        assert!(matches!(permit.run::<()>(std::future::pending()).await, Err(Failure::Unanswered(_))));
        assert_eq!(permit.epoch.elapsed(), SECOND);
    }
}
