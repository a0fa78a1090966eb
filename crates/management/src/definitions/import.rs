//! Imports definitions: nothing changes unless the whole file is right.
//!
//! Once the [`Plan`] is made, one command checks what it refers to, and only then carries it out. Both go in slices.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use duemq_broker::Broker;
use duemq_core::limits::{self, Limit};
use duemq_core::{Catalog, Core, Parameter, Permission, QueueKind, TopicPermission, VhostId, admin};

use super::ImportReport;
use super::plan::{Item, Plan, about};
use crate::bindings::DestinationType;
use crate::error::invalid;
use crate::policies::Subjects;
use crate::slices::{Budget, blocking};
use crate::users::{CheckedUser, keep_an_administrator};
use crate::vhosts::NewVhost;
use crate::{
    Attempt, Deed, Error, Identity, Management, Result, Role, Scope, UserCommand, parameters, permissions, policies,
    vhosts,
};

/// About what it costs to check a definition, or to declare one that is there already.
const STEPS_OF_AN_ENTRY: u64 = 2;

/// One entry of a plan. The entries are numbered in the order in which they can be carried out.
enum PlanEntry<'p> {
    User(&'p CheckedUser),
    Vhost(&'p str, &'p NewVhost),
    GlobalParameter(&'p Parameter),
    InVhost(&'p str, &'p Item),
}

impl Plan {
    fn entries_from(&self, mut index: usize) -> impl Iterator<Item = PlanEntry<'_>> {
        let users = skip_into(&self.users, &mut index).map(PlanEntry::User);
        let vhosts = skip_into(&self.vhosts, &mut index).map(|(name, vhost)| PlanEntry::Vhost(name, vhost));
        let parameters = skip_into(&self.global_parameters, &mut index).map(PlanEntry::GlobalParameter);
        let items = skip_into(&self.items, &mut index).map(|(vhost, item)| PlanEntry::InVhost(vhost, item));
        users.chain(vhosts).chain(parameters).chain(items)
    }
}

/// Skips up to `count` of a list, and leaves in `count` what is still to be skipped after it.
fn skip_into<'l, T>(list: &'l [T], count: &mut usize) -> std::slice::Iter<'l, T> {
    let skipped = list.len().min(*count);
    *count -= skipped;
    list[skipped..].iter()
}

fn absent(kind: &str, name: &str) -> Error {
    Error::Invalid(format!("{kind} '{}' is neither in the broker nor in the definitions", name.escape_debug()))
}

/// The broker as it will be, as far as the core's own checks need to know.
#[derive(Default)]
struct DryRun {
    checked: usize,
    /// The kind of queue that each vhost of the file will have by default.
    default_kinds: HashMap<String, QueueKind>,
    /// How many queues each vhost with a limit on them will gain.
    new_queues: HashMap<String, u64>,
}

impl DryRun {
    fn go_on(&mut self, core: &Core, plan: &Plan) -> Attempt<()> {
        let mut budget = Budget::new(core);
        for entry in plan.entries_from(self.checked) {
            budget.spend_steps(core, STEPS_OF_AN_ENTRY)?;
            match entry {
                PlanEntry::Vhost(name, vhost) => {
                    let definition = about("vhost", name, vhost.checked(core, name))?;
                    self.default_kinds.insert(definition.name, definition.default_queue_kind);
                }
                PlanEntry::InVhost(vhost, item) => {
                    self.check(core.catalog(), plan, vhost, item)?;
                    self.check_queue_limit(core, plan, vhost, item)?;
                }
                PlanEntry::User(_) | PlanEntry::GlobalParameter(_) => {}
            }
            self.checked += 1;
        }
        Ok(())
    }

    /// A file that sets a vhost's limits is not held to them, so that every export can be imported again.
    fn check_queue_limit(&mut self, core: &Core, plan: &Plan, vhost_name: &str, item: &Item) -> Result<()> {
        let Item::Queue { name, is_repeated: false, .. } = item else { return Ok(()) };
        let vhost = core.catalog().vhost_named(vhost_name);
        if plan.declared[vhost_name].has_limits || vhost.is_some_and(|it| it.queues.contains_key(name.as_bytes())) {
            return Ok(());
        }
        let (values, count) = match vhost {
            Some(vhost) => (limits::of_vhost(core, vhost.definition.id), limits::queue_count(vhost)),
            None => (limits::defaults_for(core.config(), vhost_name), 0),
        };
        let Some(most) = values.and_then(|values| Limit::Queues.value_in(values)) else { return Ok(()) };
        let gained = self.new_queues.entry(vhost_name.into()).or_default();
        *gained += 1;
        if count + *gained > most {
            let (name, vhost) = (name.escape_debug(), vhost_name.escape_debug());
            invalid!("queue '{name}' would exceed the limit of {most} queues in vhost '{vhost}', which has {count}");
        }
        Ok(())
    }

    fn check(&self, catalog: &Catalog, plan: &Plan, vhost_name: &str, item: &Item) -> Result<()> {
        let (vhost, declared) = (catalog.vhost_named(vhost_name), &plan.declared[vhost_name]);
        let default_kind =
            self.default_kinds.get(vhost_name).copied().or(vhost.map(|it| it.definition.default_queue_kind));
        let default_kind = default_kind.ok_or_else(|| absent("vhost", vhost_name))?;
        let has_queue = |name: &str| vhost.is_some_and(|it| it.queues.contains_key(name.as_bytes()));
        let kind_of = |name: &str| {
            let existing = vhost.and_then(|it| it.exchanges.get(name.as_bytes()));
            let kind = existing
                .map(|id| catalog.exchanges()[id].definition.kind)
                .or_else(|| declared.exchanges.get(name).copied());
            kind.or_else(|| admin::standard_exchange(name)).ok_or_else(|| absent("exchange", name))
        };
        match item {
            Item::Permission(Permission { user, .. }) | Item::TopicPermission(TopicPermission { user, .. })
                if !plan.user_names.contains(user) && !catalog.users().contains_key(user) =>
            {
                Err(absent("user", user))
            }
            // The plan has checked it for a vhost of classic queues.
            Item::Queue { name, new, arguments, is_repeated: false }
                if default_kind != QueueKind::Classic && !has_queue(name) =>
            {
                let outcome = new.request(name, arguments).check(vhost_name, default_kind, None);
                about("queue", name, outcome.map(drop).map_err(Error::from))
            }
            Item::Binding { ends, routing_key, arguments } => {
                let (to, request) = (&ends.destination, ends.request(routing_key.as_bytes(), arguments));
                let destination = match ends.destination_type {
                    DestinationType::Exchange => kind_of(to).map(drop),
                    DestinationType::Queue if declared.queues.contains(to) || has_queue(to) => Ok(()),
                    DestinationType::Queue => Err(absent("queue", to)),
                };
                about("binding to", to, destination.and_then(|()| Ok(request.check(kind_of(&ends.source)?)?)))
            }
            _ => Ok(()),
        }
    }
}

impl PlanEntry<'_> {
    /// After the dry run, this fails only if somebody has deleted what it refers to since.
    fn carry_out(self, core: &mut Core, who: &Identity, report: &mut ImportReport) -> Result<()> {
        match self {
            Self::User(user) => report.count("users", user.store(core)),
            Self::Vhost(name, vhost) => report.count("vhosts", vhost.store(core, who, name)?),
            Self::GlobalParameter(it) => report.count("global_parameters", parameters::store(core, None, it)?),
            Self::InVhost(name, item) => {
                let vhost = core.catalog().vhost_named(name).ok_or_else(|| Error::NoVhost(name.into()))?.definition.id;
                item.carry_out(core, vhost, report)?;
            }
        }
        Ok(())
    }
}

impl Item {
    fn carry_out(&self, core: &mut Core, vhost: VhostId, report: &mut ImportReport) -> Result<()> {
        let caller = Identity::Operator.caller_in(vhost);
        match self {
            Self::Permission(it) => report.count("permissions", permissions::store(core, vhost, it)?),
            Self::TopicPermission(it) => {
                let before = core.access(&caller).vhost()?.topic_permissions.get(&it.user);
                let is_new = before.is_none_or(|all| !all.contains_key(&it.exchange));
                admin::set_topic_permission(core, TopicPermission { vhost, ..it.clone() })?;
                report.count("topic_permissions", is_new);
            }
            Self::Parameter(it) => report.count("parameters", parameters::store(core, Some(vhost), it)?),
            Self::Policy(it) => report.count("policies", policies::store(core, vhost, it)?),
            Self::Binding { ends, routing_key, arguments } => {
                let request = ends.request(routing_key.as_bytes(), arguments);
                report.count("bindings", duemq_core::bindings::bind(core, &caller, request)?.1);
            }
            Self::Exchange { name, new, arguments, .. } => {
                let outcome = duemq_core::exchanges::declare(core, &caller, new.request(name, arguments));
                report.count_declared("exchanges", outcome.map(|(_, is_new)| is_new));
            }
            Self::Queue { name, new, arguments, .. } => {
                let outcome = duemq_core::queues::import(core, &caller, new.request(name, arguments));
                report.count_declared("queues", outcome.map(|(_, is_new)| is_new));
            }
        }
        Ok(())
    }
}

struct ImportDefinitions {
    /// Shared, so that it is not the broker's thread that frees it.
    plan: Arc<Plan>,
    dry_run: DryRun,
    carried_out: usize,
    report: ImportReport,
}

impl UserCommand for ImportDefinitions {
    type Outcome = ImportReport;

    fn role(&self) -> Role {
        Role::Administrator
    }

    fn run(&mut self, broker: &mut Broker, scope: &Scope) -> Attempt<ImportReport> {
        self.dry_run.go_on(broker.core(), &self.plan)?;
        if self.carried_out == 0 {
            keep_an_administrator(broker.core(), &scope.who, self.plan.users.iter().map(CheckedUser::standing))?;
        }
        let mut budget = Budget::new(broker.core());
        for entry in self.plan.entries_from(self.carried_out) {
            admin::await_policies(broker.core())?;
            budget.spend_steps(broker.core(), STEPS_OF_AN_ENTRY)?;
            if let Err(error) = entry.carry_out(broker.core_mut(), &scope.who, &mut self.report) {
                self.report.warnings.push(format!("an entry is passed over after a change during the import: {error}"));
            }
            self.carried_out += 1;
        }
        admin::await_policies(broker.core())?;
        Ok(std::mem::take(&mut self.report))
    }

    fn deed(&self, report: &ImportReport, _: &Scope) -> Option<Deed> {
        let changed = report.created.values().chain(report.replaced.values()).sum();
        Some(Deed::new("imported definitions", report.summary()).counting(changed))
    }
}

/// Refuses a policy that is too slow on a name that its vhost has already.
async fn check_policies(ops: &Management, who: &Identity, plan: &Plan) -> Result<()> {
    let mut by_vhost = BTreeMap::<_, Vec<_>>::new();
    for (vhost, item) in &plan.items {
        if let Item::Policy(policy) = item {
            by_vhost.entry(vhost).or_default().push(policy.clone());
        }
    }
    for (vhost, policies) in by_vhost {
        let subjects = match Subjects::of(ops, who, vhost).await {
            Err(Error::NoVhost(_)) => continue,
            subjects => subjects?,
        };
        blocking(move || {
            policies.iter().try_for_each(|it| about("policy", &it.name, subjects.check_cost(&it.pattern)))
        })
        .await?;
    }
    Ok(())
}

/// Adds what the file has, and removes nothing. With a `vhost`, only what belongs in one is read, and it all
/// goes there. The report's warnings are also logged.
pub async fn import(
    ops: &Management,
    who: &Identity,
    vhost: Option<&str>,
    bytes: impl AsRef<[u8]> + Send + 'static,
) -> Result<ImportReport> {
    vhosts::definitions(ops, who, vhost, Role::Administrator).await?;
    let (target, importer, settings) = (vhost.map(String::from), who.clone(), ops.settings.clone());
    let mut plan = blocking(move || Plan::read(bytes.as_ref(), target, &importer, &settings)).await?;
    let report = ImportReport { warnings: std::mem::take(&mut plan.warnings), ..ImportReport::default() };
    let plan = Arc::new(plan);
    check_policies(ops, who, &plan).await?;
    let command = ImportDefinitions { plan: plan.clone(), dry_run: DryRun::default(), carried_out: 0, report };
    let report = ops.command(who, vhost, command).await?;
    report.warnings.iter().for_each(|warning| tracing::warn!("importing definitions: {warning}"));
    Ok(report)
}
