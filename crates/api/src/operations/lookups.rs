//! Small questions that change nothing: a user's vhosts, one queued message, and where routing keys lead.

use duemq_core::Broker;

use super::{QueuedMessage, own, position, queue_id};
use crate::{Error, Identity, Management, Result, Role};

/// Keys and queues that one visit to the broker's thread handles, and that one call does.
const SLICE_WORK: usize = 500;
const MOST_WORK: usize = 500_000;

impl Management {
    /// The vhosts that the caller may enter, by name.
    pub async fn vhost_names(&self, who: &Identity) -> Result<Vec<String>> {
        Ok(self.vhost_definitions(who, None).await?.iter().map(|vhost| vhost.name.clone()).collect())
    }

    /// The ready message at a position that browsing gave, with at most `truncate` bytes of its payload.
    pub async fn message_at(
        &self,
        who: &Identity,
        vhost: &str,
        queue: &str,
        at: &str,
        truncate: usize,
    ) -> Result<QueuedMessage> {
        own!(vhost, queue);
        let wanted = position(at)?;
        let queued = self.read(who, Role::Management, move |broker, who| {
            queue_id(broker, who, &vhost, &queue)?;
            let mut first = None;
            broker.browse(&who.caller(broker, &vhost)?, queue.as_bytes(), wanted.before(), |at, queued| {
                first = (at == wanted).then_some(queued);
                false
            })?;
            Ok(first)
        });
        let queued = queued.await?.ok_or_else(|| Error::missing("ready message at position", at))?;
        Ok(QueuedMessage::of(wanted, &queued, Some(truncate)))
    }

    /// For each exchange and routing key, the queues that a message would reach. `None` where its headers decide,
    /// and for all the rest once the answer is very large.
    pub async fn routes(
        &self,
        who: &Identity,
        vhost: &str,
        addresses: Vec<(String, String)>,
    ) -> Result<Vec<Option<Vec<String>>>> {
        let (count, mut addresses, mut routes, mut work) = (addresses.len(), addresses.into_iter(), Vec::new(), 0);
        while addresses.len() > 0 && work < MOST_WORK {
            own!(vhost);
            let slice = move |broker: &mut Broker, who: &Identity| {
                let (caller, end) = (who.caller(broker, &vhost)?, work + SLICE_WORK);
                while work < end
                    && let Some((exchange, key)) = addresses.next()
                {
                    let queues = match broker.find_exchange(&caller, exchange.as_bytes()) {
                        Ok(exchange) => broker.queues_for(exchange, key.as_bytes()),
                        Err(_) => Some(Vec::new()),
                    };
                    work += 1 + queues.as_ref().map_or(0, Vec::len);
                    let name = |id| broker.state().queues[&id].definition.name.clone();
                    routes.push(queues.map(|queues| queues.into_iter().map(name).collect()));
                }
                Ok((addresses, routes, work))
            };
            (addresses, routes, work) = self.read(who, Role::Management, slice).await?;
        }
        routes.resize(count, None);
        Ok(routes)
    }
}
