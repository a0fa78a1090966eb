//! Keeps queues with `x-expires` from being deleted during the move. Publishing to one does not count as using it.

use std::time::Duration;

use duemq_shovel::Uri;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::messages::connect;
use crate::settings::Queue;

const PAUSES: (Duration, Duration) = (Duration::from_millis(50), Duration::from_secs(10));

/// Renews the leases on each broker until the result is dropped. `queues` are sorted by vhost.
pub fn hold(queues: &[&Queue], brokers: [&Uri; 2]) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for in_vhost in queues.chunk_by(|one, next| one.place.0 == next.place.0) {
        let Some(shortest) = in_vhost.iter().filter_map(|queue| queue.lease).min() else { continue };
        let names: Vec<_> = in_vhost.iter().filter(|it| it.lease.is_some()).map(|it| it.place.1.clone()).collect();
        for broker in brokers {
            let pause = (shortest / 4).clamp(PAUSES.0, PAUSES.1);
            tasks.spawn(renew(broker.in_vhost(&in_vhost[0].place.0), names.clone(), pause));
        }
    }
    tasks
}

/// A failure is only tried again. If a queue goes, the final counts tell.
async fn renew(uri: Uri, names: Vec<String>, pause: Duration) {
    let mut link = None;
    loop {
        if link.is_none() {
            link = connect(&uri).await.ok();
        }
        for name in &names {
            if let Some(open) = &mut link
                && open.count(name.as_bytes()).await.is_err()
            {
                link = None;
            }
        }
        sleep(pause).await;
    }
}
