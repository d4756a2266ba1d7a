//! Freezes a railway with a loop in it, saves it, maps it read-only and rides it in place.

use std::error::Error;
use underpin_objforge::frozen::{self, Bytes, Freeze, Link, List, Mapping, Str, Writer};

trait Stop {
    fn describe(&self) -> String;
    fn next(&self) -> &Link<dyn Stop>;
}

#[derive(Freeze)]
#[repr(C)]
struct Station {
    name: Str,
    platforms: List<u16>,
    next: Link<dyn Stop>,
}

#[derive(Freeze)]
#[repr(C)]
struct Tunnel {
    metres: u32,
    next: Link<dyn Stop>,
}

impl Stop for Station {
    fn describe(&self) -> String {
        format!("{}, platforms {:?}", self.name, self.platforms)
    }

    fn next(&self) -> &Link<dyn Stop> {
        &self.next
    }
}

impl Stop for Tunnel {
    fn describe(&self) -> String {
        format!("a tunnel of {} m", self.metres)
    }

    fn next(&self) -> &Link<dyn Stop> {
        &self.next
    }
}

frozen::schema!(Railway { dyn Stop: Station, Tunnel });

fn build() -> Result<Bytes, frozen::Error> {
    let mut writer = Writer::<Railway>::new();
    let first = writer.reserve::<Station>();
    let tunnel = writer.add(Tunnel { metres: 900, next: first.link() });
    let station =
        Station {
            name: writer.str("Zürich"), platforms: writer.list([3, 4]), next: tunnel.link()
        };
    writer.fill(first, station);
    writer.finish(first)
}

fn main() -> Result<(), Box<dyn Error>> {
    let path = std::env::temp_dir().join(format!("railway-{}.seg", std::process::id()));
    frozen::save(&path, &build()?)?;
    // SAFETY: the file is this process's own, and is never written again.
    let mapping = unsafe { Mapping::open(&path) }?;
    std::fs::remove_file(&path)?;

    let mut stop = frozen::open::<dyn Stop>(&mapping)?;
    println!("{} bytes, mapped read-only", mapping.len());
    for _ in 0..3 {
        println!("{}", stop.describe());
        stop = stop.next();
    }
    if let Err(error) = frozen::open::<dyn Stop>(&mapping[..60]) {
        println!("cut short: {error}");
    }
    Ok(())
}
