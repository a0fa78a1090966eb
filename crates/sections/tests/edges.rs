//! The edges that are found in messages, against those that `fe2o3-amqp-types` encodes and decodes.

use duemq_fields::TableBuf;
use duemq_sections::{DecodeError, Item, MAX_NESTING, Outgoing, Sections};
use fe2o3_amqp_types::messaging::annotations::OwnedKey;
use fe2o3_amqp_types::messaging::message::__private::Deserializable;
use fe2o3_amqp_types::messaging::{
    AmqpSequence, AmqpValue, ApplicationProperties, Body, Data, DeliveryAnnotations, Footer, Header, Message,
    MessageAnnotations, Priority, Properties,
};
use fe2o3_amqp_types::primitives::SimpleValue;
use proptest::collection::vec;
use proptest::option::of as maybe;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_amqp::described::Described;
use serde_amqp::descriptor::Descriptor;
use serde_amqp::primitives::{Array, Dec32, Dec128, Timestamp, Uuid};
use serde_amqp::{Value, from_slice, to_vec};

/// Some are too long for a size of one byte.
fn text() -> impl Strategy<Value = String> {
    let length = prop_oneof![4 => 0..8usize, 1 => 250..260usize];
    length.prop_flat_map(|length| vec(prop::char::range('a', 'z'), length)).prop_map(String::from_iter)
}

fn scalar() -> impl Strategy<Value = Value> {
    let number = prop_oneof![0..3u64, 250..260u64, any::<u64>()];
    (0..18u8, number, text()).prop_map(|(kind, number, text)| match kind {
        0 => Value::Null,
        1 => Value::Bool(number % 2 == 0),
        2 => Value::Ubyte(number as u8),
        3 => Value::Ushort(number as u16),
        4 => Value::Uint(number as u32),
        5 => Value::Ulong(number),
        6 => Value::Byte(number as i8),
        7 => Value::Short(number as i16),
        8 => Value::Int(number as i32),
        9 => Value::Long(number as i64),
        10 => Value::Double((number as f64).into()),
        11 => Value::Decimal32(Dec32::from((number as u32).to_be_bytes())),
        12 => Value::Decimal128(Dec128::from(u128::from(number).to_be_bytes())),
        13 => Value::Timestamp(Timestamp::from(number as i64)),
        14 => Value::Uuid(Uuid::from(u128::from(number).to_be_bytes())),
        15 => Value::Binary(text.into_bytes().into()),
        16 => Value::Symbol(text.into()),
        _ => Value::String(text),
    })
}

fn value() -> impl Strategy<Value = Value> {
    scalar().prop_recursive(3, 16, 4, |inner| {
        let described = |value| Value::Described(Box::new(Described { descriptor: Descriptor::Code(1 << 40), value }));
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::List),
            // The reference lets the type of a key such as a timestamp spill over to its value.
            vec((text().prop_map(Value::String), inner), 0..4)
                .prop_map(|pairs| Value::Map(pairs.into_iter().collect())),
            vec(text().prop_map(Value::String), 0..4).prop_map(|items| Value::Array(Array(items))),
            vec(any::<i16>().prop_map(Value::Short), 0..4).prop_map(|items| Value::Array(Array(items))),
            scalar().prop_map(described),
        ]
    })
}

fn annotations() -> impl Strategy<Value = Vec<(OwnedKey, Value)>> {
    let key = (any::<bool>(), text()).prop_map(|(is_header, name)| if is_header { format!("x-{name}") } else { name });
    vec((key.prop_map(|name| OwnedKey::Symbol(name.into())), value()), 0..4)
}

/// The encoded sections of a body, and its content if it is one data section.
fn body() -> impl Strategy<Value = (Vec<u8>, Option<Vec<u8>>)> {
    let data = |text: &String| to_vec(&Data(text.clone().into_bytes().into())).unwrap();
    prop_oneof![
        vec(text(), 1..3).prop_map(move |parts| {
            (parts.iter().flat_map(data).collect(), (parts.len() == 1).then(|| parts[0].clone().into_bytes()))
        }),
        value().prop_map(|value| (to_vec(&AmqpValue(value)).unwrap(), None)),
        vec(scalar(), 0..3).prop_map(|items| (to_vec(&AmqpSequence(items)).unwrap(), None)),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn a_value_ends_where_its_encoding_does_and_no_part_of_it_is_whole(value in value()) {
        let encoded = to_vec(&value).unwrap();
        let followed = [&encoded[..], b"next"].concat();
        let (item, rest) = Item::split(&followed)?;
        prop_assert_eq!((item.check(), rest), (Ok(()), &b"next"[..]));
        prop_assert!((0..encoded.len()).all(|end| Item::split(&encoded[..end]).is_err()));
    }

    #[test]
    fn a_message_comes_out_with_the_same_bare_message_and_annotations(
        (durable, ttl) in (any::<bool>(), maybe(any::<u32>())),
        (for_delivery, own, footer) in (maybe(annotations()), annotations(), maybe(annotations())),
        (subject, application) in (maybe(text()), maybe(vec((text(), text()), 0..3))),
        (mut body, content) in body(),
    ) {
        let header = Header { durable, priority: Priority(7), ttl, ..Header::default() };
        let own = MessageAnnotations(own.into_iter().collect());
        let mut bare = subject.map_or(Vec::new(), |it| to_vec(&Properties { subject: Some(it), ..Default::default() }).unwrap());
        if let Some(pairs) = application {
            let pairs = pairs.into_iter().map(|(name, text)| (name, SimpleValue::String(text)));
            bare.extend(to_vec(&ApplicationProperties(pairs.collect()))?);
        }
        let content = content.filter(|_| footer.is_none());
        body.extend(footer.map_or(Vec::new(), |it| to_vec(&Footer(it.into_iter().collect())).unwrap()));
        let for_delivery = for_delivery.map_or(Vec::new(), |it| to_vec(&DeliveryAnnotations(it.into_iter().collect())).unwrap());
        let head = [to_vec(&own)?, bare.clone()].concat();
        let published = [to_vec(&header)?, for_delivery, head.clone(), body.clone()].concat();

        let sections = Sections::parse(&published)?;
        prop_assert_eq!((sections.envelope.head, sections.body), (&head[..], &content.as_ref().unwrap_or(&body)[..]));

        let (mut headers, mut digits, mut out) = (TableBuf::default(), Vec::new(), Vec::new());
        let (properties, (dead_lettered, redelivered, failures)) = (sections.stored(&mut headers, &mut digits), Default::default());
        Outgoing { exchange: b"e", routing_key: b"k", properties, body: sections.body, dead_lettered, redelivered, failures }
            .write(&mut out);
        prop_assert!(out.ends_with(&[bare, body].concat()));
        let Deserializable(mut delivered): Deserializable<Message<Body<Value>>> = from_slice(&out)?;
        prop_assert_eq!(delivered.header, Some(Header { first_acquirer: true, ..header }));
        let annotations = delivered.message_annotations.as_mut().unwrap();
        for (name, text) in [("x-exchange", "e"), ("x-routing-key", "k")] {
            prop_assert_eq!(annotations.0.shift_remove(&OwnedKey::Symbol(name.into())), Some(Value::String(text.into())));
        }
        prop_assert_eq!(&*annotations, &own);
    }
}

#[test]
fn nesting_and_the_count_of_empty_elements_are_bounded() {
    let check = |bytes: &[u8]| Item::split(bytes)?.0.check();
    let nested = |levels| to_vec(&(0..levels).fold(Value::Null, |inner, _| Value::List(vec![inner]))).unwrap();
    assert_eq!(
        (check(&nested(MAX_NESTING)), check(&nested(MAX_NESTING + 1))),
        (Ok(()), Err(DecodeError::NestedTooDeep))
    );
    assert_eq!(check(&[&[0, 0x44].repeat(100_000)[..], &[0x40]].concat()), Err(DecodeError::NestedTooDeep));
    assert_eq!(check(b"\xe0\x02\x03\x40"), Ok(()));
    assert_eq!(check(b"\xf0\0\0\0\x05\xff\xff\xff\xff\x40"), Err(DecodeError::WrongCount));
}

#[test]
fn no_message_grows_tenfold_in_its_conversion() {
    // An annotation with an array of arrays, each of 16 zeros that take no bytes.
    let message = |count: u8| {
        let arrays = [&[0xe0, 2 + 3 * count, count, 0xe0][..], &[2, 16, 0x44].repeat(count.into())].concat();
        let map = [&[0, 0x53, 0x72, 0xc1, 6 + arrays.len() as u8, 2], &b"\xa3\x03x-a"[..], &arrays].concat();
        [&map[..], b"\0\x53\x77\x40"].concat()
    };
    for count in 1..=80 {
        let (message, mut headers, mut digits) = (message(count), TableBuf::default(), Vec::new());
        match Sections::parse(&message) {
            Ok(sections) => {
                let converted = sections.stored(&mut headers, &mut digits).headers.unwrap().as_bytes().len();
                assert!(converted <= 9 * (message.len() + 64), "{} bytes became {converted}", message.len());
            }
            Err(error) => assert_eq!((error, count > 5), (DecodeError::TooManyElements, true)),
        }
    }
}

#[test]
fn sections_may_be_named_by_symbols_and_must_come_in_order() {
    let (header, body) = (b"\0\xa3\x10amqp:header:list\xc0\x02\x01\x41", b"\0\xa3\x11amqp:amqp-value:*\x40");
    assert!(Sections::parse(&[&header[..], body].concat()).unwrap().header.unwrap().durable);
    assert!(matches!(Sections::parse(&[&body[..], header].concat()), Err(DecodeError::Expected(_))));
    assert_eq!(Sections::parse(header).unwrap_err(), DecodeError::NoBody);
}
