//! Checks of `open`, `read`, `close`, `status` and `current_directory`.

use underpin_elf::{Header, Segments};

use super::{Kit, Outcome, Stop, from, require};
use crate::platform::{File, OsError, Platform};

/// One of the kit's two files, closed when this is dropped.
pub(super) struct Sample {
    platform: &'static dyn Platform,
    pub file: File,
}

impl Sample {
    pub fn open(kit: &Kit<'_>, which: usize) -> Outcome<Self> {
        let file = kit.platform.open(kit.files[which]).map_err(from("open"))?;
        Ok(Self { platform: kit.platform, file })
    }

    /// Reads until `buffer` is full or the file ends, and returns the part that it filled.
    pub fn read<'a>(&self, offset: u64, buffer: &'a mut [u8]) -> Outcome<&'a [u8]> {
        let mut filled = 0;
        while filled < buffer.len() {
            let (at, rest) = (offset + filled as u64, &mut buffer[filled..]);
            let count = self.platform.read(self.file, at, rest).map_err(from("read"))?;
            require(count <= rest.len(), "read returned more than the buffer holds")?;
            if count == 0 {
                break;
            }
            filled += count;
        }
        Ok(&buffer[..filled])
    }

    /// The length and a checksum of the contents, read `chunk` bytes at a time.
    fn digest(&self, chunk: usize) -> Outcome<(u64, u64)> {
        let (mut length, mut sum, mut buffer) = (0, 0_u64, [0; 1024]);
        loop {
            let bytes = self.read(length, &mut buffer[..chunk])?;
            length += bytes.len() as u64;
            sum =
                bytes.iter().fold(sum, |sum, &byte| sum.wrapping_mul(31).wrapping_add(byte.into()));
            if bytes.len() < chunk {
                return Ok((length, sum));
            }
            require(length < 256 << 20, "read never returns 0, or the file has over 256 MiB")?;
        }
    }

    pub fn length(&self) -> Outcome<u64> {
        Ok(self.digest(1024)?.0)
    }
}

impl Drop for Sample {
    fn drop(&mut self) {
        self.platform.close(self.file);
    }
}

pub(super) fn missing(kit: &Kit<'_>) -> Outcome {
    for path in [c"/underpin-has-no-such-file.so", c"/underpin-has-no-such-folder/libc.so"] {
        let outcome = kit.platform.open(path).map(|file| kit.platform.close(file));
        require(outcome == Err(OsError::NotFound), "open must return OsError::NotFound")?;
    }
    Ok(())
}

pub(super) fn offsets(kit: &Kit<'_>) -> Outcome {
    let sample = Sample::open(kit, 0)?;
    for (offset, expected) in [(3, b'F'), (0, 0x7f), (2, b'L'), (2, b'L'), (1, b'E')] {
        let is_right = sample.read(offset, &mut [0])? == [expected];
        require(is_right, "read ignores the offset, or the first file is not ELF")?;
    }
    let agree = sample.digest(1024)? == sample.digest(509)?;
    require(agree, "the contents depend on how much is read at a time")
}

pub(super) fn end(kit: &Kit<'_>) -> Outcome {
    let sample = Sample::open(kit, 0)?;
    let (length, mut buffer) = (sample.length()?, [0; 1024]);
    let start = sample.read(0, &mut buffer)?;
    let segments = Header::parse(start).ok().and_then(|header| {
        let table = header.program_headers().ok()?;
        Some(Segments::new(header.class, start.get(table.start as usize..table.end as usize)?))
    });
    let is_whole = segments.is_some_and(|segments| segments.check(length).is_ok());
    require(is_whole, "read returns 0 before the end, or the first file is not whole ELF")?;
    require(sample.read(length - 1, &mut buffer)?.len() == 1, "read goes past the end")?;
    // A damaged file can name any offset. An error is as good an answer to those as 0.
    for offset in [length + 1, 1 << 32, u64::MAX] {
        let count = kit.platform.read(sample.file, offset, &mut buffer).unwrap_or(0);
        require(count == 0, "read finds bytes at an offset beyond the end")?;
    }
    Ok(())
}

pub(super) fn two_at_once(kit: &Kit<'_>) -> Outcome {
    let alone = |which| Sample::open(kit, which)?.digest(1024);
    let expected = (alone(0)?, alone(1)?);
    require(expected.0 != expected.1, "the two paths give the same contents")?;
    let (first, second) = (Sample::open(kit, 0)?, Sample::open(kit, 1)?);
    let together = (first.digest(1024)?, second.digest(1024)?);
    require(together == expected, "opening a file changes what another one reads")
}

pub(super) fn closing(kit: &Kit<'_>) -> Outcome {
    Sample::open(kit, 0)?;
    let all_opened = (0..2000).all(|_| Sample::open(kit, 0).is_ok());
    require(all_opened, "open stopped working: implement close")
}

pub(super) fn status(kit: &Kit<'_>) -> Outcome {
    let samples = [Sample::open(kit, 0)?, Sample::open(kit, 0)?, Sample::open(kit, 1)?];
    let statuses = samples.each_ref().map(|sample| kit.platform.status(sample.file));
    let [Some(first), Some(again), Some(other)] = statuses else {
        return Err(Stop::Skipped("there is no status, so files are copied"));
    };
    require(first.size == samples[0].length()?, "the size is not what read finds")?;
    require(first.identity == again.identity, "one file, opened twice, has two identities")?;
    require(first.identity != other.identity, "two files have the same identity")
}

pub(super) fn current_directory(kit: &Kit<'_>) -> Outcome {
    let mut buffer = [0; 1024];
    let length = kit.platform.current_directory(&mut buffer);
    let length = length.ok_or(Stop::Skipped("there is no current_directory"))?;
    let is_path =
        buffer.get(..length).is_some_and(|path| path.starts_with(b"/") && !path.contains(&0));
    require(is_path, "it must start with a slash, and its length must not count a NUL")?;
    let cut_short = kit.platform.current_directory(&mut buffer[..length - 1]);
    require(cut_short.is_none(), "it must be None when the buffer is too small")
}
