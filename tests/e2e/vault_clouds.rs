//! Logins by a cloud identity, to a real Vault that checks them with a mock of that cloud.

use serde_json::json;

use crate::support::becalm::{Folder, Launch};
use crate::support::cloud::{
    AWS_KEYS, AWS_ROLE, AZURE_PRINCIPAL, AZURE_SUBSCRIPTION, AZURE_TENANT, Cloud, GOOGLE_ACCOUNT,
};
use crate::support::vault::Vault;

/// `None` for OpenBao, whose cloud methods are plugins.
fn scene(method: &str) -> Option<(Vault, Folder)> {
    let (vault, folder) = (Vault::start().filter(|vault| !vault.is_openbao())?, Folder::new());
    vault.store("app", json!({"password": "a"}));
    vault.write(&format!("sys/auth/{method}"), json!({"type": method}));
    folder.write("a.j2", "{{ secret('secret/app').password }}");
    Some((vault, folder))
}

fn render(vault: &Vault, folder: &Folder, flags: &str) -> Launch {
    vault.becalm(folder, ["render", "-t", "a.j2", "--vault-retry-attempts", "1"]).args(flags.split_whitespace())
}

/// The same login, by the Agent's config.
fn agent(vault: &Vault, folder: &Folder, method: &str, config: &str) -> Launch {
    let template =
        r#"template { contents = "{{ (secret `secret/app`).Data.data.password }}" destination = "/dev/stdout" }"#;
    let method = format!("method {method:?} {{ exit_on_err = true config = {{ {config} }} }}");
    folder.write("agent.hcl", format!("exit_after_auth = true auto_auth {{ {method} }} {template}"));
    vault.becalm(folder, ["vault-agent", "-config", "agent.hcl"])
}

#[track_caller]
fn reads(launch: Launch) {
    assert_eq!(launch.finish().expect_status(0).stdout, "a");
}

#[test]
fn aws_takes_keys_from_the_environment_or_the_instance_and_no_other_login_asks_the_cloud() {
    Cloud::isolated(|cloud| {
        let Some((vault, folder)) = scene("aws") else { return };
        vault.write("auth/aws/config/client", json!({"iam_server_id_header_value": "vault.test"}));
        let role =
            json!({"bound_iam_principal_arn": AWS_ROLE, "resolve_aws_unique_ids": false, "token_policies": "app"});
        vault.write("auth/aws/role/app", role);
        reads(render(&vault, &folder, "").env("VAULT_TOKEN", vault.token(json!({}))));
        assert_eq!(cloud.requests(), [""; 0]);

        let login = || render(&vault, &folder, "--vault-aws-role app --vault-aws-header-value vault.test");
        reads(login().env("AWS_ACCESS_KEY_ID", AWS_KEYS[0]).env("AWS_SECRET_ACCESS_KEY", AWS_KEYS[1]));
        assert!(cloud.requests().iter().all(|request| request.starts_with("sts.amazonaws.com/")));
        let wrong = login().env("AWS_ACCESS_KEY_ID", AWS_KEYS[0]).env("AWS_SECRET_ACCESS_KEY", "hunter2").finish();
        assert!(wrong.expect_status(1).stderr.contains("can't log in"));
        let none = login().env("AWS_EC2_METADATA_DISABLED", "true").finish().expect_status(1);
        assert!(none.stderr.contains("there are no AWS credentials"), "{}", none.stderr);
        reads(login().env("HTTP_PROXY", "http://127.0.0.1:1"));

        vault.write(
            "auth/aws/config/client",
            json!({"sts_endpoint": "https://sts.eu-west-1.amazonaws.com", "sts_region": "eu-west-1"}),
        );
        reads(agent(
            &vault,
            &folder,
            "aws",
            r#"type = "iam" role = "app" region = "eu-west-1" header_value = "vault.test""#,
        ));
    });
}

#[test]
fn gcp_takes_the_instances_identity_or_a_service_account_by_its_key_or_the_metadata_service() {
    Cloud::isolated(|cloud| {
        let Some((vault, folder)) = scene("gcp") else { return };
        vault.write("auth/gcp/config", json!({"credentials": cloud.google_key_file()}));
        vault.write("auth/gcp/role/vm", json!({"type": "gce", "bound_projects": "shop", "token_policies": "app"}));
        vault.write(
            "auth/gcp/role/app",
            json!({"type": "iam", "bound_service_accounts": GOOGLE_ACCOUNT, "token_policies": "app"}),
        );
        reads(render(&vault, &folder, "--vault-gcp-role vm"));
        let by_account = || render(&vault, &folder, "--vault-gcp-role app --vault-gcp-type iam");
        reads(by_account());
        folder.write("key.json", cloud.google_key_file());
        let before = cloud.requests().len();
        reads(by_account().env("GOOGLE_APPLICATION_CREDENTIALS", "key.json"));
        assert!(!cloud.requests()[before..].iter().any(|request| request.starts_with("metadata")));
        let config = format!(r#"type = "iam" role = "app" credentials = {}"#, json!(cloud.google_key_file()));
        reads(agent(&vault, &folder, "gcp", &config));
        let refused = by_account().args(["--vault-gcp-service-account", "other@shop.test"]).finish().expect_status(1);
        assert!(refused.stderr.contains("iamcredentials.googleapis.com answers 403"), "{}", refused.stderr);
    });
}

#[test]
fn azure_takes_a_managed_identity_or_the_one_in_the_environment() {
    Cloud::isolated(|cloud| {
        let Some((vault, folder)) = scene("azure") else { return };
        let config = json!({"tenant_id": AZURE_TENANT, "resource": "https://management.azure.com/", "client_id": "vault",
                            "client_secret": "azure-secret"});
        vault.write("auth/azure/config", config);
        let role = json!({"bound_service_principal_ids": AZURE_PRINCIPAL, "bound_subscription_ids": AZURE_SUBSCRIPTION,
                          "bound_resource_groups": "shop", "token_policies": "app"});
        vault.write("auth/azure/role/app", role);
        reads(render(&vault, &folder, "--vault-azure-role app --vault-azure-client-id app"));
        let refused = render(&vault, &folder, "--vault-azure-role app --vault-azure-client-id other").finish();
        assert!(refused.expect_status(1).stderr.contains("Azure gives no token"));

        let before = cloud.requests().len();
        let config = r#"role = "app" resource = "https://management.azure.com/" authenticate_from_environment = true"#;
        folder.write("federated", "azure-secret");
        for (name, value) in [("AZURE_CLIENT_SECRET", "azure-secret"), ("AZURE_FEDERATED_TOKEN_FILE", "federated")] {
            let launch = agent(&vault, &folder, "azure", config).env("AZURE_TENANT_ID", AZURE_TENANT);
            reads(launch.env("AZURE_CLIENT_ID", "app").env(name, value));
        }
        assert!(!cloud.requests()[before..].iter().any(|request| request.contains("/metadata/identity")));
    });
}
