//! A stored definition is the number of its kind and a field table. A field that is absent has its default, so a
//! later format can add one.

use std::sync::Arc;

use duemq_fields::{Table, TableBuf, Value};
use duemq_pattern::Pattern;

use super::codec::{Input, Stored, stored_enum};
use crate::definition::{
    ApplyTo, Binding, Definition, Destination, ExchangeDefinition, ExchangeKind, LimitValues, Parameter, Permission,
    Policy, QueueDefinition, QueueKind, TopicPermission, User, VhostDefinition,
};
use crate::ids::{ExchangeId, QueueId};

stored_enum!(ExchangeKind {
    0 => Direct {},
    1 => Fanout {},
    2 => Topic {},
    3 => Headers {},
    4 => ConsistentHash {},
    5 => ModulusHash {},
    6 => Random {},
    7 => LocalRandom {},
});
stored_enum!(QueueKind { 0 => Classic {}, 1 => Quorum {} });
stored_enum!(ApplyTo {
    0 => All {},
    1 => Exchanges {},
    2 => Queues {},
    3 => ClassicQueues {},
    4 => QuorumQueues {},
    5 => Streams {},
});

impl Stored<'_> for Destination {
    fn put(&self, out: &mut Vec<u8>) {
        match *self {
            Self::Queue(QueueId(id)) => (0u8, id).put(out),
            Self::Exchange(ExchangeId(id)) => (1u8, id).put(out),
        }
    }

    fn take(input: &mut Input) -> Option<Self> {
        match input.take::<(u8, u64)>()? {
            (0, id) => Some(Self::Queue(QueueId(id))),
            (1, id) => Some(Self::Exchange(ExchangeId(id))),
            _ => None,
        }
    }
}

impl Stored<'_> for Pattern {
    fn put(&self, out: &mut Vec<u8>) {
        self.as_str().put(out);
    }

    fn take(input: &mut Input) -> Option<Self> {
        input.take().map(Self::stored)
    }
}

impl Stored<'_> for LimitValues {
    fn put(&self, out: &mut Vec<u8>) {
        Vec::from_iter(self.clone()).put(out);
    }

    fn take(input: &mut Input) -> Option<Self> {
        input.take::<Vec<_>>().map(Self::from_iter)
    }
}

/// Each field's value is a byte array with its stored form. Those after `;` were added later, or may be absent.
macro_rules! stored_definitions {
    ($($number:literal => $variant:ident($name:ident { $($field:ident),* $(; $($optional:ident),*)? })),* $(,)?) => {
        impl Stored<'_> for Definition {
            fn put(&self, out: &mut Vec<u8>) {
                let mut fields = TableBuf::default();
                match self {
                    $(Self::$variant(it) => {
                        out.push($number);
                        $(fields.push(stringify!($field), Value::Bytes(&it.$field.encode()));)*
                        $($(fields.push(stringify!($optional), Value::Bytes(&it.$optional.encode()));)*)?
                    })*
                }
                fields.put(out);
            }

            fn take(input: &mut Input) -> Option<Self> {
                let (kind, fields) = (input.take::<u8>()?, Table::parse(input.take()?).ok()?);
                let field = |name| if let Value::Bytes(bytes) = fields.get(name)? { Some(bytes) } else { None };
                match kind {
                    $($number => Some(Self::$variant(Arc::new($name {
                        $($field: Stored::decode(field(stringify!($field))?)?,)*
                        $($($optional: field(stringify!($optional)).map_or(Some(Default::default()), Stored::decode)?,)*)?
                    }))),)*
                    _ => None,
                }
            }
        }

        impl Definition {
            /// Each kind's number is above those of the kinds that it refers to.
            fn kind_number(&self) -> u8 {
                match self {
                    $(Self::$variant(_) => $number,)*
                }
            }
        }
    };
}

stored_definitions! {
    10 => User(User { name, password_hash, hashing_algorithm, tags; limits }),
    20 => Vhost(VhostDefinition { id, name, description, tags, default_queue_kind; is_protected_from_deletion }),
    30 => Parameter(Parameter { vhost, component, name, json, user }),
    40 => Policy(Policy { vhost, name, operator, pattern, apply_to, priority, definition }),
    50 => Permission(Permission { vhost, user, configure, write, read }),
    60 => TopicPermission(TopicPermission { vhost, user, exchange, write, read }),
    70 => Queue(QueueDefinition { id, vhost, name, kind, durable, exclusive, auto_delete, arguments; is_paused }),
    80 => Exchange(ExchangeDefinition { id, vhost, name, kind, delayed, durable, auto_delete, internal, arguments; was_bound, is_paused, resumed }),
    90 => Binding(Binding { source, destination, routing_key, arguments }),
}

impl Definition {
    /// Appends what tells it from every other. In the order of these bytes, each comes after what it refers to.
    pub(super) fn put_identity(&self, out: &mut Vec<u8>) {
        out.push(self.kind_number());
        match self {
            Self::User(it) => it.name.put(out),
            Self::Vhost(it) => it.id.put(out),
            Self::Parameter(it) => (it.vhost, (&*it.component, &*it.name)).put(out),
            Self::Policy(it) => (it.vhost, (it.operator, &*it.name)).put(out),
            Self::Permission(it) => (it.vhost, &*it.user).put(out),
            Self::TopicPermission(it) => (it.vhost, (&*it.user, &*it.exchange)).put(out),
            Self::Queue(it) => it.id.put(out),
            Self::Exchange(it) => it.id.put(out),
            Self::Binding(it) => {
                ((it.source, it.destination), (&it.routing_key[..], it.arguments.as_table().as_bytes())).put(out);
            }
        }
    }
}
