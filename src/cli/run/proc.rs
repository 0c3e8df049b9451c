//! What the system tells of other processes.

use std::{fs, path::Path, process::Command};

use nix::unistd::{Pid, getpgid};

/// A zombie exists too.
pub fn exists(process: Pid) -> bool {
    group_of(process).is_some()
}

pub fn group_of(process: Pid) -> Option<Pid> {
    getpgid(Some(process)).ok()
}

/// Whether [`children`] works. It takes Linux, with `CONFIG_PROC_CHILDREN`.
pub fn lists_children() -> bool {
    Path::new("/proc/thread-self/children").exists()
}

pub fn children(process: Pid) -> Vec<Pid> {
    let Ok(threads) = fs::read_dir(format!("/proc/{process}/task")) else {
        return Vec::new();
    };
    threads
        .flatten()
        .flat_map(|thread| fs::read_to_string(thread.path().join("children")))
        .flat_map(|list| parse_pids(&list))
        .collect()
}

pub fn members_of_group(group: Pid) -> Vec<Pid> {
    match Command::new("pgrep")
        .args(["-g", &group.to_string()])
        .output()
    {
        Ok(output) => parse_pids(&String::from_utf8_lossy(&output.stdout)),
        Err(_) => Vec::new(),
    }
}

fn parse_pids(list: &str) -> Vec<Pid> {
    let numbers = list.split_whitespace().flat_map(str::parse);
    numbers.map(Pid::from_raw).collect()
}
