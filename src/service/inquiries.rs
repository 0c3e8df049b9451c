//! Requests that other nodes have to reply to, through the record. Each is asked again until they have.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{
    answer::{Answer, Refusal, Success},
    partitions::{Part, Partitions, all_of},
    request::Operation,
};
use crate::timing::PATIENCE;

const FIRST_PAUSE: Duration = Duration::from_millis(1);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Sends `operation` to `parts` until none is pending. A withdrawal from any is one from all.
pub async fn ask_until_answered(
    partitions: &Partitions,
    parts: Vec<Part>,
    operation: Operation,
) -> Answer {
    let (started, mut pause) = (Instant::now(), FIRST_PAUSE);
    loop {
        let answers = partitions.answers_of(&parts, operation.clone()).await;
        if answers
            .iter()
            .any(|answer| matches!(answer, Ok(Success::Withdrawn)))
        {
            return Ok(Success::Withdrawn);
        }
        if !answers
            .iter()
            .any(|answer| matches!(answer, Ok(Success::Pending)))
        {
            return Ok(all_of(answers)?.swap_remove(0));
        }
        // By then a node that is dead has lost its waiters' places.
        if started.elapsed() >= PATIENCE {
            return Err(Refusal::busy(
                "another node that has waiters for the key does not reply",
            ));
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(2 * pause);
    }
}
