//! A schema with every kind of field, for the tests of frozen segments and their fuzzer.
//!
//! Version 1's bytes were written from these types, so they must never change.

use std::collections::HashSet;

use underpin_objforge::frozen::{self, Bytes, Freeze, Link, List, Str, Writer};

pub trait Animal {
    fn describe(&self) -> String;
    fn friends(&self) -> Vec<&Link<dyn Animal>>;
}

#[derive(Clone, Copy, Debug, Freeze)]
#[repr(i16)]
pub enum Diet {
    Grass = -2,
    Fish = 7,
}

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Meal(pub u8, pub Diet, pub List<u16>);

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Keeper {
    pub name: Str,
    pub badge: u128,
}

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Otter {
    pub awake: bool,
    pub weight: f64,
    pub initial: char,
    pub keeper: Link<Keeper>,
    pub mate: Option<Link<dyn Animal>>,
}

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Herd {
    pub names: [Str; 2],
    pub meals: List<Meal>,
    pub members: List<Link<dyn Animal>>,
}

#[derive(Debug, Freeze)]
#[repr(C)]
pub struct Ghost;

frozen::schema!(pub Zoo {
    dyn Animal: Otter, Herd, Ghost;
    Keeper;
});

impl Animal for Otter {
    fn describe(&self) -> String {
        let Keeper { name, badge } = &*self.keeper;
        format!("otter {} {} {}, kept by {name} {badge}", self.initial, self.weight, self.awake)
    }

    fn friends(&self) -> Vec<&Link<dyn Animal>> {
        self.mate.iter().collect()
    }
}

impl Animal for Herd {
    fn describe(&self) -> String {
        format!("herd {:?} {:?}", self.names, self.meals)
    }

    fn friends(&self) -> Vec<&Link<dyn Animal>> {
        self.members.iter().collect()
    }
}

impl Animal for Ghost {
    fn describe(&self) -> String {
        "ghost".into()
    }

    fn friends(&self) -> Vec<&Link<dyn Animal>> {
        Vec::new()
    }
}

/// A herd that is its own member, with two otters who share a keeper.
pub fn sample() -> Bytes {
    let mut writer = Writer::<Zoo>::new();
    let herd = writer.reserve::<Herd>();
    let name = writer.str("Zoë");
    let keeper = writer.add(Keeper { name, badge: 1 << 100 });
    let otter =
        |initial, mate| Otter { awake: true, weight: 7.5, initial, keeper: keeper.link(), mate };
    let first = writer.add(otter('é', None));
    let second = writer.add(otter('b', Some(first.link())));
    let ghost = writer.add(Ghost);
    let meals =
        [Meal(1, Diet::Fish, writer.list([6, 12, 18])), Meal(2, Diet::Grass, writer.list([]))];
    let value = Herd {
        names: [writer.str("river"), writer.str("")],
        meals: writer.list(meals),
        members: writer.list([second.link(), herd.link(), ghost.link(), first.link()]),
    };
    writer.fill(herd, value);
    writer.finish(herd).unwrap()
}

/// Opens a segment and reads every field of every animal that can be reached, once.
pub fn tour(bytes: &[u8]) -> Result<Vec<String>, frozen::Error> {
    let mut waiting = vec![frozen::open::<dyn Animal>(bytes)?];
    let (mut seen, mut lines) = (HashSet::new(), Vec::new());
    while let Some(animal) = waiting.pop() {
        let at = Link::address(animal) - bytes.as_ptr().addr();
        assert!(at <= bytes.len());
        if seen.insert(at) {
            let line = animal.describe();
            assert!(str::from_utf8(line.as_bytes()).is_ok());
            lines.push(line);
            waiting.extend(animal.friends());
        }
    }
    Ok(lines)
}
