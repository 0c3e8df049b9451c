//! Gives a store and the model the same commits, and compares all that they show.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use latchd::{
    lock::NodeId,
    store::{
        Applied, Backend, Change, Circumstances, Commit, Header, Model, Receipt, SHELVES, Write,
    },
};
use tokio::time::timeout;

use super::{
    commits::Commits,
    subjects::{Event, Subject},
};
use crate::support::{PATIENCE, until};

const STEPS: usize = 700;

/// What a run must have met, or it has shown too little.
const CASES: [&str; 6] = ["refusal", "loss", "reservation", "epoch", "roll", "history"];

struct Trial<'a> {
    backend: &'a mut Backend,
    commits: Commits,
    model: Model,
    /// As at the last [`Event::Save`].
    saved: Option<Model>,
    server: u64,
    has_notices: bool,
    met: &'a mut BTreeSet<&'static str>,
}

/// `CONFORMANCE_SEEDS` asks for more than three.
pub async fn compare_with_the_model(mut subject: impl Subject) {
    let seeds = std::env::var("CONFORMANCE_SEEDS").map_or(3, |seeds| seeds.parse().unwrap());
    let mut met = BTreeSet::new();
    for seed in 0..seeds {
        println!("seed {seed}");
        let mut backend = subject.open().await;
        if backend.capabilities.shared {
            empty(&mut subject, &mut backend).await;
        }
        let mut trial = Trial {
            commits: Commits::new(seed, backend.capabilities.shared),
            model: Model::new(backend.capabilities),
            has_notices: backend.capabilities.shared && !subject.is_pooled(),
            backend: &mut backend,
            saved: None,
            server: 0,
            met: &mut met,
        };
        trial.run(&mut subject).await;
    }
    assert_eq!(met, CASES.into());
}

/// Takes away what earlier seeds have left, and what the check at start wrote and announced.
async fn empty(subject: &mut impl Subject, backend: &mut Backend) {
    subject.undergo(Event::Flush, backend).await;
    let receipt = backend.store.commit(Commit::default()).await.unwrap();
    let mut is_heard = receipt.without_notices;
    while !is_heard {
        let notice = timeout(PATIENCE, backend.notices.recv()).await.unwrap();
        is_heard = notice.unwrap().epoch == receipt.header.epoch;
    }
    subject.undergo(Event::Flush, backend).await;
}

impl Trial<'_> {
    async fn run(&mut self, subject: &mut impl Subject) {
        for step in 1..=STEPS {
            let commit = self.commits.next(&self.model);
            self.commit(commit).await;
            if self.commits.one_in(10) {
                self.commit_several().await;
                self.compare_history().await;
            }
            if step % 70 == 0 {
                self.compare_records().await;
                let events = subject.events();
                if let Some(&event) = events.get(step / 70 % events.len().max(1)) {
                    self.undergo(event, subject).await;
                }
            }
        }
        self.compare_records().await;
    }

    async fn commit(&mut self, mut commit: Commit) -> Receipt {
        let receipt = self.backend.store.commit(commit.clone()).await.unwrap();
        if !self.backend.capabilities.shared && *self.model.header() == Header::default() {
            // A file store has both before its first commit.
            (commit.store_id, commit.secret) = (receipt.header.store_id, receipt.header.secret);
        }
        self.check(&commit, receipt).await
    }

    /// A store may send them on together. Only a probe can be overtaken, as it has checks to make.
    async fn commit_several(&mut self) {
        let commits = (0..4).map(|_| self.commits.next(&self.model));
        let commits: Vec<_> = commits.filter(|commit| !commit.is_probe()).collect();
        let sent = commits
            .iter()
            .map(|commit| self.backend.store.commit(commit.clone()));
        for (commit, receipt) in commits.iter().zip(join_all(sent).await) {
            self.check(commit, receipt.unwrap()).await;
        }
    }

    async fn check(&mut self, commit: &Commit, mut receipt: Receipt) -> Receipt {
        if !self.backend.capabilities.shared {
            // It reports how far its own clock has drifted, which the model knows nothing of.
            receipt.header.clock.offset = 0;
        }
        let Header {
            epoch,
            secret,
            clock,
            ..
        } = receipt.header;
        let is_new_epoch = epoch != self.model.header().epoch;
        assert_ne!(secret, Default::default());
        let circumstances = Circumstances {
            now: receipt.now.shifted(-clock.offset),
            server: self.server,
            // If the model begins an epoch and the store has not, they must differ.
            random: epoch.0 + u64::from(!is_new_epoch),
            secret,
        };
        let Applied {
            receipt: mut expected,
            notice,
        } = self.model.commit(commit, circumstances, |_, _| {});
        expected.without_notices = !self.has_notices && self.backend.capabilities.shared;
        assert!(
            receipt == expected,
            "{:.3000}\n{:.3000}\n{:.3000}",
            format!("{commit:?}"),
            format!("{receipt:?}"),
            format!("{expected:?}")
        );
        if notice.is_some() && self.has_notices {
            let heard = timeout(PATIENCE, self.backend.notices.recv()).await;
            assert_eq!(heard.unwrap(), notice);
        }
        let cases = [
            receipt.stamp.is_none(),
            !receipt.lost.is_empty(),
            receipt
                .lost
                .iter()
                .any(|lost| lost.reserved_until.is_some()),
            is_new_epoch,
            receipt.stamp.is_some() && commit.roll.is_some(),
        ];
        self.met.extend(
            CASES
                .iter()
                .zip(cases)
                .filter(|(_, is_met)| *is_met)
                .map(|(case, _)| case),
        );
        self.commits.learn(commit, receipt.clone());
        receipt
    }

    async fn undergo(&mut self, event: Event, subject: &mut impl Subject) {
        if event == Event::Reopen {
            self.write_something().await;
        }
        subject.undergo(event, self.backend).await;
        match event {
            Event::Save => self.saved = Some(self.model.clone()),
            Event::RollBack => self.model = self.saved.clone().unwrap(),
            Event::Flush => self.model = Model::new(self.backend.capabilities),
            Event::Restart => self.server += 1,
            Event::Reopen => self.model = self.model.reopened(),
            Event::StepClockBack => {}
        }
        // Only a connection that the event has broken can fail, and then nothing has run.
        let (probe, mut receipt) = (self.commits.plain(NodeId(1)), None);
        until(async || {
            receipt = self.backend.store.commit(probe.clone()).await.ok();
            receipt.is_some()
        })
        .await;
        self.check(&probe, receipt.unwrap()).await;
        self.compare_records().await;
        self.compare_history().await;
    }

    /// A file store saves its last stamp only with a write.
    async fn write_something(&mut self) {
        let key = "last".parse().unwrap();
        let change = Change {
            expected: self.model.table().get(&key).map(|stored| stored.stamp),
            key,
            write: Write::Put([1].into()),
            group: 0,
            reserve: false,
        };
        let commit = Commit {
            changes: vec![change],
            mark: Default::default(),
            ..self.commits.plain(NodeId(2))
        };
        assert!(self.commit(commit).await.new_mark().is_some());
    }

    async fn compare_records(&mut self) {
        for (prefix, limit) in [
            ("", 900),
            ("a", 1),
            ("a/", 2),
            ("a*", 5),
            ("订", 5),
            ("big/44", 30),
        ] {
            let (mut found, mut cursor) = (BTreeMap::new(), Some(String::new()));
            while let Some(from) = cursor {
                let page = self.backend.store.scan(prefix.into(), from, limit);
                let page = page.await.unwrap();
                assert!(page.records.len() <= limit);
                found.extend(page.records);
                cursor = page.cursor;
            }
            let all = self.model.table().records();
            let expected = all.filter(|(key, _)| key.starts_with(prefix));
            assert!(
                found.iter().eq(expected),
                "the records under {prefix:?} differ"
            );
        }
    }

    async fn compare_history(&mut self) {
        let (rng, history) = (&mut self.commits.rng, self.model.history());
        let last = history.page([0; SHELVES], 0).last;
        let near_the_end = last.map(|last| (last + 2).saturating_sub(rng.u64(..12)));
        let limit = rng.choice([0, 1, 5, 100, 100, 10_000]).unwrap();
        for after in [[0; SHELVES], near_the_end, last] {
            let page = self.backend.store.history(after, limit).await.unwrap();
            assert!(
                page == history.page(after, limit),
                "{limit} entries after {after:?} of {last:?} differ"
            );
            if !page.entries.is_empty() {
                self.met.insert("history");
            }
        }
    }
}
