//! Where routing keys lead, asked without publishing anything.

use duemq_broker::Broker;
use duemq_core::publishing;

use crate::slices::Budget;
use crate::{Attempt, Identity, Management, Result, Scope, UserCommand};

/// The keys and queues that one question handles.
const MOST_WORK: usize = 500_000;

/// The queues that a message would reach, unless its properties or chance decide.
type Route = Option<Vec<String>>;

struct FindRoutes {
    /// Each an exchange and a routing key.
    addresses: Vec<(String, String)>,
    routes: Vec<Route>,
    work: usize,
}

impl UserCommand for FindRoutes {
    type Outcome = Vec<Route>;

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<Vec<Route>> {
        let (caller, core) = (scope.caller(broker.core())?, broker.core_mut());
        let (mut budget, mut steps) = (Budget::new(core), 1);
        while self.work < MOST_WORK
            && let Some((exchange, key)) = self.addresses.get(self.routes.len())
        {
            budget.spend_steps(core, 2 * steps as u64)?;
            let queues = match core.access(&caller).find_exchange(exchange.as_bytes()) {
                Ok(exchange) => publishing::queues_for(core, exchange, key.as_bytes()),
                Err(_) => Some(Vec::new()),
            };
            steps = 1 + queues.as_ref().map_or(0, Vec::len);
            self.work += steps;
            let name = |id| core.catalog().queues()[&id].definition.name.clone();
            self.routes.push(queues.map(|queues| queues.into_iter().map(name).collect()));
        }
        Ok(std::mem::take(&mut self.routes))
    }
}

/// For each exchange and routing key, the queues that a message would reach. `None` where the key does not decide,
/// and for all the rest once the answer is very large.
pub async fn routes(
    ops: &Management,
    who: &Identity,
    vhost: &str,
    addresses: Vec<(String, String)>,
) -> Result<Vec<Route>> {
    let count = addresses.len();
    if count == 0 {
        return Ok(Vec::new());
    }
    let mut routes = ops.command_unsynced(who, vhost, FindRoutes { addresses, routes: Vec::new(), work: 0 }).await?;
    routes.resize(count, None);
    Ok(routes)
}
