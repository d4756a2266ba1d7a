//! A list in a report that is made again as it is printed, so that only one item is in memory.

use std::io;

use serde::ser::{self, Serialize, SerializeSeq, Serializer};

use super::Cause;

type Make<'a, T> = Box<dyn Fn(usize) -> Result<T, Cause> + 'a>;

pub struct Listing<'a, T> {
    len: usize,
    make: Make<'a, T>,
}

impl<'a, T> Listing<'a, T> {
    /// An item for each of `sources`. The caller has checked that each can be made, so that a
    /// damaged file gives an error and not half a report.
    pub fn new<S: 'a>(sources: Vec<S>, make: impl Fn(&S) -> Result<T, Cause> + 'a) -> Self {
        Self { len: sources.len(), make: Box::new(move |index| make(&sources[index])) }
    }

    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    pub fn iter(&self) -> impl Iterator<Item = io::Result<T>> {
        (0..self.len).map(|index| (self.make)(index).map_err(|it| io::Error::other(it.to_string())))
    }
}

impl<'a, T: Clone + 'a> From<Vec<T>> for Listing<'a, T> {
    fn from(items: Vec<T>) -> Self {
        Self::new(items, |item| Ok(item.clone()))
    }
}

impl<T> Default for Listing<'_, T> {
    fn default() -> Self {
        Self { len: 0, make: Box::new(|_| Err("the listing is empty".into())) }
    }
}

impl<T: Serialize> Serialize for Listing<'_, T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(Some(self.len))?;
        for item in self.iter() {
            list.serialize_element(&item.map_err(ser::Error::custom)?)?;
        }
        list.end()
    }
}
