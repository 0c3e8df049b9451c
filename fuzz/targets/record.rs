//! Any bytes are either refused, or a record that the rules can work on and write again.
#![no_main]

use latchd::lock::{
    Claim, Draft, Memory, Mode, NodeId, Place, Purpose, Rank, Record, Stamp, StoreTime, Verdict,
};

const STAMP: Stamp = Stamp(1_800_000_000_000_000);
const NOW: StoreTime = StoreTime::from_micros(STAMP.0);

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(record) = Record::decode(bytes, STAMP, NOW) else {
        return;
    };
    assert_eq!(
        Record::decode(&record.encode(), STAMP, NOW).as_ref(),
        Ok(&record)
    );

    let mut draft = Draft::new("k".parse().unwrap(), record.clone(), NodeId(1), NOW);
    draft.drop_stale();
    for holder in record.holders {
        // Replies print these moments, which only works for years of four digits.
        assert!(
            holder
                .frees_at()
                .max(holder.acquired_at)
                .max(holder.renewed_at)
                .as_micros()
                < 100 * STAMP.0
        );
        draft.renew(&holder.lease, None);
        draft.release(&holder.lease, holder.ended);
        draft.write_back(&Memory::Holder(holder));
    }
    let lease = "0123456789abcdef".parse().unwrap();
    let claim = Claim {
        mode: Mode::Shared,
        ..Claim::new(lease)
    };
    let place = Place {
        rank: Rank::new(0, draft.next_ticket(None)),
        purpose: Purpose::Take,
        waiter: 0,
    };
    if draft.judge(&claim, place, None, 1000) == Verdict::Free {
        draft.grant(&claim);
    }
    draft.delegate(None, |_| Vec::new());
    assert!(
        draft.record().is_empty() || Record::decode(&draft.record().encode(), STAMP, NOW).is_ok()
    );
});
