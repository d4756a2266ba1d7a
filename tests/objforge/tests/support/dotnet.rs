//! Builds and runs the .NET fixture. It calls the C# compiler directly, so nothing is restored and
//! no network is needed.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use xtask::{Run, fixture_path, paths, tool};

use super::rust::{self, Panic};

/// The folder that holds `dotnet`, from `DOTNET_ROOT` or else `PATH`.
pub fn root() -> Option<PathBuf> {
    let named = env::var_os("DOTNET_ROOT").map(|root| Path::new(&root).join("dotnet"));
    let program = named.filter(|program| program.is_file()).or_else(|| tool::find("dotnet"))?;
    Some(fs::canonicalize(program).ok()?.parent()?.to_owned())
}

/// What to do when there is no such folder.
pub const MISSING: &str = ".NET's SDK is missing: install conda-forge's package dotnet-sdk, \
    and put dotnet on PATH or set DOTNET_ROOT";

fn dotnet() -> Run {
    let settings = [
        ("DOTNET_CLI_TELEMETRY_OPTOUT", "1"),
        ("DOTNET_EnableDiagnostics", "0"),
        ("DOTNET_LTTNG", "0"),
        ("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", "1"),
    ];
    let dotnet = Run::host(root().expect(MISSING).join("dotnet")).timeout(Duration::from_secs(300));
    settings.into_iter().fold(dotnet, |dotnet, (name, value)| dotnet.env(name, value))
}

fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(folder).expect(MISSING).map(|entry| entry.unwrap().path())
}

/// The subfolder with the highest version for a name, and its major version.
fn newest(folder: &Path) -> (u32, PathBuf) {
    let major = |path: &Path| path.file_name()?.to_str()?.split('.').next()?.parse().ok();
    entries(folder).filter_map(|path| Some((major(&path)?, path))).max().expect(MISSING)
}

/// Builds the fixture, and returns the command that runs it.
pub fn program() -> Run {
    let root = root().expect(MISSING);
    let folder = paths::output("objforge/dotnet");
    let _lock = paths::lock(&folder);
    let forged = rust::library(&fixture_path!("dotnet/forged.rs"), Panic::Abort, &["-O"]);
    paths::write(folder.join("libforged.so"), paths::read(forged));

    let (major, pack) = newest(&root.join("packs/Microsoft.NETCore.App.Ref"));
    let references = entries(&pack.join(format!("ref/net{major}.0")))
        .filter(|path| path.extension().is_some_and(|ending| ending == "dll"));
    let assembly = folder.join("forge.dll");
    dotnet()
        .arg(newest(&root.join("sdk")).1.join("Roslyn/bincore/csc.dll"))
        .args(["-nologo", "-unsafe", "-optimize", "-warnaserror"])
        .arg(format!("-out:{}", assembly.display()))
        .args(references.map(|path| format!("-reference:{}", path.display())))
        .args(["Forge.cs", "Program.cs"].map(|name| fixture_path!("dotnet").join(name)))
        .stdout();
    let framework = format!(r#"{{"name": "Microsoft.NETCore.App", "version": "{major}.0.0"}}"#);
    let configuration = format!(r#"{{"runtimeOptions": {{"framework": {framework}}}}}"#);
    paths::write(folder.join("forge.runtimeconfig.json"), configuration);
    dotnet().arg(assembly)
}
