//! Joins our module with the mTCP library in `MTCP_DIR`, if that is set, into one object.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

const SOURCES: [&str; 9] =
    ["flows", "host", "link", "memory", "segments", "sockets", "stack", "thread", "timers"];
const LIBRARY: &str = "mtcp/lib/libmtcp.a";
const HEADERS: [&str; 2] = ["mtcp/src/include/mtcp.h", "io_engine/include/ps.h"];

/// All that the object may call. None of it shows the host anything of a connection.
const IMPORTS: &str = "_GLOBAL_OFFSET_TABLE_ __errno_location __stack_chk_fail __tls_get_addr \
    _longjmp _setjmp abort calloc free getcontext makecontext malloc memcpy memmove memset \
    pthread_cond_destroy pthread_cond_init pthread_cond_signal pthread_mutex_destroy \
    pthread_mutex_init pthread_mutex_lock pthread_mutex_unlock pthread_self pthread_spin_destroy \
    pthread_spin_init pthread_spin_lock pthread_spin_unlock rand_r sem_destroy sem_init sem_post \
    sem_wait setcontext snprintf stderr strerror";

fn main() -> ExitCode {
    println!("cargo::rustc-check-cfg=cfg(mtcp)");
    println!("cargo::rerun-if-env-changed=MTCP_DIR");
    let Some(tree) = env::var_os("MTCP_DIR").filter(|tree| !tree.is_empty()) else {
        return ExitCode::SUCCESS;
    };
    let tree = Path::new(&tree);
    let Err(cause) = link(tree) else { return ExitCode::SUCCESS };
    eprintln!("MTCP_DIR is {}, but {cause}", tree.display());
    eprintln!(
        "Name a built mTCP tree as enclave/stack/mtcp/README.md describes it, or unset MTCP_DIR."
    );
    ExitCode::FAILURE
}

fn link(tree: &Path) -> Result<(), String> {
    if tree.is_relative() {
        return Err("that is not an absolute path.".into());
    }
    for file in HEADERS.into_iter().chain([LIBRARY]) {
        fs::metadata(tree.join(file)).map_err(|error| format!("it has no {file}: {error}."))?;
        println!("cargo::rerun-if-changed={}", tree.join(file).display());
    }
    println!("cargo::rerun-if-changed=c");
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo has set no OUT_DIR.")?);
    let (module, joined) = (out.join("module.o"), out.join("joined.o"));
    compile(tree, &module)?;

    let defined = symbols(&module, "--defined-only")?;
    let wrapped = defined.iter().filter_map(|name| name.strip_prefix("__wrap_"));
    run(Command::new("ld")
        .args(["-r", "-d", "-o"])
        .args([&joined, &module, &tree.join(LIBRARY)])
        .args(wrapped.map(|name| format!("--wrap={name}"))))?;
    check_imports(&joined)?;
    // The program must not see mTCP's names, some of which are as short as `ap`.
    run(Command::new("objcopy")
        .args(["--strip-debug", "--wildcard", "--keep-global-symbol=tunic_mtcp_*"])
        .arg(&joined))?;
    run(Command::new("cc").args(["-shared", "-o"]).args([&out.join("trial.so"), &joined]))
        .map_err(|error| format!("its library is not position-independent: {error}"))?;
    run(Command::new("ar").arg("crsD").args([&out.join("libjoined.a"), &joined]))?;

    println!("cargo::rustc-link-search=native={}", out.display());
    println!("cargo::rustc-link-lib=static=joined");
    println!("cargo::rustc-cfg=mtcp");
    Ok(())
}

fn compile(tree: &Path, module: &Path) -> Result<String, String> {
    let mut cc = Command::new("cc");
    cc.args(["-r", "-O2", "-fPIC", "-fstack-protector-strong", "-U_FORTIFY_SOURCE"]);
    cc.args(["-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror"]);
    // What mTCP's headers need.
    cc.args(["-fcommon", "-fgnu89-inline", "-fno-strict-aliasing", "-DDISABLE_DPDK"]);
    for header in HEADERS {
        cc.arg("-isystem").arg(tree.join(header).with_file_name(""));
    }
    run(cc.args(SOURCES.map(|name| format!("c/{name}.c"))).arg("-o").arg(module))
}

fn check_imports(object: &Path) -> Result<(), String> {
    let mut others = symbols(object, "--undefined-only")?;
    others.retain(|name| !IMPORTS.split(' ').any(|allowed| allowed == name));
    if others.is_empty() {
        return Ok(());
    }
    let others = Vec::from_iter(others).join(", ");
    Err(format!("its library needs what the enclave does not give it: {others}."))
}

fn symbols(object: &Path, which: &str) -> Result<BTreeSet<String>, String> {
    let names = run(Command::new("nm").args(["--format=just-symbols", which]).arg(object))?;
    Ok(names.lines().map(String::from).collect())
}

fn run(command: &mut Command) -> Result<String, String> {
    let program = command.get_program().to_string_lossy().into_owned();
    let output = command.output().map_err(|error| format!("{program} cannot run: {error}."))?;
    if !output.status.success() {
        return Err(format!("{program} fails:\n{}", String::from_utf8_lossy(&output.stderr)));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
