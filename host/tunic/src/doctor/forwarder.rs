//! Whether the instances on secureTCP can reach their forwarder.

use std::fs;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::Result;

use super::finding::Finding;
use super::users::User;
use crate::node::tunnel::Settings;

/// `None` on a host where no folder in `instances` has a tunnel.
pub fn check(instances: &Path, users: &[User]) -> Result<Option<Finding>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(instances).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let socket = match Settings::read(&entry.path()) {
            Ok(Some(settings)) => entry.path().join(settings.socket),
            Err(error) if error.is::<crate::Refused>() => {
                return Ok(Some(Finding::failed(error, "Mend that file.")));
            }
            // Only root and the instance may read its settings.
            Ok(None) | Err(_) => continue,
        };
        let own = users.iter().find(|user| user.name == format!("_tunic-{name}"));
        let connect = || UnixStream::connect(&socket);
        let as_own = own.map(|user| user.attempt(connect)).transpose()?.flatten();
        if let Err(error) = as_own.unwrap_or_else(|| connect().map(drop)) {
            return Ok(Some(Finding::failed(
                format!("{name} cannot reach its forwarder at {}: {error}", socket.display()),
                "Start tunic-forwarder, and put the instance's user in its socket's group.",
            )));
        }
        names.push(name);
    }
    names.sort();
    Ok((!names.is_empty()).then(|| Finding::ok(format!("it listens for {}", names.join(", ")))))
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixListener;

    use super::*;
    use crate::doctor::finding::State;

    #[test]
    fn a_tunnel_needs_sound_settings_and_a_forwarder() {
        let instances = tempfile::tempdir().unwrap();
        let folder = instances.path().join("first");
        fs::create_dir(&folder).unwrap();
        let state = || check(instances.path(), &[]).unwrap().map(|finding| finding.state);
        assert_eq!(state(), None);

        let settings = format!(
            "addresses = ['198.51.100.2']\nforwarder = {{ socket = 'socket', port = 1 }}\n\
             gateway = {{ public_key = '{}=', endpoint = '192.0.2.1:1' }}",
            "A".repeat(43)
        );
        fs::write(folder.join("tunnel.toml"), &settings).unwrap();
        assert_eq!(state(), Some(State::Failed));
        let _forwarder = UnixListener::bind(folder.join("socket")).unwrap();
        assert_eq!(state(), Some(State::Ok));
        fs::write(folder.join("tunnel.toml"), settings + "\nmtu = 1").unwrap();
        assert_eq!(state(), Some(State::Failed));
    }
}
