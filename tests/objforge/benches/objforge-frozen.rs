//! An expression tree of a million objects in a mapped file, beside rkyv. There the tree is an
//! enum, its fastest form, since it has no trait objects of its own.

use std::hint::black_box;

use rkyv::rancor::Failure;
use underpin_objforge::frozen::{self, Freeze, Id, Link, List, Mapping, Str, Writer};
use xtask::bench::{Table, looped};
use xtask::paths::Scratch;

mod support;
use support::{milliseconds, random};

#[derive(rkyv::Archive, rkyv::Serialize)]
#[rkyv(serialize_bounds(__S: rkyv::ser::Writer + rkyv::ser::Allocator, __S::Error: rkyv::rancor::Source))]
#[rkyv(bytecheck(bounds(__C: rkyv::validation::ArchiveContext, __C::Error: rkyv::rancor::Source)))]
enum Tree {
    Number(u32),
    Name(String),
    Product(#[rkyv(omit_bounds)] Box<Tree>, #[rkyv(omit_bounds)] Box<Tree>),
    Sum(#[rkyv(omit_bounds)] Vec<Tree>),
}

impl ArchivedTree {
    fn value(&self) -> u32 {
        match self {
            Self::Number(number) => number.to_native(),
            Self::Name(name) => name.len() as u32,
            Self::Product(left, right) => left.value().wrapping_mul(right.value()),
            Self::Sum(terms) => terms.iter().fold(0, |sum, term| sum.wrapping_add(term.value())),
        }
    }
}

/// The same walk twice: by plain calls through a table, and by [`Link::dispatch`].
trait Node {
    fn value(&self) -> u32;
    fn dispatched(&self) -> u32;
}

#[derive(Freeze)]
#[repr(C)]
struct Number(u32);

#[derive(Freeze)]
#[repr(C)]
struct Name(Str);

#[derive(Freeze)]
#[repr(C)]
struct Product(Link<dyn Node>, Link<dyn Node>);

#[derive(Freeze)]
#[repr(C)]
struct Sum(List<Link<dyn Node>>);

frozen::schema!(Nodes { dyn Node: Number, Name, Product, Sum });

macro_rules! node {
    ($class:ty, |$this:ident, $value:ident| $body:expr) => {
        impl Node for $class {
            fn value(&self) -> u32 {
                let ($this, $value) = (self, |link: &Link<dyn Node>| link.value());
                $body
            }

            fn dispatched(&self) -> u32 {
                let ($this, $value) =
                    (self, |link: &Link<dyn Node>| link.dispatch(Node::dispatched));
                $body
            }
        }
    };
}

node!(Number, |this, _value| this.0);
node!(Name, |this, _value| this.0.len() as u32);
node!(Product, |this, value| value(&this.0).wrapping_mul(value(&this.1)));
node!(Sum, |this, value| this.0.iter().fold(0, |sum, term| sum.wrapping_add(value(term))));

/// A seeded random tree of exactly `size` nodes.
fn tree(size: u32, seed: &mut u64) -> Tree {
    let random = random(seed);
    let count = (2 + random % 4).min(size - 1);
    let mut children = (0..count).map(|index| tree((size - 1 + index) / count, seed));
    match count {
        0 if random.is_multiple_of(4) => Tree::Name(format!("variable{}", random % 1000)),
        0 => Tree::Number(random | 1),
        2 => Tree::Product(children.next().unwrap().into(), children.next().unwrap().into()),
        _ => Tree::Sum(children.collect()),
    }
}

fn freeze(tree: &Tree, writer: &mut Writer<Nodes>) -> Link<dyn Node> {
    match tree {
        Tree::Number(number) => writer.add(Number(*number)).link(),
        Tree::Name(name) => {
            let name = writer.str(name);
            writer.add(Name(name)).link()
        }
        Tree::Product(left, right) => {
            let product = Product(freeze(left, writer), freeze(right, writer));
            writer.add(product).link()
        }
        Tree::Sum(terms) => freeze_sum(terms, writer).link(),
    }
}

fn freeze_sum(terms: &[Tree], writer: &mut Writer<Nodes>) -> Id<Sum> {
    let terms: Vec<_> = terms.iter().map(|term| freeze(term, writer)).collect();
    let terms = writer.list(terms);
    writer.add(Sum(terms))
}

/// Our file and rkyv's, of the same `size` objects.
fn files(size: u32) -> [Mapping; 2] {
    let terms = vec![tree(size - 1, &mut 6)];
    let mut writer = Writer::new();
    let root = freeze_sum(&terms, &mut writer);
    let ours = writer.finish(root).unwrap();
    let theirs = rkyv::to_bytes::<Failure>(&Tree::Sum(terms)).unwrap();
    let scratch = Scratch::new("segments");
    [&*ours, &*theirs].map(|bytes| {
        frozen::save(scratch.join("tree"), bytes).unwrap();
        // SAFETY: only `save` touches the file.
        unsafe { Mapping::open(scratch.join("tree")) }.unwrap()
    })
}

fn main() {
    let ([ours, theirs], [small, _]) = (files(1_000_000), files(10));
    let open = || frozen::open::<dyn Node>(black_box(&ours)).unwrap();
    let access = || rkyv::access::<ArchivedTree, Failure>(black_box(&theirs)).unwrap();
    let (root, archived) = (open(), access());
    assert_eq!([root.value(), root.dispatched()], [archived.value(); 2]);

    let title =
        format!("A million frozen objects in {} bytes (rkyv: {})", ours.len(), theirs.len());
    let table = Table::new(&title, "ms", &["rkyv"]);
    table.row("validated open", milliseconds(open), vec![Some(milliseconds(access))]);
    let walk = || vec![Some(milliseconds(|| black_box(archived).value()))];
    table.row("walk by dispatch", milliseconds(|| black_box(root).dispatched()), walk());
    table.row("walk by plain calls", milliseconds(|| black_box(root).value()), walk());

    let [large, small] = [&ours, &small].map(|bytes| {
        looped(100_000, move || {
            // SAFETY: the writer made these bytes.
            black_box(unsafe { frozen::open_unchecked::<dyn Node>(black_box(bytes)) }.unwrap());
        })
    });
    let table = Table::new("Unchecked open", "ns", &["Ten objects"]);
    table.row("a million objects", large, vec![Some(small)]);
}
