//! Which `exec` logins a member's Secret may ask for. Its writer must not turn a listed program into another.

use kube::config::ExecConfig;

/// These only choose among what the controller's own files offer. `PATH` or `LD_PRELOAD` would choose the program.
const HARMLESS: [&str; 4] = ["AWS_PROFILE", "AWS_REGION", "AWS_DEFAULT_REGION", "AWS_STS_REGIONAL_ENDPOINTS"];

/// Each listing is a program, or `[NAME=VALUE]... PROGRAM [ARGUMENT]...`, where `*` stands for one plain value.
/// The error quotes nothing of the login, which may hold a credential.
pub fn check(exec: &ExecConfig, listings: &[String]) -> Result<(), &'static str> {
    let mut problem = "exec (see `lifeboat run --allow-exec`)";
    for listing in listings {
        let words: Vec<_> = listing.split_whitespace().collect();
        let variables: Vec<_> = words.iter().map_while(|word| word.split_once('=')).collect();
        let (variables, arguments) = match (exec.command.as_deref(), words[variables.len()..].split_first()) {
            (Some(command), _) if command == listing => (Vec::new(), None),
            (Some(command), Some((program, arguments))) if command == *program => (variables, Some(arguments)),
            _ => continue,
        };
        let given = exec.args.as_deref().unwrap_or_default();
        let fit = |listed: &[&str]| listed.len() == given.len() && listed.iter().zip(given).all(|(a, b)| fits(a, b));
        let may_set = |name: &str, value: &str| match variables.iter().find(|(listed, _)| *listed == name) {
            Some((_, pattern)) => fits(pattern, value),
            None => HARMLESS.contains(&name) && is_plain(value),
        };
        let mut environment = exec.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value")));
        if !arguments.is_none_or(fit) {
            problem = "exec with other arguments than `lifeboat run --allow-exec` lists";
        } else if !environment.all(|(name, value)| may_set(name, value)) {
            problem = "exec with a variable that `lifeboat run --allow-exec` does not list";
        } else {
            return Ok(());
        }
    }
    Err(problem)
}

fn fits(pattern: &str, value: &str) -> bool {
    if pattern == "*" { is_plain(value) } else { pattern == value }
}

/// A name or an ARN, and no flag, absolute path or URL: the AWS CLI reads a file for any value like `file://x`.
fn is_plain(value: &str) -> bool {
    value.starts_with(|c: char| c.is_ascii_alphanumeric())
        && value.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/@".contains(c))
        && !value.contains("..")
        && !value.contains(":/")
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn allows(listing: &str, variable: Option<(&str, &str)>, line: &str) -> bool {
        let words: Vec<_> = line.split(' ').collect();
        let env: Vec<_> = variable.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
        let exec = serde_json::from_value(json!({"command": words[0], "args": words[1..], "env": env})).unwrap();
        check(&exec, &["other".into(), listing.into()]).is_ok()
    }

    #[test]
    fn listed_arguments_are_the_only_ones() {
        let listing = "aws eks get-token --cluster-name *";
        assert!(allows(listing, None, "aws eks get-token --cluster-name prod"));
        assert!(allows("aws", None, "aws eks get-token --cluster-name prod"));
        for line in [
            "aws s3 ls",
            "./aws eks get-token --cluster-name prod",
            "aws eks get-token --cluster-name",
            "aws eks get-token --cluster-name prod --debug",
            "aws eks get-token --cluster-name --debug",
            "aws eks get-token --cluster-name file://token",
            "aws eks get-token --cluster-name a/../b",
        ] {
            assert!(!allows(listing, None, line), "{line}");
        }
    }

    #[test]
    fn a_variable_must_be_harmless_or_listed() {
        assert!(allows("aws", Some(("AWS_PROFILE", "prod")), "aws"));
        assert!(allows("TENANT=* login", Some(("TENANT", "shop")), "login"));
        for name in ["PATH", "LD_PRELOAD", "AWS_CONFIG_FILE", "HTTPS_PROXY", "TENANT"] {
            assert!(!allows("aws", Some((name, "x")), "aws"), "{name}");
        }
        assert!(!allows("TENANT=shop login", Some(("TENANT", "bank")), "login"));
        assert!(!allows("AWS_PROFILE=prod aws", Some(("AWS_PROFILE", "admin")), "aws"));
    }
}
