//! An enclave image: the program and, where it was built with Gramine, all that runs it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use tunic_attest::Measurement;
use tunic_attest::crypto::sha256;
use tunic_common::files;
use tunic_protocol::{PlatformKind, layout};
use tunic_torrc::PROGRAM;
use tunic_web_settings::tls;

use crate::doctor::sgx::DEVICE;
use crate::process::output_of;
use crate::simulated_measurement;

/// What a node's folder calls its image. The manifest has this name in it.
pub const IN_NODE: &str = "image";

/// The program of secureTCP's enclave in an image, and its manifest without the extension.
const STACK: &str = "stack/tunic-stack";
const STACK_STEM: &str = "stack/stack";

/// The extension of an image that is being copied or removed.
const PARTIAL: &str = "partial";

/// Where a SIGSTRUCT holds ENCLAVEHASH.
const MRENCLAVE_IN_SIGSTRUCT: std::ops::Range<usize> = 960..992;

/// The folder that holds `bin/tunic`.
pub fn prefix() -> Result<PathBuf> {
    let program = std::env::current_exe()?;
    Ok(program.ancestors().nth(2).context("cannot tell where tunic is installed")?.into())
}

/// A program that has an image.
#[derive(Clone, Copy)]
struct Program {
    /// As policies name it.
    name: &'static str,
    /// Its image, beside `bin`.
    folder: &'static str,
    /// In its image.
    executable: &'static str,
}

const TOR: Program = Program { name: PROGRAM, folder: "image", executable: "bin/tor" };
const PROGRAMS: [Program; 3] = [
    TOR,
    Program { name: tls::PROGRAM, folder: "image-web", executable: tunic_web_settings::EXECUTABLE },
    Program {
        name: tunic_tls_settings::PROGRAM,
        folder: "image-tls",
        executable: tunic_tls_settings::EXECUTABLE,
    },
];

/// The stand-in for SGX. A build has it, and no package does.
fn emulator() -> Result<PathBuf> {
    Ok(prefix()?.join("bin/tunic-emulator"))
}

#[derive(Clone, Debug)]
pub struct Image(PathBuf);

impl Image {
    /// The image in `folder`, or else tor's that came with this command.
    pub fn find(folder: Option<&Path>) -> Result<Self> {
        let folder =
            folder.map_or_else(|| prefix().map(|p| p.join(TOR.folder)), |f| Ok(f.into()))?;
        let image = Self(std::path::absolute(folder)?);
        ensure!(
            image.program().is_file(),
            "there is no enclave image in {}; `make build` makes one",
            image.0.display()
        );
        Ok(image)
    }

    /// As [`Self::find`], for the program that policies call `name`.
    pub fn find_for(name: &str, folder: Option<&Path>) -> Result<Self> {
        let program = PROGRAMS.into_iter().find(|it| it.name == name);
        let own = prefix()?.join(program.with_context(|| format!("{name} is no program"))?.folder);
        let image = Self::find(Some(folder.unwrap_or(&own)))?;
        let (folder, found) = (image.0.display(), image.name());
        ensure!(found == name, "{folder} is the {found} image, and this needs the {name} image");
        Ok(image)
    }

    /// The program whose executable it holds.
    fn kind(&self) -> Program {
        PROGRAMS.into_iter().find(|it| self.0.join(it.executable).exists()).unwrap_or(TOR)
    }

    /// What policies call its program. The manifest and the signature have this name too.
    pub fn name(&self) -> &'static str {
        self.kind().name
    }

    fn file(&self, extension: &str) -> PathBuf {
        self.0.join(self.name()).with_extension(extension)
    }

    fn sigstruct(&self, platform: PlatformKind) -> PathBuf {
        self.0.join(stem(self.name(), platform)).with_extension("sig")
    }

    fn has_stack(&self) -> bool {
        self.0.join(STACK).exists()
    }

    /// The manifests of its enclaves under Gramine, as a node's folder has them.
    pub fn manifests(&self, platform: PlatformKind) -> impl Iterator<Item = PathBuf> {
        let extension = if platform.is_signed() { "manifest.sgx" } else { "manifest" };
        let names = [self.name()].into_iter().chain(self.has_stack().then_some(STACK_STEM));
        names.map(move |it| Path::new(IN_NODE).join(stem(it, platform)).with_extension(extension))
    }

    pub fn program(&self) -> PathBuf {
        self.0.join(self.kind().executable)
    }

    pub fn folder(&self) -> &Path {
        &self.0
    }

    pub fn has_gramine(&self) -> bool {
        self.file("manifest").is_file()
    }

    /// The program that builds the enclave on SGX. It runs on the host's libraries.
    pub fn sgx_loader(&self) -> PathBuf {
        self.0.join("gramine/sgx/loader")
    }

    pub fn is_signed(&self, platform: PlatformKind) -> bool {
        self.sigstruct(platform).is_file()
    }

    /// The best platform that this image and this host have.
    pub fn best_platform(&self) -> PlatformKind {
        let mut platforms = [PlatformKind::Sgx, PlatformKind::Direct].into_iter();
        platforms.find(|&platform| self.require(platform).is_ok()).unwrap_or(PlatformKind::Native)
    }

    /// Fails, with the fix, unless the image can run on `platform` here.
    pub fn require(&self, platform: PlatformKind) -> Result<()> {
        match platform {
            PlatformKind::Native => {}
            PlatformKind::Sgx if !Path::new(DEVICE).exists() => bail!(
                "this host has no SGX ({DEVICE} is missing); `tunic doctor` says why. To simulate \
                 an enclave, which protects nothing, ask for --platform direct or --platform native"
            ),
            _ if !self.has_gramine() => bail!(
                "the {platform} platform needs an image built with Gramine: run `make \
                 install-gramine build`"
            ),
            PlatformKind::Sgx => {
                ensure!(
                    self.is_signed(platform),
                    "the image is not signed: `make sign sign-web sign-tls`"
                )
            }
            PlatformKind::Emulated => ensure!(
                emulator()?.is_file() && self.is_signed(platform),
                "the emulated platform is in no package, and needs `make emulator` in Tunic's source"
            ),
            PlatformKind::Direct => {}
        }
        Ok(())
    }

    /// What the image's evidence says on `platform`. For SGX, that is MRENCLAVE.
    pub fn measurement(&self, platform: PlatformKind) -> Result<Measurement> {
        ensure!(
            platform == PlatformKind::Native || self.has_gramine(),
            "this image was built without Gramine, so it has no {platform} measurement: run \
             `make install-gramine build`"
        );
        if !platform.is_signed() {
            let Program { name, executable, .. } = self.kind();
            return simulated_measurement::of(&self.0, name, executable, platform);
        }
        let Ok(sigstruct) = fs::read(self.sigstruct(platform)) else {
            let scratch = tempfile::tempdir()?;
            let copy = self.copy_to(&scratch.path().join(IN_NODE))?;
            copy.sign(platform, false)?;
            return copy.measurement(platform);
        };
        let hash = sigstruct.get(MRENCLAVE_IN_SIGSTRUCT).context("the signature is cut short")?;
        Ok(Measurement(hash.try_into()?))
    }

    /// Makes a copy that later builds cannot change. It appears whole or not at all, even to a power
    /// cut.
    pub fn copy_to(&self, folder: &Path) -> Result<Self> {
        let partial = folder.with_extension(PARTIAL);
        fs::remove_dir_all(&partial).ok();
        copy_tree(&self.0, &partial)
            .and_then(|()| fs::rename(&partial, folder))
            .and_then(|()| folder.parent().map_or(Ok(()), files::sync_folder))
            .with_context(|| format!("cannot copy the image to {}", folder.display()))?;
        Self::find(Some(folder))
    }

    /// Removes the image, whole or not at all.
    pub fn remove(self) -> Result<()> {
        let partial = self.0.with_extension(PARTIAL);
        fs::remove_dir_all(&partial).ok();
        fs::rename(&self.0, &partial)
            .and_then(|()| fs::remove_dir_all(&partial))
            .with_context(|| format!("cannot remove the image {}", self.0.display()))
    }

    /// Replaces the program, and brings the manifest for `platform` in line with it. Only a
    /// signed one needs Gramine's tools for that.
    pub fn replace_program(&self, program: &[u8], platform: PlatformKind) -> Result<()> {
        let hash = |bytes: &[u8]| hex::encode(sha256(&[bytes]));
        let old = hash(&fs::read(self.program())?);
        fs::write(self.program(), program)?;
        match platform {
            PlatformKind::Native => Ok(()),
            PlatformKind::Direct => {
                let manifest = self.file("manifest");
                let text = fs::read_to_string(&manifest)?;
                Ok(fs::write(&manifest, text.replace(&old, &hash(program)))?)
            }
            PlatformKind::Sgx | PlatformKind::Emulated => self.sign(platform, false),
        }
    }

    /// Signs the image for `platform` with a throwaway key.
    pub fn sign(&self, platform: PlatformKind, debug: bool) -> Result<()> {
        let mut sign = Command::new(self.0.join("sign"));
        sign.args((platform == PlatformKind::Emulated).then_some("emulated"));
        output_of(sign.args(debug.then_some("--debug"))).map(drop)
    }

    /// The command that starts the enclave, to be run in a node's folder. It uses the image's own
    /// Gramine, so that no upgrade of the host changes the measurement. An emulated machine has
    /// its aesmd at the socket `aesmd`.
    pub fn command(&self, platform: PlatformKind, aesmd: &str) -> Result<Command> {
        if platform == PlatformKind::Native {
            let mut command = Command::new(self.program());
            command.env_clear().args(["--enclave", "native"]);
            if self.name() == tls::PROGRAM {
                // Relative, as the loader would split the node's own path at a space.
                command.env("LD_PRELOAD", format!("{IN_NODE}/lib/libtunic_web.so"));
            }
            return Ok(command);
        }
        self.under_gramine(self.name(), platform, Some(aesmd))
    }

    /// As [`Self::command`], for the enclave of secureTCP's stack if the image has one.
    pub fn stack_command(&self, platform: PlatformKind) -> Result<Option<Command>> {
        if !self.has_stack() {
            return Ok(None);
        }
        if platform != PlatformKind::Native {
            return self.under_gramine(STACK_STEM, platform, None).map(Some);
        }
        let mut command = Command::new(self.0.join(STACK));
        command.env_clear().args(["--enclave", "native"]);
        Ok(Some(command))
    }

    fn under_gramine(
        &self,
        name: &str,
        platform: PlatformKind,
        aesmd: Option<&str>,
    ) -> Result<Command> {
        let runtime =
            self.0.join(if platform.is_signed() { "gramine/sgx" } else { "gramine/direct" });
        let is_emulated = platform == PlatformKind::Emulated;
        let mut command =
            Command::new(if is_emulated { emulator()? } else { runtime.join("loader") });
        command.env_clear();
        if is_emulated {
            let is_its_own = |name: &OsStr| name.as_bytes().starts_with(b"TUNIC_EMULATOR_");
            command.envs(std::env::vars_os().filter(|(name, _)| is_its_own(name)));
            command.args(["--cpu", layout::SIMULATED_CPU]);
            command.args(aesmd.into_iter().flat_map(|socket| ["--aesmd", socket]));
            command.arg(runtime.join("loader"));
        }
        command.arg(runtime.join("libpal.so")).arg("init");
        command.arg(Path::new(IN_NODE).join(stem(name, platform)));
        Ok(command)
    }
}

/// The path in an image of the manifest `name` for `platform`, without its extension.
fn stem(name: &str, platform: PlatformKind) -> PathBuf {
    Path::new(if platform == PlatformKind::Emulated { "emulated" } else { "" }).join(name)
}

fn copy_tree(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_tree(&entry.path(), &target)?;
        } else {
            fs::copy(entry.path(), &target)?;
            fs::File::open(&target)?.sync_all()?;
        }
    }
    files::sync_folder(to)
}
