//! `underpin tls`, against the compiler's flags and the addresses that a program really gets.

use crate::support::{bare_library, items, json, underpin};
use serde_json::{Value, json};
use xtask::{Fixture, Run, fixture_path};

#[test]
fn access_model_is_the_one_that_the_compiler_was_told() {
    for class in ["-m64", "-m32"] {
        for (flag, model) in [
            ("-ftls-model=global-dynamic", "general-dynamic"),
            ("-DLINKAGE=static", "local-dynamic"),
            ("-mtls-dialect=gnu2", "TLSDESC"),
            ("-ftls-model=initial-exec", "initial-exec"),
        ] {
            let file = bare_library("thread_locals.c", &[class, flag, "-s"]).build();
            let module = &json("tls", &file, &[])["modules"][0];
            assert_eq!((&module["models"], &module["align"]), (&json!([model]), &json!(64)));
            let text = underpin(&["tls"]).arg(&file).stdout();
            let warned = text.contains(&format!("needs {} bytes of static TLS", module["size"]));
            assert_eq!(warned, model == "initial-exec", "{text}");
        }
    }
}

#[test]
fn layout_is_where_the_variables_really_are() {
    let library = bare_library("thread_locals.c", &[]).build();
    let program = Fixture::program("offsets").source(fixture_path!("tls_offsets.c"));
    let program = program.needs(&library).build();
    let report = json("tls", &program, &[]);
    let modules = items(&report["modules"]);
    let names: Vec<_> = modules[1..].iter().map(|module| &module["name"]).collect();
    assert_eq!(names, ["libfixture.so", "libc.so.6"]);
    assert_eq!(modules[0]["models"], json!(["local-exec"]));
    assert_eq!(report["warnings"], json!([]));

    let in_library = json("tls", &library, &[]);
    let buffer = items(&in_library["variables"]).iter().find(|v| v["name"] == "buffer").unwrap();
    let offset = |value: &Value| value["offset"].as_i64().unwrap();
    let predicted = format!("{} {}\n", offset(&modules[0]), offset(&modules[1]) + offset(buffer));
    assert_eq!(Run::new(&program).stdout(), predicted);

    let text = underpin(&["tls"]).arg(&program).stdout();
    let drawn =
        ["thread control block", "<- thread pointer", "offsets, 20 bytes", "│ libfixture.so"];
    assert!(drawn.map(|part| text.find(part).expect(part)).is_sorted(), "{text}");
}
