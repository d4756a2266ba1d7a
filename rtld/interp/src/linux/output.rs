//! Messages, and the end of the process.

use core::fmt::{self, Write};

use super::call::{self, call};

/// A file descriptor to print to.
#[derive(Clone, Copy)]
pub enum Stream {
    Output = 1,
    Error = 2,
}

/// Collects a line, so that the lines of two threads do not mix. It needs no heap.
struct Line {
    stream: Stream,
    bytes: [u8; 1024],
    length: usize,
}

impl Line {
    fn flush(&mut self) {
        write_all(self.stream as usize, &self.bytes[..core::mem::take(&mut self.length)]);
    }
}

/// Writes to a file descriptor, until that fails.
pub fn write_all(file: usize, mut bytes: &[u8]) {
    while !bytes.is_empty() {
        // SAFETY: the kernel only reads the bytes.
        match unsafe { call(call::WRITE, [file, bytes.as_ptr() as usize, bytes.len()]) } {
            Ok(written @ 1..) => bytes = &bytes[written..],
            _ => break,
        }
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for &byte in text.as_bytes() {
            if self.length == self.bytes.len() {
                self.flush();
            }
            self.bytes[self.length] = byte;
            self.length += 1;
        }
        Ok(())
    }
}

/// Prints a line. There is nobody to tell if that fails.
#[cold]
pub fn print(stream: Stream, message: fmt::Arguments<'_>) {
    let mut line = Line { stream, bytes: [0; _], length: 0 };
    let _ = writeln!(line, "{message}");
    line.flush();
}

pub fn exit(status: u8) -> ! {
    loop {
        // SAFETY: it takes no pointer.
        let _ = unsafe { call(call::EXIT_GROUP, [status.into()]) };
    }
}

/// Ends the process with the status by which shells know that a program could not be run, unless
/// glibc's loader can still have it back.
#[cold]
pub fn fail(message: fmt::Arguments<'_>) -> ! {
    crate::handover::decline(message);
    print(Stream::Error, message);
    exit(127)
}
