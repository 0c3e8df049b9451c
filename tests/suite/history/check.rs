//! The promises, as checks on a history.

use std::{collections::BTreeMap, time::Duration};

use super::{History, Tenure, linearize};

#[derive(Debug, Default)]
pub struct Findings {
    pub overlaps: Vec<String>,
    pub falling_fences: Vec<String>,
    pub lost_leases: Vec<String>,
    pub overtakings: Vec<String>,
    /// This also catches a released lease that comes back.
    pub unlinearizable: Vec<String>,
    /// The longest time with no grant at all.
    pub longest_pause: Duration,
}

impl Findings {
    pub fn faults(&self) -> Vec<&String> {
        let all = [
            &self.overlaps,
            &self.falling_fences,
            &self.lost_leases,
            &self.overtakings,
            &self.unlinearizable,
        ];
        all.into_iter().flatten().collect()
    }
}

pub fn check(history: &History) -> Findings {
    let mut by_key = BTreeMap::<&str, Vec<(u64, &Tenure)>>::new();
    for tenure in &history.tenures {
        for (key, fence) in tenure.ask.keys.iter().zip(&tenure.fences) {
            by_key.entry(key).or_default().push((*fence, tenure));
        }
    }
    let mut findings = Findings::default();
    for (key, grants) in &mut by_key {
        grants.sort_by_key(|(_, tenure)| tenure.acquiring.1);
        findings
            .overlaps
            .extend(overlaps(grants).map(|rivals| format!("overlap on {key}: {rivals:?}")));
        grants.sort_by_key(|(fence, _)| *fence);
        findings
            .falling_fences
            .extend(falling_fences(grants).map(|pair| format!("falling fence on {key}: {pair:?}")));
        findings
            .unlinearizable
            .extend(linearize::explain(key, grants, history));
    }
    let lost = history
        .tenures
        .iter()
        .filter(|tenure| tenure.told_lost.is_some_and(|told| told < tenure.promised));
    findings
        .lost_leases
        .extend(lost.map(|tenure| format!("lost within its term: {tenure:?}")));
    findings.overtakings.clone_from(&history.unfairness);

    let mut granted_at: Vec<_> = history
        .tenures
        .iter()
        .map(|tenure| tenure.acquiring.1)
        .collect();
    granted_at.sort();
    findings.longest_pause = granted_at
        .windows(2)
        .map(|pair| pair[1] - pair[0])
        .max()
        .unwrap_or_default();
    findings
}

/// The sets of clients that believed at one moment in more holders than one of them tolerates.
fn overlaps<'a>(by_grant_time: &[(u64, &'a Tenure)]) -> impl Iterator<Item = Vec<&'a Tenure>> {
    let mut holding = Vec::<&Tenure>::new();
    by_grant_time.iter().filter_map(move |(_, tenure)| {
        holding.push(tenure);
        holding.retain(|holder| holder.trusted_until() > tenure.acquiring.1);
        let weight: u32 = holding.iter().map(|holder| holder.ask.weight).sum();
        holding
            .iter()
            .any(|holder| holder.ask.tolerance() < weight as usize)
            .then(|| holding.clone())
    })
}

/// The grants that were complete before one with a fence no higher was even asked for.
fn falling_fences<'a>(by_fence: &[(u64, &'a Tenure)]) -> impl Iterator<Item = [&'a Tenure; 2]> {
    let mut last_asked = by_fence[0].1;
    by_fence.windows(2).filter_map(move |pair| {
        let [(lower, earlier), (higher, later)] = pair else {
            return None;
        };
        last_asked = std::cmp::max_by_key(last_asked, earlier, |tenure| tenure.acquiring.0);
        (lower == higher || later.acquiring.1 < last_asked.acquiring.0)
            .then_some([last_asked, later])
    })
}
