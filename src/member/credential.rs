//! A kubeconfig from a hub Secret. Whoever can write that Secret must not gain the controller's files or a shell.

use super::login;
use crate::workload::printable;
use kube::{
    Config,
    config::{ExecInteractiveMode, KubeConfigOptions, Kubeconfig},
};

/// Read as a stream, which has the library take UTF-16 and byte-order marks as it does in a file.
pub fn parse(mut text: &[u8]) -> Result<Kubeconfig, String> {
    // The parser's own message quotes the lines around the fault.
    let invalid = |error: serde_saphyr::Error| {
        let place = error.location().map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        format!("it is not a valid kubeconfig{}", place.unwrap_or_default())
    };
    serde_saphyr::read(&mut text).try_fold(Kubeconfig::default(), |all, next| {
        all.merge(next.map_err(invalid)?).map_err(|error| error.to_string())
    })
}

/// Errors never quote the text, which holds a credential.
pub async fn config(text: &[u8], allowed_commands: &[String]) -> Result<Config, String> {
    let mut kubeconfig = parse(text)?;
    let context = match (kubeconfig.current_context.as_deref(), kubeconfig.contexts.as_slice()) {
        (Some(current), _) if !current.is_empty() => current.to_owned(),
        (_, [only]) => only.name.clone(),
        _ => return Err("it needs a current-context, or exactly one context".into()),
    };
    let mut forbidden = Vec::new();
    for cluster in kubeconfig.clusters.iter().filter_map(|named| named.cluster.as_ref()) {
        forbidden.extend([
            ("certificate-authority", cluster.certificate_authority.is_some()),
            ("insecure-skip-tls-verify", cluster.insecure_skip_tls_verify == Some(true)),
            ("proxy-url", cluster.proxy_url.is_some()),
            ("a server without https", !cluster.server.as_ref().is_some_and(|server| server.starts_with("https://"))),
        ]);
    }
    for user in kubeconfig.auth_infos.iter_mut().filter_map(|named| named.auth_info.as_mut()) {
        if let Some(exec) = &mut user.exec {
            forbidden.extend(login::check(exec, allowed_commands).err().map(|problem| (problem, true)));
            // Otherwise the program would write to the controller's log.
            exec.interactive_mode = Some(ExecInteractiveMode::Never);
        }
        let impersonates =
            user.impersonate.is_some() || user.impersonate_groups.is_some() || user.impersonate_uid.is_some();
        forbidden.extend([
            ("auth-provider", user.auth_provider.is_some()),
            ("tokenFile", user.token_file.is_some()),
            ("client-certificate", user.client_certificate.is_some()),
            ("client-key", user.client_key.is_some()),
            ("username", user.username.is_some()),
            ("impersonation", impersonates || user.impersonate_user_extra.is_some()),
        ]);
    }
    if let Some((field, _)) = forbidden.iter().find(|(_, present)| *present) {
        return Err(format!(
            "it uses {field}, but may hold only a server, an inline CA and an inline token or key pair"
        ));
    }
    let options = KubeConfigOptions { context: Some(context), ..KubeConfigOptions::default() };
    Config::from_custom_kubeconfig(kubeconfig, &options).await.map_err(|error| printable(&error.to_string()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn kubeconfig(cluster: &str, user: &str) -> String {
        format!(
            "clusters: [{{name: c, cluster: {{server: 'https://127.0.0.1:1', {cluster}}}}}]\n\
             users: [{{name: u, user: {{{user}}}}}]\n\
             contexts: [{{name: x, context: {{cluster: c, user: u}}}}]\n"
        )
    }

    #[tokio::test]
    async fn it_cannot_run_a_program_or_read_a_file() {
        for (cluster, user, field) in [
            ("", "exec: {command: login}", "exec"),
            ("", "auth-provider: {name: gcp, config: {cmd-path: login}}", "auth-provider"),
            ("", "tokenFile: token", "tokenFile"),
            ("", "client-key: key", "client-key"),
            ("", "client-certificate: certificate", "client-certificate"),
            ("", "<<: {tokenFile: token}", "tokenFile"),
            ("", "exec: {command: other, env: [{name: PATH, value: bin}]}", "a variable"),
            ("", "token: t, as: admin", "impersonation"),
            ("certificate-authority: ca", "token: t", "certificate-authority"),
        ] {
            let problem = config(kubeconfig(cluster, user).as_bytes(), &["other".into()]).await.unwrap_err();
            assert!(problem.contains(field), "{problem}");
        }
        assert!(config(kubeconfig("", "exec: {command: login}").as_bytes(), &["login".into()]).await.is_ok());
    }

    #[tokio::test]
    async fn a_file_as_people_save_it_reads_like_a_clean_one() {
        let clean = kubeconfig("", "token: t");
        let windows = format!("\u{feff}# east\r\n---\r\n{}", clean.replace('\n', "\r\n"));
        let whole = |text| serde_json::to_vec(&parse(text).unwrap()).unwrap();
        for saved in [
            windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
            windows.into_bytes(),
            format!("---\n---\n# nothing\n---\n{}", clean.replace('\n', "\n---\n")).into_bytes(),
            clean.replace("name: c", "name: &east c").replace("cluster: c", "cluster: *east").into_bytes(),
            whole(clean.as_bytes()),
        ] {
            assert_eq!(serde_json::to_vec(&parse(&saved).unwrap()).unwrap(), whole(clean.as_bytes()));
            assert_eq!(config(&saved, &[]).await.unwrap().cluster_url, "https://127.0.0.1:1/");
        }
    }

    #[tokio::test]
    async fn a_syntax_error_does_not_quote_the_token() {
        let problem = config(kubeconfig("", "token: [hunter2").as_bytes(), &[]).await.unwrap_err();
        assert!(problem.contains("at line 2") && !problem.contains("hunter2"), "{problem}");
    }
}
