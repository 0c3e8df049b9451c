//! Each way in which Redis can lose or withhold leases, on real processes.

mod clocks;
mod failovers;
mod links;
mod losses;
mod missing_nodes;
mod rollbacks;
pub mod stake;
mod state_folder;
mod upgrade;
