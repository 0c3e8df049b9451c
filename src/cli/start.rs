//! Starts the service of `latchd serve` on its store and its state folder.

use std::{net::SocketAddr, path::PathBuf, sync::Arc, time::Duration};

use super::exit::Exit;
use crate::{
    lock::NodeId,
    service::{Identity, Limits, Obstacle, Service, Setup},
    store::{Journal, Location, Origin, StateFolder, StoreOptions},
};

/// A running service.
pub struct Started {
    pub service: Service,
    state: Option<Arc<StateFolder>>,
}

/// `state` is the value of `--state`, and `address` is where the node listens.
pub async fn start(
    location: &Location,
    options: &StoreOptions,
    state: Option<PathBuf>,
    limits: Limits,
    address: SocketAddr,
) -> Result<Started, Exit> {
    let backends = location.open(options).await.map_err(Exit::failure)?;
    let is_shared = backends[0].capabilities.shared;
    // Zero stands for the nodes of an earlier format.
    let id = NodeId(rand::random_range(1..=u64::MAX));
    let (state, inherited) = match state.or_else(default_state_folder) {
        _ if !is_shared => (None, Vec::new()),
        Some(root) => {
            let store = location.full_name(options);
            StateFolder::open(&root, &store, id, backends.len()).map_err(Exit::failure)?
        }
        None => {
            tracing::warn!(
                "this user has no home folder, so nothing outlives this node; give it a folder with `--state`"
            );
            (None, Vec::new())
        }
    };
    let host = nix::unistd::gethostname().unwrap_or_default();
    let name = format!("{}:{}", host.display(), address.port());
    let service = Service::start(Setup {
        backends,
        identity: Identity {
            id,
            name,
            origin: Origin::now(),
        },
        limits,
        journal: state.clone().map(|state| state as Arc<dyn Journal>),
        inherited,
    });
    // An embedded store is ready in a moment, and the first request should find it so.
    while !is_shared && service.readiness().obstacle == Some(Obstacle::Recovering) {
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(Started { service, state })
}

impl Started {
    /// Hands the node's leases to the other nodes, and to its state folder.
    pub async fn stop(self) {
        self.service.leave().await;
        if let Some(Err(error)) = self.state.map(|state| state.sync()) {
            tracing::warn!("cannot sync the state folder: {error}");
        }
    }
}

/// Beside the folder of the default store, not in it, since that one is sometimes moved away.
fn default_state_folder() -> Option<PathBuf> {
    Some(
        dirs::state_dir()
            .or_else(dirs::data_local_dir)?
            .join("latchd-nodes"),
    )
}
