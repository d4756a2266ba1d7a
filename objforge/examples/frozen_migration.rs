//! Moves a saved address book to a new schema: thaw it with the old types, convert it, and freeze
//! it with the new ones.

use std::collections::BTreeMap;
use std::error::Error;
use std::path::Path;
use underpin_objforge::frozen::{self, Bytes, Data};

/// The types that the last release saved. Their names are part of the schema; the module's is not.
mod old {
    #[derive(super::Data)]
    pub struct Book {
        pub people: Vec<Person>,
    }

    #[derive(super::Data)]
    pub struct Person {
        pub name: String,
        /// An address or a number. Empty if unknown.
        pub contact: String,
    }
}

#[derive(Data)]
struct Book {
    people: BTreeMap<String, Option<Contact>>,
}

#[derive(Data)]
enum Contact {
    Email(String),
    Phone { number: u64 },
}

impl From<old::Book> for Book {
    fn from(book: old::Book) -> Book {
        let convert = |old::Person { name, contact }| match contact.parse() {
            Ok(number) => (name, Some(Contact::Phone { number })),
            Err(_) => (name, (!contact.is_empty()).then_some(Contact::Email(contact))),
        };
        Book { people: book.people.into_iter().map(convert).collect() }
    }
}

/// Reads the file, and first replaces it if it has the old schema.
fn load(path: &Path) -> Result<Bytes, Box<dyn Error>> {
    let mut bytes = Bytes::read(path)?;
    if let Err(frozen::Error::Schema { .. }) = frozen::view::<Book>(&bytes) {
        let book = Book::from(frozen::thaw::<old::Book>(&bytes)?);
        bytes = frozen::freeze(&book)?;
        frozen::save(path, &bytes)?;
        println!("migrated {} people", book.people.len());
    }
    Ok(bytes)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::temp_dir().join(format!("book-{}.seg", std::process::id()));
    let people = [("Zoë", "zoe@example.org"), ("Ada", "5550100"), ("Max", "")]
        .map(|(name, contact)| old::Person { name: name.into(), contact: contact.into() });
    frozen::save(&path, &frozen::freeze(&old::Book { people: people.into() })?)?;

    // Only the first load migrates.
    for _ in 0..2 {
        let bytes = load(&path)?;
        let book: &FrozenBook = frozen::view::<Book>(&bytes)?;
        println!("{:?}", book.people);
        if let Some(FrozenContact::Email(address)) = book.people["Zoë"].as_ref() {
            println!("write to {address}");
        }
    }
    Ok(std::fs::remove_file(&path)?)
}
