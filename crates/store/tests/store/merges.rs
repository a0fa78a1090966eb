//! A merge that is out when the store is about to be dropped.

use bytes::Bytes;
use duemq_store::{Entry, Key, Keys, Retention};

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
