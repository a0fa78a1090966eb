//! One durable queue, for the scenarios that count its messages themselves.

use lapin::options::QueueDeclareOptions;
use lapin::{Channel, Confirmation, Connection, PublisherConfirm};

use crate::eventually;
use crate::nodes::{AMQP, Nodes};

pub const NAME: &str = "counted";

pub struct Queue {
    pub channel: Channel,
    /// When it was declared.
    pub depth: u32,
    pub connection: Connection,
}

impl Queue {
    /// Without heartbeats, so that the connection outlasts a pause of the node.
    pub async fn at(nodes: &Nodes, machine: u8) -> Self {
        let url = format!("amqp://{}/%2f?heartbeat=600", nodes.address(machine, AMQP));
        eventually("the queue is declared", async || {
            let connection = Connection::connect(&url, Default::default()).await.ok()?;
            let channel = connection.create_channel().await.ok()?;
            channel.confirm_select(Default::default()).await.ok()?;
            let declared = channel.queue_declare(NAME.into(), QueueDeclareOptions::durable(), Default::default());
            let depth = declared.await.ok()?.message_count();
            Some(Self { channel, depth, connection })
        })
        .await
    }

    pub async fn send(&self, body: &[u8]) -> lapin::Result<PublisherConfirm> {
        self.channel.basic_publish("".into(), NAME.into(), Default::default(), body, Default::default()).await
    }

    /// Returns once all are confirmed.
    pub async fn fill(&self, count: usize, body: &[u8]) {
        let mut confirms = Vec::new();
        for _ in 0..count {
            confirms.push(self.send(body).await.unwrap());
        }
        for confirm in confirms {
            assert_eq!(confirm.await.unwrap(), Confirmation::Ack(None));
        }
    }
}
