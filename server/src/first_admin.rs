//! Creates the first admin at start-up, for deployments that cannot run a command first. Once the
//! broker has a user, the configured password is ignored.

use std::io::Read;

use tidelog_broker::access::AccessControl;
use tidelog_config::{AuthSettings, password_in};
use tidelog_protocol::{ErrorKind, Result};

/// More than any password takes.
const MAX_FILE_BYTES: u64 = 8 << 10;

pub fn password(settings: &AuthSettings) -> Result<Option<String>> {
    let invalid = |why: &str| ErrorKind::InvalidSetting.because(why);
    match (&settings.admin_password, &settings.admin_password_file) {
        (Some(_), Some(_)) => Err(invalid(
            "both TIDELOG_AUTH_ADMIN_PASSWORD and auth.admin_password_file are set; keep one",
        )),
        (given, None) => Ok(given.as_ref().map(|it| it.0.clone())),
        (None, Some(path)) => {
            let mut bytes = Vec::new();
            let read = std::fs::File::open(path)
                .and_then(|it| it.take(MAX_FILE_BYTES).read_to_end(&mut bytes));
            let password =
                read.map_err(|cause| cause.to_string()).and_then(|_| password_in(&bytes));
            password.map(Some).map_err(|why| {
                invalid(&format!("cannot use auth.admin_password_file {path:?}: {why}"))
            })
        }
    }
}

pub async fn create(access_control: &AccessControl) -> Result<()> {
    let settings = &access_control.settings().auth;
    if !access_control.is_open() {
        if settings.admin_password.is_some() || settings.admin_password_file.is_some() {
            tracing::info!(
                "the first admin's password is not used, since there are users; `tidelog user passwd --data-dir` resets one"
            );
        }
        return Ok(());
    }
    let Some(password) = password(settings)? else { return Ok(()) };
    if password.trim() != password {
        tracing::warn!(
            "the first admin's password begins or ends with a space, which is part of it"
        );
    }
    let user = &settings.admin;
    access_control.create_first_admin(user, &password).await?;
    tracing::info!(user, "made the first admin");
    Ok(())
}
