//! Tools that look into a process that runs on `ld-underpin.so`.

use crate::support::installed::system;
use crate::support::{answer, cases, directly, interpreter, naming, program, witnessed};
use xtask::{Fixture, Run};

fn debuggee() -> Fixture {
    program("debuggee.c").needs(answer("answer", 1).flag("-g").build())
}

fn debugged(command: &[&std::path::Path]) -> String {
    let commands = ["set breakpoint pending on", "break answer", "break touch_locals", "run"];
    let commands =
        commands.iter().chain(&["continue", "backtrace", "info sharedlibrary", "continue"]);
    let gdb = Run::host(system("gdb", "gdb")).args(["-nx", "-batch"]);
    let gdb = gdb.args(commands.flat_map(|command| ["-ex", command])).arg("--args").args(command);
    witnessed("ld-underpin.so", gdb.arg(cases::plugin().flag("-g").build()).outcome()).stdout
}

#[test]
fn gdb_stops_in_needed_and_opened_libraries() {
    let (named, plain) = (naming(interpreter(), debuggee()), debuggee().build());
    for output in [debugged(&[&named]), debugged(&[interpreter(), &plain])] {
        for line in
            ["Breakpoint 1, answer ()", "Thread 2 ", "#0  touch_locals ()", "exited normally"]
        {
            assert!(output.contains(line), "{line} in {output}");
        }
    }
}

#[test]
fn address_sanitizer_finds_a_use_after_free() {
    let text = "#include <stdlib.h>
        int main(int count, char **values) {
            char *volatile block = calloc(1, 1);
            if (count > 1) free(block);
            int value = *block;
            free(block);
            return value;
        }";
    let program = Fixture::program("freed").generated("freed.c", text).flag("-fsanitize=address");
    let run = directly().arg(program.build());
    assert_eq!(run.stdout(), "");
    assert!(run.arg("free").outcome().stderr.contains("heap-use-after-free"));
}
