//! Merges that give up or give way.

use bytes::Bytes;
use duemq_store::{Entry, Key, Keys, Retention, Sizes, Store};

use crate::fixture::{checkpoint, open};

#[test]
fn an_abandoned_merge_gives_up_and_loses_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    let (lane, mut keys) = (store.lanes.create(Keys::Unique), Vec::new());
    let overlap_until_a_merge_is_due = |round| {
        for key in [Key::new(1, round), Key::new(2, round)] {
            store.lanes.put(lane, Entry::new(key, Bytes::from_static(b"kept")));
            keys.push(key);
        }
        store.lanes.retain(lane, || Retention::all(2 * round, u64::MAX));
        checkpoint(&mut store, Vec::new());
        store.plan_merge(u64::MAX)
    };
    let merge = (1..50).find_map(overlap_until_a_merge_is_due).unwrap();
    store.abandon_merge();
    assert!(merge.run().unwrap().gave_up());

    drop((merge, store));
    let mut store = open(folder.path()).unwrap().store;
    assert!(keys.into_iter().all(|key| store.lanes.wait_for(|lanes| lanes.get(lane, key)).is_some()));
}

#[test]
fn a_lane_that_is_seldom_read_merges_later_while_the_store_is_busy_and_catches_up_afterwards() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path()).unwrap().store;
    let (lane, mut events) = (store.lanes.create(Keys::Prefixed { most: 10 }), 0u64);
    let mut write_while_busy = |store: &mut Store| {
        events += 1;
        store.lanes.put(lane, Entry::new(Key::new(7, !events), Bytes::from_static(b"event")));
        store.lanes.retain(lane, || Retention::all(events, u64::MAX));
        store.journal.add_unlogged(Sizes::default().log as usize);
        checkpoint(store, Vec::new());
        store.plan_merge(u64::MAX).map(|merge| store.finish(merge.run().unwrap())).is_some()
    };
    let merged = [(); 6].map(|()| write_while_busy(&mut store));
    assert_eq!(merged, [false, false, false, true, false, false]);

    [1, 10].into_iter().for_each(|second| store.set_second(second));
    assert!(store.plan_merge(u64::MAX).is_some());
}
