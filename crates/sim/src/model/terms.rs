//! The small world that the simulation plays in, and what can be done there. Times are milliseconds.

pub const QUEUES: [&str; 8] = ["q0", "q1", "q2", "q3", "q4", "careful", "sink-0", "sink-1"];
/// This queue dead-letters at least once, through [`TO_SINKS`]. Nothing else leads to the queues after it.
pub const CAREFUL: usize = 5;
pub const SINKS: [usize; 2] = [6, 7];

pub const EXCHANGES: [&str; 5] = ["", "direct", "fanout", "delayed", "to-sinks"];
pub const DEFAULT: usize = 0;
pub const DIRECT: usize = 1;
pub const FANOUT: usize = 2;
pub const DELAYED: usize = 3;
pub const TO_SINKS: usize = 4;

pub const CLIENTS: usize = 3;
/// This client uses transactions, and the others use confirms.
pub const TRANSACTOR: usize = 2;

/// How long the history of schedules is kept.
pub const HISTORY_SPAN: u64 = 7 * 86_400_000;

/// The period of the one cron expression in use.
pub const CRON_PERIOD: u64 = 20_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    Overflow,
    DeliveryLimit,
}

#[derive(Clone, Debug)]
pub struct Message {
    pub id: u32,
    pub size: usize,
    /// The routing key is the name of this queue.
    pub key: usize,
    pub priority: u8,
    pub ttl: Option<u64>,
    /// The latest first.
    pub deaths: Vec<(usize, Reason)>,
}

/// A message's id, size, routing key and number of deaths.
pub type Summary = (u32, usize, usize, usize);

impl Message {
    pub fn body(&self) -> Vec<u8> {
        self.id.to_le_bytes().repeat(self.size / 4)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    Reject,
    RejectAndDeadLetter,
}

/// What both an argument and a policy can set.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub ttl: Option<u64>,
    pub max_length: Option<u64>,
    /// Deliveries a second. It divides a million.
    pub rate: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum BackOff {
    Linear(u64),
    Exponential(u64),
    Steps([u64; 2]),
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Settings {
    pub transient: bool,
    pub quorum: bool,
    pub max_priority: u8,
    pub bounds: Bounds,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    /// An exchange, and perhaps a routing key.
    pub dead_letters: Option<(usize, Option<usize>)>,
    pub delivery_limit: Option<u64>,
    pub back_off: Option<BackOff>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(usize),
    Exchange(usize),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Binding {
    pub source: usize,
    pub key: usize,
    pub destination: Destination,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum When {
    Now,
    After(u64),
    At(u64),
}

#[derive(Clone, Copy, Debug)]
pub enum Repeat {
    Every(u64),
    Cron,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Replace,
    Keep,
    Once,
    Cancel,
}

#[derive(Clone, Debug)]
pub struct Publish {
    pub message: Message,
    pub exchange: usize,
    pub mandatory: bool,
    pub when: When,
    /// A schedule id.
    pub name: Option<(usize, Mode)>,
    pub repeat: Option<Repeat>,
    /// The messages after which the repeat ends.
    pub count: Option<u64>,
    /// The date after which the repeat has no occurrence.
    pub until: Option<u64>,
    pub jitter: Option<u64>,
    /// Without an id, the publish cancels it.
    pub group: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposition {
    Acknowledge,
    Return,
    Fail,
    Reject,
}

#[derive(Clone, Copy, Debug)]
pub struct Settlement {
    pub tag: u64,
    pub multiple: bool,
    pub disposition: Disposition,
}

/// What a client asks for over AMQP.
#[derive(Clone, Debug)]
pub enum Request {
    /// For the transactor, one transaction.
    Send {
        publishes: Vec<Publish>,
        settlements: Vec<Settlement>,
        roll_back: bool,
    },
    Get {
        queue: usize,
        no_ack: bool,
    },
    Consume {
        queue: usize,
        no_ack: bool,
        prefetch: u16,
    },
    Cancel,
    Reconnect {
        politely: bool,
    },
    DeclareQueue(usize, Settings),
    DeleteQueue(usize),
    Purge(usize),
    DeclareExchange {
        exchange: usize,
        transient: bool,
    },
    DeleteExchange(usize),
    Bind(Binding),
    Unbind(Binding),
}

/// What an operator asks for. Messages are named by their place in a listing.
#[derive(Clone, Copy, Debug)]
pub enum Order {
    Discard {
        queue: usize,
        place: usize,
    },
    Expire {
        queue: usize,
        place: usize,
    },
    PauseQueue(usize, bool),
    SetPolicy(usize, Option<Bounds>),
    Move {
        exchange: usize,
        place: usize,
        when: When,
    },
    Cancel {
        exchange: usize,
        place: usize,
    },
    PauseTimer {
        exchange: usize,
        place: usize,
        is_paused: bool,
    },
    /// What is in the group, or in any, and due between these dates.
    CancelSelected {
        exchange: usize,
        group: Option<usize>,
        due: (u64, u64),
    },
    PauseExchange(usize, bool),
    PurgeExchange(usize),
    PurgeUndeliverable,
}

#[derive(Clone, Debug)]
pub enum Step {
    Request(usize, Request),
    Order(Order),
    Wait { micros: u64 },
    SetClockBy { ms: i64 },
}

/// Whether a delivery has `redelivered` set.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Redelivered {
    No,
    /// It was in its queue during a crash.
    Perhaps,
    Yes,
}

impl Redelivered {
    pub fn allows(self, flag: bool) -> bool {
        self == Self::Perhaps || flag == (self == Self::Yes)
    }
}

#[derive(Clone, Debug)]
pub enum Answer {
    Delivery {
        message: Message,
        serial: u64,
        redelivered: Redelivered,
    },
    Confirm {
        accepted: bool,
    },
    /// A method's name, and the count that it carries.
    Method(&'static str, Option<usize>),
}

/// What a client is going to receive.
#[derive(Clone, Debug)]
pub struct Expected {
    pub client: usize,
    pub answer: Answer,
    /// Once the client has it, no crash may undo this step.
    pub stands_for: u64,
}
