//! Any bytes are either refused, or a record that the rules can work on and write again.
#![no_main]

use latchd::lock::{Claim, Draft, Memory, Mode, Record, Ttl, Verdict};

const NOW: u64 = 1_800_000_000_000_000;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(record) = Record::decode(bytes, NOW, NOW) else {
        return;
    };
    assert_eq!(
        Record::decode(&record.encode(), NOW, NOW).as_ref(),
        Ok(&record)
    );

    let mut draft = Draft::new(record.clone(), 1, NOW);
    draft.drop_stale();
    for holder in record.holders {
        // Replies print these moments, which only works for years of four digits.
        assert!(
            holder
                .frees_at()
                .max(holder.acquired_at)
                .max(holder.renewed_at)
                < 100 * NOW
        );
        draft.renew(&holder.lease, None);
        draft.release(&holder.lease, holder.ended);
        draft.write_back(&Memory::Holder(holder));
    }
    let lease = "0123456789abcdef".parse().unwrap();
    let claim = Claim {
        lease,
        owner: None,
        mode: Mode::Shared,
        limit: None,
        ttl: Ttl::DEFAULT,
        min_hold: 0,
    };
    if draft.judge(&claim, draft.next_arrival(), 1000) == Verdict::Free {
        draft.grant(&claim);
    }
    draft.delegate(None);
    assert!(draft.record.is_empty() || Record::decode(&draft.record.encode(), NOW, NOW).is_ok());
});
