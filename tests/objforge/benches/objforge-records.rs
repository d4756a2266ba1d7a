//! Writing, opening and thawing 200,000 ordinary records, beside rkyv.

use std::collections::{BTreeMap, HashMap};
use std::hint::black_box;

use rkyv::rancor::Failure;
use underpin_objforge::frozen::{self, Bytes, Data, Freeze, List, Optional, Str, Writer};
use xtask::bench::Table;

mod support;
use support::{milliseconds, random};

const COUNT: u64 = 200_000;

#[derive(Clone, PartialEq, Data, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
enum Status {
    Active,
    Suspended { until: u32 },
    Closed(String),
}

#[derive(Clone, PartialEq, Data, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Record {
    id: u64,
    name: String,
    email: Option<String>,
    balance: f64,
    status: Status,
    tags: Vec<String>,
    scores: Vec<u32>,
}

fn record(id: u64, seed: &mut u64) -> Record {
    let mut below = |bound| random(seed) % bound;
    Record {
        id,
        name: format!("Customer {}", below(1_000_000)),
        email: (below(3) > 0).then(|| format!("user{id}@example.org")),
        balance: f64::from(below(100_000)) / 100.0,
        status: match below(8) {
            0 => Status::Suspended { until: below(9999) },
            1 => Status::Closed("moved abroad".into()),
            _ => Status::Active,
        },
        tags: (0..below(4)).map(|_| format!("tag{}", below(100))).collect(),
        scores: (0..below(9)).map(|_| below(100)).collect(),
    }
}

#[derive(Freeze)]
#[repr(u8)]
enum StoredStatus {
    Active,
    Suspended { until: u32 },
    Closed(Str),
}

#[derive(Freeze)]
#[repr(C)]
struct StoredRecord {
    id: u64,
    name: Str,
    email: Optional<Str>,
    balance: f64,
    status: StoredStatus,
    tags: List<Str>,
    scores: List<u32>,
}

#[derive(Freeze)]
#[repr(C)]
struct Index(List<frozen::Link<StoredRecord>>);

frozen::schema!(Ledger { Index, StoredRecord });

/// The same records as objects of a graph, converted by hand.
fn write(records: &[Record]) -> Bytes {
    let (mut writer, mut tags) = (Writer::<Ledger>::new(), Vec::new());
    let links = Vec::from_iter(records.iter().map(|record| {
        tags.extend(record.tags.iter().map(|tag| writer.str(tag)));
        let stored = StoredRecord {
            id: record.id,
            name: writer.str(&record.name),
            email: record.email.as_ref().map(|email| writer.str(email)).into(),
            balance: record.balance,
            status: match &record.status {
                Status::Active => StoredStatus::Active,
                Status::Suspended { until } => StoredStatus::Suspended { until: *until },
                Status::Closed(reason) => StoredStatus::Closed(writer.str(reason)),
            },
            tags: writer.list(tags.drain(..)),
            scores: writer.list(record.scores.iter().copied()),
        };
        writer.add(stored).link()
    }));
    let index = Index(writer.list(links));
    let root = writer.add(index);
    writer.finish(root).unwrap()
}

/// The rows for one kind of collection.
macro_rules! rows {
    ($table:expr, $name:literal, $value:expr, $type:ty) => {{
        let value: &$type = $value;
        let freeze = || frozen::freeze(black_box(value)).unwrap();
        let archive = || rkyv::to_bytes::<Failure>(black_box(value)).unwrap();
        let (ours, theirs) = (freeze(), archive());
        let view = || frozen::view::<$type>(black_box(&ours)).unwrap();
        let access = || rkyv::access::<rkyv::Archived<$type>, Failure>(black_box(&theirs)).unwrap();
        let thaw = || frozen::thaw::<$type>(black_box(&ours)).unwrap();
        let restore = || rkyv::from_bytes::<$type, Failure>(black_box(&theirs)).unwrap();
        assert!(thaw() == *value && restore() == *value);
        for (case, ours, theirs) in [
            ("freeze", milliseconds(freeze), milliseconds(archive)),
            ("validated open", milliseconds(view), milliseconds(access)),
            ("thaw", milliseconds(thaw), milliseconds(restore)),
        ] {
            $table.row(&format!("records in a `{}`: {case}", $name), ours, vec![Some(theirs)]);
        }
    }};
}

fn main() {
    let seed = &mut 6;
    let records = Vec::from_iter((0..COUNT).map(|id| record(id, seed)));
    let archive = || rkyv::to_bytes::<Failure>(black_box(&records)).unwrap();
    let (ours, theirs) = (frozen::freeze(&records).unwrap().len(), archive().len());
    let title = format!("200,000 records in {ours} bytes (rkyv: {theirs})");
    let table = Table::new(&title, "ms", &["rkyv"]);
    rows!(table, "Vec", &records, Vec<Record>);

    assert_eq!(frozen::open::<Index>(&write(&records)).unwrap().0.len(), records.len());
    let by_hand = milliseconds(|| write(black_box(&records)));
    table.row("records through a `Writer`", by_hand, vec![Some(milliseconds(archive))]);

    let entries = || records.iter().map(|record| (format!("key {}", record.id), record.clone()));
    rows!(table, "BTreeMap", &entries().collect(), BTreeMap<String, Record>);
    rows!(table, "HashMap", &entries().collect(), HashMap<String, Record>);
}
