//! The memory that `underpin stat` shares with every process that it runs.
//!
//! Processes add to it as they go, without a lock, so nothing is lost when one crashes or is killed.
//! Only the command and the unwinder of one build use it, so its layout is no part of any API.

use core::ffi::CStr;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU64};

/// The variable that leads to it. The value is [`Counts::token`] in 16 hexadecimal digits, then a path.
pub const VARIABLE: &CStr = c"UNDERPIN_STAT";

const RECORDS: usize = 1 << 18;
const TEXT: usize = 64 << 20;
/// How many records are tried before the table counts as full.
const PROBES: usize = 256;

/// All zeros at first.
#[repr(C)]
pub struct Counts {
    /// A random number. Once the command has ended, its path may lead to some other file.
    pub token: AtomicU64,
    /// Set if the program could not be started.
    pub is_unstarted: AtomicU64,
    pub throws: Total,
    pub backtraces: Total,
    /// How much could not be recorded for lack of room.
    pub lost: AtomicU64,
    text_used: AtomicU64,
    records: [Record; RECORDS],
    text: [AtomicU8; TEXT],
}

#[repr(C)]
pub struct Total {
    pub count: AtomicU64,
    pub nanoseconds: AtomicU64,
}

/// Something that is counted, in a hash table.
#[repr(C)]
struct Record {
    /// Its [`Id`], or zero.
    id: AtomicU64,
    count: AtomicU64,
    /// Where its kind and its contents are in the text, in the high half, and their length.
    place: AtomicU64,
}

/// A digest of a record's kind and contents, which is the same in every process.
pub type Id = u64;

/// What a record's contents are. Numbers have 64 bits.
pub mod kind {
    /// The path of a file that some process had mapped as code.
    pub const MODULE: u8 = 0;
    /// The mangled name of a thrown C++ type.
    pub const CXX_TYPE: u8 = 1;
    /// The eight bytes that name the language of any other exception.
    pub const CLASS: u8 = 2;
    /// The innermost frames of a throw. Each is the id of a module and a link-time address, or two
    /// zeros for code that is in no file.
    pub const STACK: u8 = 3;
    /// The id of a module or zero, and then a number from [`super::Reason`].
    pub const MISS: u8 = 4;
}

/// Why frames missed the fast path.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    NoTables,
    Uncached,
    Evicted,
    Evaluated,
    OpaqueRoutine,
    Asked,
}

impl Reason {
    /// In the order of their numbers.
    pub const ALL: [Self; 6] = [
        Self::NoTables,
        Self::Uncached,
        Self::Evicted,
        Self::Evaluated,
        Self::OpaqueRoutine,
        Self::Asked,
    ];
}

/// Every bit of the result depends on every bit of both arguments.
pub fn mix(state: u64, word: u64) -> u64 {
    let product = u128::from(state ^ word ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

impl Counts {
    /// Adds `count` to a record, which is made if need be.
    pub fn add(&self, kind: u8, contents: &[u8], count: u64) -> Id {
        let (words, rest) = contents.as_chunks();
        let words =
            words.iter().copied().map(u64::from_ne_bytes).chain(rest.iter().map(|&it| it.into()));
        let id = words.fold(mix(kind.into(), (contents.len() as u64) << 8), mix).max(1);
        for record in
            (0..PROBES).map(|step| &self.records[(id as usize).wrapping_add(step) % RECORDS])
        {
            let mut found = record.id.load(Relaxed);
            if found == 0 {
                let claimed = record.id.compare_exchange(0, id, Relaxed, Relaxed);
                found = claimed.map(|_| self.describe(record, kind, contents)).err().unwrap_or(id);
            }
            if found == id {
                record.count.fetch_add(count, Relaxed);
                return id;
            }
        }
        self.lost.fetch_add(count, Relaxed);
        id
    }

    fn describe(&self, record: &Record, kind: u8, contents: &[u8]) {
        let len = 1 + contents.len();
        let start = self.text_used.fetch_add(len as u64, Relaxed);
        if let Some(text) = self.text.get(start as usize..).and_then(|rest| rest.get(..len)) {
            text.iter()
                .zip([kind].iter().chain(contents))
                .for_each(|(to, &byte)| to.store(byte, Relaxed));
            record.place.store(start << 32 | len as u64, Release);
        }
    }

    /// Each record's id and count, and its kind followed by its contents. Those are missing if there
    /// was no room for them, or if their process was killed as it wrote them.
    pub fn records(&self) -> impl Iterator<Item = (Id, u64, impl Iterator<Item = u8>)> {
        self.records.iter().filter(|record| record.id.load(Relaxed) != 0).map(|record| {
            let place = record.place.load(Acquire);
            let text = self.text.iter().skip((place >> 32) as usize).take(place as u32 as usize);
            (
                record.id.load(Relaxed),
                record.count.load(Relaxed),
                text.map(|byte| byte.load(Relaxed)),
            )
        })
    }
}
