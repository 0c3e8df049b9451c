//! Holds a key for a while with the Rust client: `cargo run --example hold -- KEY SECONDS`.

use std::time::Duration;

use latchd::client::{Client, Options};

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let [_, key, seconds] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("give KEY SECONDS".into());
    };
    let client = Client::new(&std::env::var("LATCHD_URL").unwrap_or("localhost:7340".into()))?;

    let guard = client.lock([key], Options::default()).await?;
    println!("holding {key} with fence {:?}", guard.fence());
    tokio::select! {
        () = tokio::time::sleep(Duration::from_secs(seconds.parse()?)) => Ok(guard.release().await?),
        loss = guard.lost() => Err(loss.into()),
    }
}
