//! The system calls. The `abi` crate says what each one means.

use crate::Kernel;
use crate::cpu::Thread;
use crate::devices::{log, power_off, print};
use crate::memory::USER;

impl Kernel {
    pub fn system_call(&mut self) {
        let registers = &self.threads.current().registers;
        let result = match (registers.rax, registers.arguments) {
            (abi::END_THREAD, _) => return self.threads.end_current(),
            (abi::JOIN, [thread, ..]) => match self.threads.try_join(thread) {
                Some(false) => return self.try_again_later(),
                joined => joined.map(|_| 0),
            },
            (number, arguments) => self.answer(number, arguments),
        };
        self.threads.current().registers.rax = result.unwrap_or(abi::FAILED);
    }

    /// Steps back over the `int` instruction, so that the thread repeats its call.
    fn try_again_later(&mut self) {
        self.threads.current().registers.rip -= 2;
        self.threads.switch();
    }

    /// The calls that return at once.
    fn answer(&mut self, number: usize, arguments: [usize; 4]) -> Option<usize> {
        match (number, arguments) {
            (abi::EXIT, [status, ..]) => {
                log!("exit status {}", status as u8);
                power_off()
            }
            (abi::PRINT, [text, length, ..]) => {
                print(self.memory.bytes(text, length)?);
                Some(length)
            }
            (abi::OPEN, [path, length, ..]) => self.archive.find(self.memory.bytes(path, length)?),
            (abi::READ, [file, offset, buffer, length]) => {
                let rest = self.archive.contents(file)?.get(offset..).unwrap_or_default();
                let count = length.min(rest.len());
                self.memory.bytes(buffer, count)?.copy_from_slice(&rest[..count]);
                Some(count)
            }
            (abi::ALLOCATE, [size, ..]) => self.memory.allocate(size),
            (abi::FREE, [start, size, ..]) => self.memory.free(start, size).map(|()| 0),
            (abi::SET_THREAD_POINTER, [pointer, ..]) if pointer < USER.end => {
                self.threads.current().thread_pointer = pointer;
                Some(0)
            }
            (abi::SPAWN, [function, argument, stack, pointer])
                if USER.contains(&function) && USER.contains(&stack) && pointer < USER.end =>
            {
                // A function starts with a return address on an aligned stack.
                let mut thread = Thread::new(function, (stack & !15) - 8);
                (thread.registers.arguments[0], thread.thread_pointer) = (argument, pointer);
                self.threads.add(thread)
            }
            _ => None,
        }
    }
}
