//! Properties of the pure rules, on seeded random input.

use std::time::Duration;

use latchd::lock::{
    Claim, Delegate, Draft, Fence, Force, Grave, Holder, Lease, LineSummary, Memory, Mode, NodeId,
    Place, Purpose, Rank, Record, Stamp, StoreTime, Ticket, Unreadable, Verdict,
};
use proptest::{prelude::*, test_runner::RngSeed};

const START: StoreTime = StoreTime::from_micros(1_800_000_000_000_000);
const SECOND: Duration = Duration::from_secs(1);
const MAX_HOLDERS: u32 = 4;

#[derive(Debug, Clone)]
enum Step {
    Acquire {
        client: u8,
        limit: Option<u32>,
        shared: bool,
        ttl_ms: u64,
        min_hold_ms: u64,
        weight: u32,
        extra_hold_ms: Option<u64>,
    },
    Renew {
        client: u8,
        ttl_ms: u64,
    },
    Release {
        client: u8,
        lift: bool,
    },
    Force,
}

/// Some steps that share a commit, and how long after the last commit it is drawn up and runs.
type Batch = (Vec<Step>, Duration, Duration);

fn batches() -> impl Strategy<Value = Vec<Batch>> {
    let (client, ttl_ms) = (|| 0..6_u8, || 100..3000_u64);
    let acquire = (
        client(),
        prop::option::of(1..4_u32),
        any::<bool>(),
        ttl_ms(),
        prop_oneof![3 => Just(0), 1 => ttl_ms()],
        1..3_u32,
        prop::option::weighted(0.2, ttl_ms()),
    );
    let step = prop_oneof![
        8 => acquire.prop_map(|(client, limit, shared, ttl_ms, min_hold_ms, weight, extra_hold_ms)| {
            Step::Acquire { client, limit, shared, ttl_ms, min_hold_ms, weight, extra_hold_ms }
        }),
        4 => (client(), ttl_ms()).prop_map(|(client, ttl_ms)| Step::Renew { client, ttl_ms }),
        4 => (client(), any::<bool>()).prop_map(|(client, lift)| Step::Release { client, lift }),
        1 => Just(Step::Force),
    ];
    prop::collection::vec(
        (
            prop::collection::vec(step, 1..4),
            micros(10..1_000_000),
            micros(0..50_000),
        ),
        1..40,
    )
}

fn micros(range: std::ops::Range<u64>) -> impl Strategy<Value = Duration> {
    range.prop_map(Duration::from_micros)
}

fn draft(record: Record, node: u64, now: StoreTime) -> Draft {
    Draft::new("k".parse().unwrap(), record, NodeId(node), now)
}

fn stamp(at: StoreTime) -> Stamp {
    Stamp(at.as_micros())
}

fn decode(bytes: &[u8], at: StoreTime) -> Result<Record, Unreadable> {
    Record::decode(bytes, stamp(at), at)
}

fn lease(client: u8) -> Lease {
    format!("client-{client:09}").parse().unwrap()
}

/// Runs the batches, and returns the time and the record after each commit.
fn run(batches: &[Batch]) -> Vec<(StoreTime, Record)> {
    let mut states = vec![(START, Record::default())];
    for (steps, gap, latency) in batches {
        let (before, record) = states.last().unwrap().clone();
        let (now, at) = (before + *gap, before + *gap + *latency);
        let mut draft = draft(record, 1, now);
        draft.drop_stale();
        let promises: Vec<_> = steps
            .iter()
            .filter_map(|step| apply(&mut draft, step))
            .collect();
        if at >= draft.valid_until() {
            continue;
        }
        let stored =
            (!draft.record().is_empty()).then(|| decode(&draft.record().encode(), at).unwrap());
        let stored = stored.unwrap_or_default();
        for (mut promised, ttl_ms) in promises {
            promised.settle(stamp(at), at);
            let kept = stored
                .holders
                .iter()
                .find(|holder| holder.fence == promised.fence);
            assert!(
                promised.expires_at
                    >= promised
                        .latest_end()
                        .min(at + Duration::from_millis(ttl_ms)),
                "a term starts at its commit"
            );
            assert!(
                kept.is_none_or(|kept| kept.expires_at >= promised.expires_at),
                "what is stored is what was promised"
            );
        }
        states.push((at, stored));
    }
    states
}

fn apply(draft: &mut Draft, step: &Step) -> Option<(Holder, u64)> {
    let ttl = |millis| Duration::from_millis(millis).try_into().unwrap();
    match *step {
        Step::Acquire {
            client,
            limit,
            shared,
            ttl_ms,
            min_hold_ms,
            weight,
            extra_hold_ms,
        } => {
            let (mode, min_hold) = (
                if shared || limit.is_some() {
                    Mode::Shared
                } else {
                    Mode::Exclusive
                },
                Duration::from_millis(min_hold_ms),
            );
            let claim = Claim {
                mode,
                limit,
                ttl: ttl(ttl_ms),
                min_hold,
                weight: weight.min(limit.unwrap_or(1)),
                max_hold: extra_hold_ms.map(|extra| ttl(ttl_ms + extra)),
                ..Claim::new(lease(client))
            };
            let place = Place {
                rank: Rank::new(0, draft.next_ticket(None)),
                purpose: Purpose::Take,
                waiter: 0,
            };
            (draft.judge(&claim, place, None, MAX_HOLDERS) == Verdict::Free)
                .then(|| (draft.grant(&claim).clone(), ttl_ms))
        }
        Step::Renew { client, ttl_ms } => draft
            .renew(&lease(client), Some(ttl(ttl_ms)))
            .map(|holder| (holder.clone(), ttl_ms)),
        Step::Release { client, lift } => (draft.release(&lease(client), lift), None).1,
        Step::Force => (draft.force(&Force::default()), None).1,
    }
}

fn fences(record: &Record) -> Vec<Fence> {
    record.holders.iter().map(|holder| holder.fence).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(7340), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn holders_always_tolerate_each_other(batches in batches()) {
        for (_, record) in run(&batches) {
            for holder in &record.holders {
                let most = if holder.mode == Mode::Exclusive { 1 } else { holder.limit.unwrap_or(MAX_HOLDERS) };
                prop_assert!(record.holders.iter().map(|holder| holder.extras.weight).sum::<u32>() <= most);
            }
        }
    }

    #[test]
    fn fences_rise_and_terms_never_shorten_or_add_up(batches in batches()) {
        let mut highest = None;
        for pair in run(&batches).windows(2) {
            let [(_, before), (at, after)] = pair else { unreachable!() };
            for holder in &after.holders {
                prop_assert!(holder.expires_at < *at + 3 * SECOND);
                prop_assert!(holder.extras.max_hold.is_none_or(|most| holder.expires_at <= holder.acquired_at + most.duration()));
                match before.holders.iter().find(|old| old.fence == holder.fence) {
                    Some(old) => prop_assert!(holder.expires_at >= old.expires_at && holder.lease == old.lease),
                    None => prop_assert!(highest.replace(holder.fence) < Some(holder.fence)),
                }
            }
        }
    }

    #[test]
    fn time_alone_frees_a_key_exactly_when_its_holders_are_done(batches in batches(), later in micros(0..4_000_000)) {
        let (at, record) = run(&batches).pop().unwrap();
        let staying = record.holders.iter().filter(|holder| holder.frees_at() > at + later).map(|holder| holder.fence);
        let staying: Vec<_> = staying.collect();
        let mut draft = draft(record, 2, at + later);
        draft.drop_stale();
        prop_assert_eq!(fences(draft.record()), staying);
    }

    #[test]
    fn when_the_clock_goes_back_only_the_leases_that_were_waited_out_end(batches in batches(), seed: u64) {
        let states = run(&batches);
        let waited_out = states[fastrand::Rng::with_seed(seed).usize(..states.len())].0;
        let (at, mut record) = states.last().unwrap().clone();
        for holder in &mut record.holders {
            holder.version = Some(stamp(holder.renewed_at));
        }
        let staying = record.holders.iter().filter(|holder| holder.renewed_at > waited_out).map(|holder| holder.fence);
        let staying: Vec<_> = staying.collect();
        let mut draft = draft(record, 2, at - 3600 * SECOND);
        draft.backdate(stamp(waited_out));
        draft.drop_stale();
        prop_assert_eq!(fences(draft.record()), staying);
    }

    #[test]
    fn write_backs_in_any_order_onto_any_snapshot_give_the_latest_holders(batches in batches(), seed: u64) {
        let (states, mut rng) = (run(&batches), fastrand::Rng::with_seed(seed));
        let (now, latest) = states.last().unwrap();
        let ever = || states.iter().flat_map(|(_, record)| &record.holders);
        let mut memories: Vec<_> = ever().filter(|_| rng.bool()).chain(&latest.holders).cloned().map(Memory::Holder).collect();
        let gone = ever().filter(|holder| !fences(latest).contains(&holder.fence));
        memories.extend(gone.map(|holder| Memory::Gone(holder.fence, Stamp::MAX)));
        rng.shuffle(&mut memories);

        let mut draft = draft(states[rng.usize(..states.len())].1.clone(), 1, *now);
        memories.iter().for_each(|memory| draft.write_back(memory));
        prop_assert_eq!(&draft.record().holders, &latest.holders);
    }

    /// In the classic lock, an empty or unreadable value counts as success.
    #[test]
    fn damaged_bytes_never_read_as_a_free_key(batches in batches(), cut: prop::sample::Index, byte: u8) {
        let (_, whole) = run(&batches).pop().unwrap();
        let bytes = whole.encode();
        let position = cut.index(bytes.len());
        // A cut between two sections is for the store's checksum to find.
        prop_assert!(decode(&bytes[..position], START).ok().is_none_or(|record| fences(&record) == fences(&whole)));
        let mut changed = bytes;
        changed[position] = byte;
        prop_assert!(decode(&changed, START).ok().is_none_or(|record| !record.is_empty()));
    }
}

fn one_holder() -> Record {
    let acquire = Step::Acquire {
        client: 1,
        limit: Some(2),
        shared: true,
        ttl_ms: 1000,
        min_hold_ms: 500,
        weight: 1,
        extra_hold_ms: None,
    };
    run(&[(vec![acquire], Duration::from_micros(10), Duration::ZERO)])
        .pop()
        .unwrap()
        .1
}

#[test]
fn a_record_with_an_impossible_time_is_unreadable() {
    let mut record = one_holder();
    record.holders[0].expires_at = StoreTime::NEVER;
    assert!(decode(&record.encode(), START).is_err());
}

/// What a release has stored must open in every later one, so these bytes never change within a version.
#[test]
fn the_encoding_is_that_of_format_versions_1_and_2() {
    let mut record = one_holder();
    let ticket = |nth| Ticket(START.as_micros() + nth);
    let line = LineSummary {
        first: Rank::new(0, ticket(0)),
        first_barrier: Some(Rank::new(0, ticket(1))),
        last: ticket(2),
        count: 3,
    };
    record.queue.push(Delegate {
        node: NodeId(7),
        line,
        deadline: START + SECOND,
        shown: None,
    });
    record.graves.push(Grave {
        fence: record.holders[0].fence,
        version: stamp(START),
        until: START + SECOND,
    });
    let expected = "0110636c69656e742d303030303030303031000101028a80e2c4f2a29903c0843d8a80e2c4f2a299038a80e2c4f2a299\
        03ca849fc5f2a29903aac280c5f2a29903000001018a80e2c4f2a29903000001078080e2c4f2a29903018180e2c4f2a2\
        99038280e2c4f2a2990303c0849fc5f2a29903018a80e2c4f2a299038080e2c4f2a29903c0849fc5f2a29903";
    assert_eq!(
        (
            latchd::store::FORMAT_VERSION,
            &*hex::encode(record.encode())
        ),
        (2, expected)
    );
}

#[test]
fn an_unknown_section_of_a_record_is_skipped_only_if_it_is_optional() {
    let with_section =
        |tag: u8| decode(&[one_holder().encode(), vec![tag, 2, 7, 7]].concat(), START);
    assert_eq!(with_section(128), Ok(one_holder()));
    assert_eq!(with_section(127), Err(Unreadable));
}
